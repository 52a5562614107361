"""Fitting within a time limit.

The fit is made at rising sizes, each one whole and scored. The time of each says how large the next can be.
The largest that ends in time is kept, whatever its score, so the limit cannot flatter the ledger.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

import torch

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit.loop import Fit
from kernwright.fit.plan import Plan
from kernwright.model import Fold
from kernwright.runtime.progress import progress
from kernwright.runtime.threads import run_until

log = logging.getLogger("kernwright")

_FIRST_ROWS = 200
_FEWEST_QUERY_ROWS = 50
_LONGEST_LEAP = 8.0  # Times the last size. A longer one cannot be foreseen.
_WORTH_IT = 1.3  # Times the last size. A smaller gain is not worth a new fit.
_PLANNED = 0.85  # Of the time left.
_CUT_OFF = 1.05  # Times the limit. It leaves time to stop, and to put the model together.
_GROWTH = 1.15  # The power of the rows by which time grows.

Procedure = Callable[[Data, Plan, list[Fold]], Fit]


@dataclass(frozen=True)
class Effort:
    """One way to fit. Its `size` is its cost, where the usual plan on one fold of all the rows costs 1."""

    size: float
    plan: Plan
    folds: list[Fold]
    account: str  # What the limit allowed, for the notes.


@dataclass(frozen=True)
class _Timing:
    """A fit that was made."""

    size: float
    seconds: float
    fixed: float  # The share of its time that would not grow with its rows.

    def then(self, size: float, seconds: float) -> "_Timing":
        """The timing of the next fit. The two together show how much of the time is fixed."""
        growing = (seconds - self.seconds) / (1 - (self.size / size) ** _GROWTH)
        return _Timing(size, seconds, min(0.6, max(0.0, 1 - growing / seconds)))

    def affordable(self, seconds: float) -> float:
        """The size that could be fitted in `seconds`."""
        times = seconds / self.seconds
        if self.size >= 1:
            return self.size * times
        whole = self.fixed + (1 - self.fixed) / self.size**_GROWTH
        if times >= whole:
            return times / whole
        return self.size * (max(0.0, times - self.fixed) / (1 - self.fixed)) ** (1 / _GROWTH)


def fit_within(limit: float, started: float, procedure: Procedure, data: Data, efforts: list[Effort]) -> Fit:
    """The largest fit that ends within the `limit`: one of the rising `efforts`, or a part of the first."""
    progress().deadline = end = started + limit
    usual = efforts[0]
    effort = _part_of(usual, data, min(1.0, _FIRST_ROWS / len(data)))
    begun = monotonic()
    best = _attempt(procedure, data, effort, end)
    timing, overrun = _Timing(effort.size, monotonic() - begun, 0.0), monotonic() - started
    if overrun > _CUT_OFF * limit:
        raise InputError(
            f"time_limit={limit:g} is too short: reading this table and fitting a small sample of it took "
            f"{overrun:.2g} s. Allow at least {1.5 * overrun:.2g} s."
        )
    while larger := _next(timing, end - monotonic(), data, efforts):
        begun, task = monotonic(), partial(_attempt, procedure, data, larger, end)
        if (found := run_until(started + _CUT_OFF * limit, task)) is None:
            break
        best, effort, timing = found, larger, timing.then(larger.size, monotonic() - begun)
    return replace(best, notes=(*best.notes, f"The time limit of {limit:g} s allowed {effort.account}."))


def _next(last: _Timing, left: float, data: Data, efforts: list[Effort]) -> Effort | None:
    """The largest fit that the time `left` allows; or, if that is far off, a small one to learn its cost."""

    def up_to(size: float) -> Effort:
        within = [effort for effort in efforts if effort.size <= size]
        return within[-1] if within else _part_of(efforts[0], data, min(1.0, size))

    if not (larger := [effort for effort in efforts if effort.size > last.size]):
        return None
    most = last.affordable(_PLANNED * left)
    goal = min(most, efforts[0].size) if last.size < efforts[0].size else most
    if min(goal, 1.0) > _LONGEST_LEAP * last.size and most < _LONGEST_LEAP * goal:
        return up_to(max(2 * last.size, min(_LONGEST_LEAP * last.size, goal / 5)))
    if goal > 0 and (chosen := up_to(goal)).size >= _WORTH_IT * last.size:
        return chosen
    return (
        larger[0] if larger[0].size <= 1.5 * most else None
    )  # A long shot costs only time that is left over.


def _part_of(usual: Effort, data: Data, share: float) -> Effort:
    """The `usual` effort on one fold, with a `share` of its rows."""
    if share == usual.size:
        return usual
    fold = usual.folds[0 if data.times is None else -1]
    n_support = max(2, round(share * len(fold.support)))
    n_query = max(round(share * len(fold.query)), n_support // 4, _FEWEST_QUERY_ROWS)
    part = fold.sampled(n_support, n_query, data.generator())
    used = len(part.support) + len(part.query)
    rows = "all the rows" if used == len(data) else f"a fit on {used:,} of the {len(data):,} rows"
    plan = replace(usual.plan, candidates=[each.hurried(share**0.5) for each in usual.plan.candidates])
    return Effort(share, plan, [part], f"{rows}, with one fold")


def _attempt(procedure: Procedure, data: Data, effort: Effort, end: float) -> Fit:
    """The fit of an effort. Its learning is cut short if it would leave no time to solve."""
    log.info("Trying %s", effort.account)
    deadline = end - (end - monotonic()) / 3
    plan = replace(effort.plan, candidates=[each.until(deadline) for each in effort.plan.candidates])
    if effort.size >= 1:
        return procedure(data, plan, effort.folds)
    [fold] = effort.folds
    rows, n = torch.cat([fold.support, fold.query]), len(fold.support)
    found = procedure(data.take(rows), plan, [Fold(torch.arange(n), torch.arange(n, len(rows)))])
    return replace(found, order=rows[found.order])
