"""A user's table as the support, query and test rows of a study."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.errors import InputError
from kernwright.fit.folds import in_new_groups
from kernwright.model import Fold

_FEWEST_ROWS = 3
_MOST_SCORED_ROWS = 4_000


def divide(table: TrainingTable, given: dict[str, Any], max_support: int) -> dict[str, Tensor]:
    """Where the "support", "query" and "test" rows are in the table's data: as `given`, or as we choose."""
    data, n = table.data, len(table.targets.values)
    named = {side: _positions(rows, side, n) for side, rows in given.items() if rows is not None}
    taken = torch.cat([torch.zeros(0, dtype=torch.int64), *named.values()])
    if len(taken.unique()) < len(taken):
        raise InputError("A row may be listed only once: on two sides, its label would build what it scores.")
    sides = {side: table.places(rows) for side, rows in named.items()}
    rest = table.places(torch.ones(n, dtype=torch.bool).index_fill(0, taken, False).nonzero()[:, 0])
    if "support" in sides or "query" in sides:
        left = {"support": rest, "query": rest, "test": rest[:0]}
    else:
        part = data.take(rest).parts(4) if len(rest) else rest
        # `parts` assigns groups largest first from the last part down, and periods in time order.
        side = torch.tensor([0, 0, 0, 1] if "test" in sides else [0, 0, 1, 2])[part]
        left = {name: rest[side == k] for k, name in enumerate(("support", "query", "test"))}
        if data.groups is not None and data.times is not None:
            left = _apart_in_groups(data, left)
    for name, rows in left.items():
        most = max_support if name == "support" else _MOST_SCORED_ROWS
        generator = data.with_task(seed=data.task.seed + 1).generator()
        drawn = torch.randperm(len(rows), generator=generator)[:most]
        sides.setdefault(name, rows[drawn.sort().values])
    if min(len(sides["support"]), len(sides["query"])) < _FEWEST_ROWS:
        raise InputError(
            f"A study needs at least {_FEWEST_ROWS} support and {_FEWEST_ROWS} query rows with a target, "
            f"but has {len(sides['support'])} and {len(sides['query'])}. Give it more rows, groups or times."
        )
    return sides


def _apart_in_groups(data: Data, sides: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drop rows from a split by time, so that no group is both in the support rows and in the later ones."""
    fold = in_new_groups(data, Fold(sides["support"], torch.cat([sides["query"], sides["test"]])))[0]
    return {
        side: rows[torch.isin(rows, torch.cat([fold.support, fold.query]))] for side, rows in sides.items()
    }


def _positions(rows: Any, side: str, n: int) -> Tensor:
    listed = np.arange(n)[rows] if isinstance(rows, slice) else np.asarray(rows)
    try:
        positions = np.arange(n)[listed] if np.size(listed) else np.arange(0)
    except (IndexError, TypeError) as fault:
        raise InputError(f"{side} must be positions, a slice or a mask of the {n:,} rows: {fault}.") from None
    if np.ndim(positions) != 1:
        raise InputError(f"{side} must be a list of positions, a slice or a mask, not {rows!r}.")
    return torch.tensor(positions)
