"""The search: successive halving (Jamieson and Talwalkar, 2016) over the plan's members.

A *rung* tries the members on a sample of the support rows and judges them on other support rows, so no query
label has a say in which go on. The last rung is the whole fit. Under a time limit, fits of rising samples
come first. Each tells how large the next can be, and the largest that ends in time is kept.

A *size* is a fit's cost, counted in rows: those that it uses, once for each fold.
"""

import logging
import math
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit import tuning
from kernwright.fit.blend import Fit, blend, credit_of
from kernwright.fit.folds import query_limit, subsample
from kernwright.fit.members import KernelMember, Member, Role
from kernwright.fit.plan import Plan
from kernwright.fit.trials import FoldRows, run_trials
from kernwright.losses import loss_for
from kernwright.model.fitted import Fold
from kernwright.model.ledger import Entry
from kernwright.runtime.threads import run_until
from kernwright.solvers.auto import EXACT_UP_TO

log = logging.getLogger("kernwright")

_FIRST_SIZE = 200
_FEWEST_QUERY_ROWS = 50
_PLANNED, _TRIAL_RUN = 0.85, 0.15  # Of the time left: for the last fit, and for one that only times the next.
_CUT_OFF = 1.05  # Times the limit. It leaves time to stop, and to put the model together.


@dataclass(frozen=True)
class TimeLimit:
    """So many seconds, from when the fit began."""

    seconds: float = math.inf
    started: float = field(default_factory=monotonic)
    spared: float = 0.0  # Seconds at the end that later work needs.

    def share(self, share: float) -> "TimeLimit":
        """The limit for a part of the work that may take this share of the time left."""
        return self if self.seconds == math.inf else replace(self, spared=(1 - share) * max(0, self.left()))

    def left(self) -> float:
        """In seconds."""
        return self.started + self.seconds - self.spared - monotonic()


def search(data: Data, plan: Plan, folds: list[Fold], limit: TimeLimit) -> Fit:
    """The blend of the members that survive, on as many rows as the `limit` allows."""
    whole = len(data) * (1 if len(folds) == 1 else len(folds) + 0.5)
    rung = _rung_size(data, plan, whole)
    best, timings, notes = None, list[tuple[float, float]](), list[str]()
    while size := _next_size(timings, limit.left(), whole):
        deadline, begun = limit.started + _CUT_OFF * limit.seconds - limit.spared * bool(best), monotonic()
        if 0 < rung < size / 2 and size > _FIRST_SIZE:
            survivors = run_until(deadline, partial(_halve, data, plan, folds, rung))
            (plan, notes), rung = survivors or (plan, notes), 0
        if (found := run_until(deadline, partial(_blend_of_size, data, plan, folds, size, whole))) is None:
            break
        best, timings = found, [*timings, (size, monotonic() - begun)]
    if best is None:
        raise InputError(
            f"time_limit={limit.seconds:g} is too short to read this table and fit a small sample of it. "
            f"Allow more, such as {4 * max(limit.seconds, monotonic() - limit.started):.2g} s."
        )
    if limit.seconds < math.inf:
        sample = f"one fold, on {len(best.data):,} of the {len(data):,} rows"
        allowed = "the usual fit" if timings[-1][0] == whole else sample
        notes.append(f"The time limit of {limit.seconds:g} s allowed {allowed}.")
    return replace(best, notes=(*notes, *best.notes, *plan.notes.values()))


def _next_size(timings: list[tuple[float, float]], left: float, whole: float) -> float:
    """The size to fit next, given the sizes and seconds so far and the seconds `left`; 0 to stop."""
    if not timings:
        return whole if left == math.inf else min(whole, _FIRST_SIZE)
    (size, seconds), power = timings[-1], 1.0
    if len(timings) > 1:  # Time grows as a power of the size.
        power = math.log(seconds / timings[-2][1]) / math.log(size / timings[-2][0])
    affordable = (min(whole, max(0, share * left) / seconds) for share in (_PLANNED, _TRIAL_RUN))
    last, trial = (size * times ** (1 / min(2, max(0.8, power))) for times in affordable)
    if last >= whole:
        return whole if size < whole else 0
    return trial if trial >= 2 * size else last if last >= 1.3 * size else 0


def _blend_of_size(data: Data, plan: Plan, folds: list[Fold], size: float, whole: float) -> Fit:
    if size == whole:
        return blend(data, plan, folds)
    fold, share = folds[0 if data.times is None else -1], min(1.0, size / len(data))
    n_support = max(2, round(share * len(fold.support)))
    n_query = max(round(share * len(fold.query)), n_support // 4, _FEWEST_QUERY_ROWS)
    log.info("Trying %s of the rows", f"{min(len(data), n_support + n_query):,}")
    sample, part, rows = subsample(data, fold, n_support, n_query)
    found = blend(sample, plan, [part])
    return replace(found, order=rows[found.order])


def _rung_size(data: Data, plan: Plan, whole: float) -> int:
    """The support rows of the rung that stops members, or 0 if there is to be none."""
    decisive = len(data) > EXACT_UP_TO
    if not plan.searched or len(data) < tuning.SEARCHED_FROM or len(_contenders(plan, decisive=decisive)) < 2:
        return 0
    coarse, fewest = tuning.RUNG_ROWS
    return min(max(fewest, round(tuning.RUNG_SHARE * whole)), EXACT_UP_TO) if decisive else coarse


def _contenders(plan: Plan, *, decisive: bool) -> list[Member]:
    """The members of a rung: not a naive forecast, nor a trend, whose worth lies in later rows.

    A few rows rank only the main kernel and its rivals. Trees and words gain too much from more.
    """
    trending = [it for it in plan.members if isinstance(it, KernelMember) and it.kernel.tags.extrapolates]
    costly = [it for it in plan.members if it.role is Role.TREES or isinstance(it, KernelMember)]
    ranked = [it for it in costly if decisive or it.role not in (Role.TREES, Role.OTHER)]
    return [it for it in ranked if it.shipped and it not in trending]


def _halve(data: Data, plan: Plan, folds: list[Fold], size: int) -> tuple[Plan, list[str]]:
    """The plan without the members that a rung of `size` support rows finds idle, and a note of them."""
    support, decisive = folds[0].support, size >= tuning.RUNG_ROWS[1]
    contenders = _contenders(plan, decisive=decisive)
    untried = [each for each in contenders if each.role is Role.LEARNER]
    members = [each for each in contenders if each not in untried]
    judges = min(query_limit(data) // 2, 3 * size)
    kept, held = replace(data, x=data.x[:, :0]).take(support).holdout(judges)
    if not len(held):
        return plan, []
    sample, fold, _ = subsample(data, Fold(support[kept], support[held]), size, judges)
    log.info("Trying %s members on %s support rows", len(members), f"{len(fold.support):,}")
    rows = [FoldRows.of(sample, fold)]
    trials = run_trials(members, rows, plan.width)
    *lines, fused = credit_of(trials, rows, loss_for(data)).ledger
    close = {it.role for it, line in zip(members, lines, strict=True) if _within_reach(line, fused)}
    idle = [it.name for it, line in zip(members, lines, strict=True) if not _survives(it.role, line, fused)]
    # What gradient steps would do on every row cannot be tried here, so they go on where kernels do well.
    kernel_leads = Role.MAIN in close and Role.TREES not in close
    if not (kernel_leads if decisive else fused.query + fused.query_se >= tuning.CLEAR_SCORE):
        idle += [each.name for each in untried]
    note = f"Stopped for adding too little on {len(fold.support):,} support rows: {', '.join(idle)}."
    return plan.without(idle), [note] if idle else []


def _survives(role: Role, line: Entry, fused: Entry) -> bool:
    """The main kernel always goes on. Trees go on if they come close, and other kernels if they earn it."""
    if role is Role.TREES:
        return _within_reach(line, fused)
    return role is Role.MAIN or line.weight >= tuning.SURVIVING_WEIGHT * (2 if role is Role.RIVAL else 1)


def _within_reach(line: Entry, fused: Entry) -> bool:
    return line.error <= tuning.WITHIN_REACH * fused.error
