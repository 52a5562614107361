"""Choosing the runs to make next, by expected improvement (Jones and others, 1998)."""

import math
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
# A good run is worth this share of its standard deviation too, which explores once no gain is expected.
_CURIOSITY = 1e-5


@dataclass(frozen=True)
class Goal:
    """The highest or the lowest outcome, or the nearest to a `value`."""

    sign: float = 1.0
    value: float | None = None

    @classmethod
    def of(cls, goal: Any) -> "Goal":
        if isinstance(goal, Real) and not isinstance(goal, bool) and math.isfinite(goal):
            return cls(value=float(goal))
        if not isinstance(goal, str) or goal not in ("max", "min"):
            raise InputError(f"goal must be 'max', 'min' or a number to aim at, not {goal!r}.")
        return cls(1.0 if goal == "max" else -1.0)

    def utility(self, outcome: Tensor) -> Tensor:
        """The higher, the better."""
        return self.sign * outcome if self.value is None else -(outcome - self.value).abs()

    def better_than(self, best: float) -> tuple[float, float]:
        """The range of outcomes whose utility beats `best`."""
        if self.value is not None:
            return self.value + best, self.value - best
        return (best, math.inf) if self.sign > 0 else (-math.inf, -best)

    def log_improvement(self, mean: Tensor, variance: Tensor, best: float) -> Tensor:
        """The logarithm of E max(0, utility − best), for normal outcomes. It still ranks hopeless runs."""
        std = variance.clamp(min=1e-300).sqrt()
        if self.value is None:
            return std.log() + _log_excess((self.sign * mean - best) / std)
        # The gain is a triangle about the value, which is the second difference of three hinges.
        lead, width = -(mean - self.value).abs() / std, (-best / std).clamp(min=1e-3)
        near, middle, far = (_log_excess(lead + step * width) for step in (1, 0, -1))
        return std.log() + near + (1 - 2 * (middle - near).exp() + (far - near).exp()).clamp(min=1e-12).log()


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
    chosen = space.spread_out(_batch_size(space, count), torch.Generator().manual_seed(seed))
    return _listed(tables[-1], chosen - space.pending, np.full((len(chosen), 3), np.nan))


def next_runs(
    model: Model, candidates: Any, n: int, goal: Goal, pending: Any, target: Any, limits: Any, repeats: bool
) -> pd.DataFrame:
    """The batch with the most expected improvement, each run's weighed by its chance to meet the limits."""
    if model.training is None:
        raise InputError("suggest needs the finished runs, and this model keeps no rows.")
    data = model.training.data
    outcomes = data.amounts()
    target, limits = _target_and_limits(model, target, {} if limits is None else limits)
    utility = goal.utility(outcomes[:, target])
    within = ((limits[:, 0] <= outcomes) & (outcomes <= limits[:, 1])).all(1)
    utility = utility.where(within, utility.min())  # A run that breaks a limit counts as the worst.
    if isinstance(candidates, Mapping):
        leaders = model.decode(data.x[utility.argsort(descending=True)[:_BEST_RUNS]])
        candidates = drawn(candidates, leaders, (data.task.seed + len(data)) % 2**32)
    tables, best = _tables(candidates, pending), float(utility.max())
    encoded = [encoded_with_exposure(model, table) for table in tables]
    x, exposure = (torch.cat(side) for side in zip(*encoded, strict=True))
    space, spread = Space.around(model, tables, bool(repeats)), float(outcomes[:, target].var())
    count = _batch_size(space, n)

    figures = _figures(model, x, exposure, target, goal.better_than(best), limits)
    mean, std, _, feasible = figures.T
    if not feasible[space.free].any():
        raise InputError("No candidate has any chance of meeting the limits, judging by the finished runs.")
    if (posterior := posterior_of(model, JOINT_ROWS)) is None or not spread:  # Nothing says where to look.
        chosen = space.spread_out(count, data.generator())
    else:
        latent = torch.cat([posterior.variance(rows) for rows in x.split(_ROWS_AT_ONCE)])
        unit = std / (latent + posterior.noise).sqrt()  # From the kernel's units to the calibrated ones.
        variance = unit.square() * latent + spread * space.unexplored(space.points, space.points)
        worth = goal.log_improvement(mean, _EXPLORATION * variance, best) + feasible.log()
        listed = torch.cat([torch.arange(space.pending), _shortlist(worth, space.free, count)])
        covariance = posterior.covariance(x[listed], x[listed]) * unit[listed].outer(unit[listed])
        covariance += spread * space.unexplored(space.points[listed, None], space.points[listed])
        covariance *= _EXPLORATION
        chosen = listed[_batch(goal, best, mean[listed], covariance, feasible[listed], space.pending, count)]
    shown = len(FIGURES) - (not limits.isfinite().any())
    return _listed(tables[-1], chosen - space.pending, figures[chosen, :shown].numpy())


def _target_and_limits(model: Model, target: Any, limits: Any) -> tuple[int, Tensor]:
    """The position of the target to improve, and every target's lowest and highest value, (t, 2)."""
    if not isinstance(limits, Mapping):
        raise InputError(f"limits must be a dict such as {{'cost': (None, 5)}}, not {limits!r}.")
    names = output_names(model)
    limited = {}
    for name, given in limits.items():
        k = position_of(name, names, "Each name in limits is a target, and")
        pair = isinstance(given, tuple | list) and len(given) == 2
        if not pair or not all(end is None or isinstance(end, Real) for end in given):
            raise InputError(f"The limit on {quote(name)} must be (lowest, highest), with None for no end.")
        low = -np.inf if given[0] is None else given[0]
        high = np.inf if given[1] is None else given[1]
        if not low <= high:
            raise InputError(f"The limit on {quote(name)} is impossible: from {low:g} up to {high:g}.")
        limited[k] = (low, high)
    ends = torch.tensor([limited.get(k, (-np.inf, np.inf)) for k in range(len(names))], dtype=torch.float64)
    if target is not None:
        return position_of(target, names, "target"), ends
    if len(free := [k for k in range(len(names)) if k not in limited or len(names) == 1]) != 1:
        raise InputError("The model has several targets. Name the one to improve with target=.")
    return free[0], ends


def _batch(
    goal: Goal, best: float, mean: Tensor, covariance: Tensor, feasible: Tensor, taken: int, count: int
) -> list[int]:
    """The kriging believer (Ginsbourger and others, 2010), after the first `taken` runs, which are pending.

    Each run is taken to turn out as predicted. That removes the doubt about runs like it, and raises the bar.
    """
    covariance, chosen = covariance.clone(), list(range(taken))
    floor = 1e-9 * float(covariance.diagonal().max())
    behind = (best - goal.utility(mean)).clamp(min=0)
    curiosity = math.log(_CURIOSITY) - behind / behind.mean().clamp(min=1e-300)
    for turn in range(taken + count):
        if turn >= taken:
            variance = covariance.diagonal().clamp(min=floor)
            worth = goal.log_improvement(mean, variance, best).logaddexp(curiosity + variance.log() / 2)
            worth = (worth + feasible.log()).nan_to_num(-1e300, neginf=-1e300)
            worth[chosen] = -torch.inf
            chosen.append(int(worth.argmax()))
        run = chosen[turn]
        shared = covariance[run] / (covariance[run, run].clamp(min=0) + floor + 1e-300).sqrt()
        covariance.addr_(shared, shared, alpha=-1)
        if feasible[run] > 0.5:
            best = max(best, float(goal.utility(mean[run])))
    return chosen[taken:]


def _log_excess(z: Tensor) -> Tensor:
    """log(φ(z) + z Φ(z)), without underflow (Ament and others, 2023)."""
    low, log_density = z.clamp(-1e4, 0), -z.square() / 2 - math.log(2 * math.pi) / 2
    tail = log_density + (low * (math.pi / 2) ** 0.5 * torch.special.erfcx(-low / 2**0.5)).log1p()
    return torch.where(z < 0, tail, (log_density.exp() + z * torch.special.ndtr(z)).log())


def _shortlist(worth: Tensor, free: Tensor, count: int) -> Tensor:
    """The candidates that are judged jointly: the best ones, and ever fewer of the worse."""
    ranked = free.nonzero()[:, 0][worth[free].nan_to_num().argsort(descending=True, stable=True)]
    ranks = np.geomspace(1, len(ranked), _SHORTLIST).astype(int) - 1
    return ranked[np.union1d(ranks, np.arange(min(len(ranked), _SHORTLIST // 2 + count)))]


def _figures(model: Model, x: Tensor, exposure: Tensor, target: int, better: Any, limits: Tensor) -> Tensor:
    """The `FIGURES` of each row, (n, 4), given the `better` range. Limits are taken to be independent."""

    def judged(found: Distribution, predicted: Tensor, _: Tensor, k: int) -> Tensor:
        low, high = limits[k].nextafter(limits.new_tensor([-np.inf, np.inf]))  # A limit is inclusive.
        chances = found.chance(*better), found.chance(low, high)
        return torch.stack([predicted, found.std(), *chances], 1)

    found = ask(model, x, exposure, judged)
    return torch.cat([found[:, target, :3], found[:, :, 3].prod(1, keepdim=True)], 1)


def _tables(candidates: Any, pending: Any) -> list[Any]:
    """The pending runs, if there are any, and then the candidates."""
    candidates, pending = as_pandas(candidates), as_pandas([] if pending is None else pending)
    if not len(as_frame(candidates)):
        raise InputError("There are no candidates.")
    if len(pending) > MOST_RUNS:
        raise InputError(f"There are {len(pending):,} pending runs; the limit is {MOST_RUNS:,}.")
    return [pending, candidates] if len(pending) else [candidates]


def _batch_size(space: Space, count: int) -> int:
    """The `count` that was asked for, or fewer if the candidates run out."""
    if count > MOST_RUNS:
        raise InputError(f"n is {count:,}; the limit is {MOST_RUNS:,}.")
    if not (left := int(space.free.sum())):
        raise InputError(
            "No candidate is left: each is finished or pending. Add some, or allow repeats (repeats=True)."
        )
    if left < count:
        warn(f"Only {left:,} of the candidates are left, so the batch has fewer than {count:,} runs.")
    return min(count, left)


def _listed(candidates: Any, chosen: Tensor, figures: np.ndarray) -> pd.DataFrame:
    """The chosen rows as they were given, with their figures."""
    clashes = {name: f"{name} (column)" for name in FIGURES}
    rows = pd.DataFrame(candidates).iloc[chosen.tolist()].rename(columns=clashes)
    return rows.assign(**dict(zip(FIGURES, figures.T, strict=False)))
