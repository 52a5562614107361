"""From a model of the finished runs and some candidates, to the rows to run next."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.frames import as_frame, as_pandas
from kernwright.data.columns.schema import Schema
from kernwright.data.names import quote
from kernwright.errors import InputError, warn
from kernwright.model import Model
from kernwright.model.outputs import output_names, position_of
from kernwright.suggest.acquisition import Goal, batch
from kernwright.suggest.space import Space, drawn
from kernwright.uncertainty.conformal import ask, encoded_with_exposure
from kernwright.uncertainty.distribution import Distribution
from kernwright.uncertainty.posterior import JOINT_ROWS, posterior_of

FIGURES = ("prediction", "std", "chance_to_beat", "chance_within_limits")
MOST_RUNS = 1_000  # In a batch, and pending.
_SHORTLIST = 600
_ROWS_AT_ONCE = 4_096
_BEST_RUNS = 5
_EXPLORATION = 0.5  # The share of the variance that counts. Long tails inflate it, and runs are few.


@dataclass(frozen=True)
class Aim:
    """What makes a run good: the goal for one target, and limits on any."""

    goal: Goal
    target: int
    limits: Tensor  # (t, 2)

    @classmethod
    def of(cls, model: Model, goal: Any, target: Any, limits: Any) -> "Aim":
        names = output_names(model)
        if not isinstance(limits := {} if limits is None else limits, Mapping):
            raise InputError(f"limits must be a dict such as {{'cost': (None, 5)}}, not {limits!r}.")
        ends, limited = torch.tensor([[-np.inf, np.inf]] * len(names), dtype=torch.float64), set()
        for name, given in limits.items():
            limited.add(k := position_of(name, names, "Each name in limits is a target, and"))
            ends[k] = ends.new_tensor(_ends(name, given))
        if target is not None:
            return cls(Goal.of(goal), position_of(target, names, "target"), ends)
        if len(free := [k for k in range(len(names)) if k not in limited or len(names) == 1]) != 1:
            raise InputError("The model has several targets. Name the one to improve with target=.")
        return cls(Goal.of(goal), free[0], ends)

    def merits(self, outcomes: Tensor) -> Tensor:
        """The utility of finished runs, (m,). One that breaks a limit counts as the worst."""
        low, high = self.limits.T
        utility = self.goal.utility(outcomes[:, self.target])
        return utility.where(((low <= outcomes) & (outcomes <= high)).all(1), utility.min())


def _ends(name: Any, given: Any) -> list[float]:
    pair = isinstance(given, tuple | list) and len(given) == 2
    if not pair or not all(end is None or isinstance(end, Real) for end in given):
        raise InputError(f"The limit on {quote(name)} must be (lowest, highest), with None for no end.")
    low = -np.inf if given[0] is None else given[0]
    high = np.inf if given[1] is None else given[1]
    if not low <= high:
        raise InputError(f"The limit on {quote(name)} is impossible: from {low:g} up to {high:g}.")
    return [low, high]


def first_runs(candidates: Any, count: int, pending: Any, seed: int) -> pd.DataFrame:
    """Runs that lie far from each other and from the `pending` ones, for when there is no model yet."""
    if isinstance(candidates, Mapping):
        candidates = drawn(candidates, pd.DataFrame(), seed)
    tables = _tables(candidates, pending)
    frames = [pd.DataFrame(table).rename(columns=str) for table in tables]
    if not (shared := [name for name in frames[-1] if name in frames[0]]):
        raise InputError("The pending runs and the candidates have no column in common.")
    frames = [frame[shared] for frame in frames]
    words = [*frames[-1].select_dtypes(["object", "string"])]
    space = Space.of(Schema.infer(frames[-1], categorical=words or None), frames)
    taken, free, count = _free(space, tables, count, repeats=False)
    chosen = space.spread_out(taken, free, count, torch.Generator().manual_seed(seed))
    return _listed(tables[-1], [at - taken for at in chosen], np.full((count, 3), np.nan))


def next_runs(
    model: Model, candidates: Any, count: int, aim: Aim, pending: Any, *, repeats: bool
) -> pd.DataFrame:
    """The batch with the most expected improvement, each run's weighed by its chance to meet the limits."""
    data, merits = model.kept.data, aim.merits(model.kept.data.amounts())
    if isinstance(candidates, Mapping):
        leaders = model.decode(data.x[merits.argsort(descending=True)[:_BEST_RUNS]])
        candidates = drawn(candidates, leaders, (data.task.seed + len(data)) % 2**32)
    tables, best = _tables(candidates, pending), float(merits.max())
    encoded = [encoded_with_exposure(model, table) for table in tables]
    x, exposure = (torch.cat(side) for side in zip(*encoded, strict=True))
    space, spread = Space.around(model, tables), float(data.amounts()[:, aim.target].var())
    taken, free, count = _free(space, tables, count, repeats=repeats)
    figures = _figures(model, x, exposure, aim, best)
    mean, std, _, feasible = figures.T
    if not feasible[free].any():
        raise InputError("No candidate has any chance of meeting the limits, judging by the finished runs.")
    if (posterior := posterior_of(model, JOINT_ROWS)) is None or not spread:  # Nothing says where to look.
        chosen = torch.tensor(space.spread_out(taken, free, count, data.generator()))
    else:
        latent = torch.cat([posterior.variance(rows) for rows in x.split(_ROWS_AT_ONCE)])
        unit = std / (latent + posterior.noise).sqrt()  # From the kernel's units to the calibrated ones.
        variance = unit.square() * latent + spread * space.unexplored(space.points, space.points)
        worth = aim.goal.log_improvement(mean, _EXPLORATION * variance, best) + feasible.log()
        listed = torch.cat([torch.arange(taken), _shortlist(worth, free, count)])
        covariance = posterior.covariance(x[listed], x[listed]) * unit[listed].outer(unit[listed])
        covariance += spread * space.unexplored(space.points[listed, None], space.points[listed])
        covariance *= _EXPLORATION
        chosen = listed[batch(aim.goal, best, mean[listed], covariance, feasible[listed], taken, count)]
    shown = len(FIGURES) - (not aim.limits.isfinite().any())
    return _listed(tables[-1], (chosen - taken).tolist(), figures[chosen, :shown].numpy())


def _shortlist(worth: Tensor, free: Tensor, count: int) -> Tensor:
    """The candidates that are judged jointly: the best ones, and ever fewer of the worse."""
    ranked = free.nonzero()[:, 0][worth[free].nan_to_num().argsort(descending=True, stable=True)]
    ranks = np.geomspace(1, len(ranked), _SHORTLIST).astype(int) - 1
    return ranked[np.union1d(ranks, np.arange(min(len(ranked), _SHORTLIST // 2 + count)))]


def _figures(model: Model, x: Tensor, exposure: Tensor, aim: Aim, best: float) -> Tensor:
    """The `FIGURES` of each row, (n, 4). The targets are taken to meet their limits independently."""

    def judged(found: Distribution, predicted: Tensor, _: Tensor, k: int) -> Tensor:
        low, high = aim.limits[k].nextafter(aim.limits.new_tensor([-np.inf, np.inf]))  # A limit is inclusive.
        chances = found.chance(*aim.goal.better_than(best)), found.chance(low, high)
        return torch.stack([predicted, found.std(), *chances], 1)

    found = ask(model, x, exposure, judged)
    return torch.cat([found[:, aim.target, :3], found[:, :, 3].prod(1, keepdim=True)], 1)


def _tables(candidates: Any, pending: Any) -> list[Any]:
    """The pending runs, if there are any, and then the candidates."""
    candidates, pending = as_pandas(candidates), as_pandas([] if pending is None else pending)
    if not len(as_frame(candidates)):
        raise InputError("There are no candidates.")
    if len(pending) > MOST_RUNS:
        raise InputError(f"There are {len(pending):,} pending runs; the limit is {MOST_RUNS:,}.")
    return [pending, candidates] if len(pending) else [candidates]


def _free(space: Space, tables: list[Any], count: int, *, repeats: bool) -> tuple[int, Tensor, int]:
    """The number of pending runs, the points that may be chosen, and how many of them will be."""
    if count > MOST_RUNS:
        raise InputError(f"n is {count:,}; the limit is {MOST_RUNS:,}.")
    taken, free = sum(map(len, tables[:-1])), ~space.repeated(finished=not repeats)
    free[:taken] = False
    if not (left := int(free.sum())):
        raise InputError(
            "No candidate is left: each is finished or pending. Add some, or allow repeats (repeats=True)."
        )
    if left < count:
        warn(f"Only {left:,} of the candidates are left, so the batch has fewer than {count:,} runs.")
    return taken, free, min(count, left)


def _listed(candidates: Any, chosen: list[int], figures: np.ndarray) -> pd.DataFrame:
    """The chosen rows as they were given, with their figures."""
    clashes = {name: f"{name} (column)" for name in FIGURES}
    rows = pd.DataFrame(candidates).iloc[chosen].rename(columns=clashes)
    return rows.assign(**dict(zip(FIGURES, figures.T, strict=False)))
