"""A user's table as the support, query and test rows of a study."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels import Data
from kernwright.tables import MAX_CLASSES, Schema, infer_task

_FEWEST_ROWS = 3
_MOST_SCORED_ROWS = 4_000


def labelled_rows(
    schema: Schema, X: Any, y: Any, task: str, sample_weight: Any, groups: Any
) -> tuple[Data, Tensor]:
    """Every row of the table, and the mask of those that have a target and a weight."""
    x, times = schema.encode(X), schema.times(X)
    if not schema.features:
        raise InputError("No column can be used: each is constant, empty, an identifier or ignored.")
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if np.ndim(y) not in (1, 2):
        raise InputError("y must have one value, or one row of values, per row of X.")
    frame = pd.DataFrame(y)
    for name, values in (("y", frame), ("sample_weight", sample_weight), ("groups", groups)):
        if values is not None and np.shape(values)[: 1 if name == "y" else None] != (len(x),):
            raise InputError(f"X has {len(x):,} rows, but {name} has the shape {np.shape(values)}.")
    if task not in ("auto", "regression", "classification"):
        raise InputError(f"task must be 'auto', 'regression' or 'classification', not {task!r}.")
    if any(kind.kind in "mM" for kind in frame.dtypes):
        raise InputError("The target holds dates or durations. Convert it to plain numbers.")
    classes = (infer_task(frame) if task == "auto" else task) == "classification"
    targets, labels = _one_hot(frame) if classes else (_amounts(frame), None)
    weight = None if sample_weight is None else _weights(sample_weight)
    data = Data(
        torch.from_numpy(x),
        targets,
        schema.features,
        labels,
        weight=weight,
        groups=None if groups is None else _codes(groups),
        times=None if times is None else torch.from_numpy(times),
    )
    return data, torch.tensor(frame.notna().all(axis=1).to_numpy()) & (data.weights() > 0)


def _one_hot(frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
    codes, classes = pd.factorize(frame.iloc[:, 0], sort=True)
    if frame.shape[1] > 1 or not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"Classification needs one target column, with from 2 to {MAX_CLASSES:,} classes.")
    labels = torch.from_numpy(codes).long().clamp(min=0)
    return torch.eye(len(classes), dtype=torch.float64)[labels], labels


def _amounts(frame: pd.DataFrame) -> Tensor:
    values = frame.astype(object).apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if len(bad := np.argwhere(~np.isfinite(values) & frame.notna().to_numpy())):
        row, column = bad[0]
        raise InputError(
            f"The target must hold finite numbers, but row {row + 1:,} has {frame.iat[row, column]!r}."
        )
    if values.shape[1] > 1:  # Else the target with the largest units would decide everything.
        values = values / pd.DataFrame(values).std(ddof=0).replace(0, 1).to_numpy()
    return torch.tensor(values)


def _weights(sample_weight: Any) -> Tensor:
    weight = pd.to_numeric(pd.Series(np.asarray(sample_weight)), errors="coerce").to_numpy(np.float64)
    if len(bad := np.flatnonzero(~(np.isfinite(weight) & (weight >= 0)))):
        raise InputError(f"A row's weight must be a finite number from 0, but row {bad[0] + 1:,}'s is not.")
    return torch.tensor(weight)


def _codes(groups: Any) -> Tensor:
    codes = torch.from_numpy(pd.factorize(np.asarray(groups))[0])
    return torch.where(codes < 0, len(codes) + torch.arange(len(codes)), codes)  # No group is its own group.


def divide(data: Data, usable: Tensor, given: dict[str, Any], max_support: int) -> dict[str, Tensor]:
    """Positions of the "support", "query" and "test" rows: those `given`, or else a division of our own."""
    named = {side: _positions(rows, side, len(data)) for side, rows in given.items() if rows is not None}
    taken = torch.cat([torch.zeros(0, dtype=torch.int64), *named.values()])
    if len(taken.unique()) < len(taken):
        raise InputError("A row may be listed only once: on two sides, its label would build what it scores.")
    sides = {side: rows[usable[rows]] for side, rows in named.items()}
    rest = usable.index_fill(0, taken, False).nonzero()[:, 0]
    if "support" in sides or "query" in sides:
        left = {"support": rest, "query": rest, "test": rest[:0]}
    else:
        part = data.take(rest).parts(4) if len(rest) else rest
        # Groups are dealt largest first from the last part down, and periods run upward.
        side = torch.tensor([0, 0, 0, 1] if "test" in sides else [0, 0, 1, 2])[part]
        left = {name: rest[side == k] for k, name in enumerate(("support", "query", "test"))}
    for name, rows in left.items():
        most = max_support if name == "support" else _MOST_SCORED_ROWS
        drawn = torch.randperm(len(rows), generator=replace(data, seed=data.seed + 1).generator())[:most]
        sides.setdefault(name, rows[drawn.sort().values])
    if min(len(sides["support"]), len(sides["query"])) < _FEWEST_ROWS:
        raise InputError(
            f"A study needs at least {_FEWEST_ROWS} support and {_FEWEST_ROWS} query rows with a target, "
            f"but has {len(sides['support'])} and {len(sides['query'])}. Give it more rows, groups or times."
        )
    return sides


def _positions(rows: Any, side: str, n: int) -> Tensor:
    listed = np.arange(n)[rows] if isinstance(rows, slice) else np.asarray(rows)
    try:
        positions = np.arange(n)[listed] if np.size(listed) else np.arange(0)
    except (IndexError, TypeError) as fault:
        raise InputError(f"{side} must be positions, a slice or a mask of the {n:,} rows: {fault}.") from None
    if np.ndim(positions) != 1:
        raise InputError(f"{side} must be a list of positions, a slice or a mask, not {rows!r}.")
    return torch.tensor(positions)
