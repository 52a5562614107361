"""The fixed portfolio that `kernel="auto"` searches: a few kernels, and a booster."""

from dataclasses import replace

from kernwright.data.rows.data import Data
from kernwright.fit import tuning
from kernwright.fit.members import BoosterMember, Role
from kernwright.kernels import (
    Additive,
    InContext,
    Kernel,
    Metric,
    Smooth,
    SparseLinear,
    Spectral,
    Vectors,
    Words,
)
from kernwright.kernels.descent import Schedule
from kernwright.kernels.spectral.periodogram import find_periods
from kernwright.losses import loss_for
from kernwright.model.fitted import Fold
from kernwright.solvers.auto import EXACT_UP_TO
from kernwright.solvers.primal import Primal
from kernwright.trees.booster import Booster


def kernels(data: Data, fold: Fold) -> list[tuple[Kernel, Role]]:
    """The kernels that could suit a table of this shape."""
    support, loss, roles = data.take(fold.support), loss_for(data), {it.role for it in data.features}
    # Comparing two long texts costs a hundred times what two numbers do.
    exact = len(data) <= (EXACT_UP_TO // 2 if roles & {"text", "sparse"} else EXACT_UP_TO)
    readers = [kind(products=exact) for kind in (Words, Vectors) if roles.intersection(kind.tags.reads)]
    found: list[tuple[Kernel, Role]] = [(kernel, Role.OTHER) for kernel in readers]
    if all(feature.payload for feature in data.features):
        return found
    wide, huge = len(data.features) > len(support) / 2, len(data) > tuning.HUGE
    plain = data.labels is None and loss.least_squares and data.times is None and data.groups is None
    additive = loss.censored and Additive().width(data.features) <= tuning.WIDEST_ADDITIVE
    offered = [
        (Metric() if huge else InContext(), Role.MAIN),
        (Metric() if not (wide or huge) and _repays_descent(data, support) else None, Role.LEARNER),
        (Smooth() if wide or (plain and len(data) <= EXACT_UP_TO) else None, Role.RIVAL),
        (Additive() if additive else None, Role.RIVAL),
        (seasonal_kernel(support), Role.RIVAL),
        (SparseLinear() if _nearly_linear(support) else None, Role.OTHER),
    ]
    return [*((kernel, role) for kernel, role in offered if kernel), *found]


def _repays_descent(data: Data, support: Data) -> bool:
    """Whether a metric learned by gradient steps may add to the in-context kernel.

    It does so by mixing numbers, given enough rows. Mixing categories too takes more rows still.
    """
    numeric = Metric().width(data.features) <= 2 * len(data.features)
    return len(support) >= tuning.SMALL and (numeric or len(data) > EXACT_UP_TO // 2)


def _nearly_linear(support: Data) -> bool:
    """Whether a linear model of some support rows explains next to all of the others' variance."""
    kernel, (fewest, most) = SparseLinear(), tuning.LINEAR_ROWS
    plain = support.labels is None and loss_for(support).least_squares and not support.task.guesses
    if not plain or len(support) < fewest or kernel.width(support.features) > tuning.WIDEST_LINEAR:
        return False
    rows = support.sample(most)
    kept, held = map(rows.take, rows.holdout(len(rows)))
    kernel.prepare(kept)
    line = Primal().solve(kernel, kept, kernel.fit(kept, Schedule())).expansion
    misses = (line(held.x) - held.y) / rows.spread()
    return bool(misses.square().mean() < tuning.NEARLY_LINEAR)


def seasonal_kernel(support: Data) -> Kernel | None:
    """The spectral kernel, if the support rows have a time order or show a period.

    The other default kernels go flat past the last row, so a trend needs it even without a season.
    """
    timed = support.times is not None and any(feature.role == "trend" for feature in support.features)
    return Spectral() if timed or find_periods(support) else None


def boosters(data: Data) -> list[BoosterMember]:
    """The booster, if the rows can afford its trees."""
    if _rounds(data) < tuning.FEWEST_ROUNDS or all(feature.payload for feature in data.features):
        return []
    regrow = _trees_may_lead(data) or len(data) > EXACT_UP_TO
    return [BoosterMember(name="booster", booster=_booster, regrow=regrow, role=Role.TREES)]


def _trees_may_lead(data: Data) -> bool:
    return data.times is not None or loss_for(data).censored or any(data.task.monotone)


def _rounds(data: Data) -> int:
    """A round grows a tree for each output, or one for two classes. With many, there are fewer rounds."""
    trees_a_round = 1 if data.labels is not None and data.outputs() == 2 else data.outputs()
    (fewest, most), usual = tuning.ROUNDS, len(data) // tuning.ROWS_PER_ROUND
    return min(max(fewest, usual), most, (fewest + 3 * usual) // trees_a_round)


def _booster(data: Data) -> Booster:
    """The settings for these support rows. Trees that may lead take twice the steps, half as long."""
    rounds = max(1, _rounds(data))
    rate = min(0.3, tuning.STEP / rounds**0.5)
    if len(data) > EXACT_UP_TO:  # Deep trees on many columns pay here.
        return Booster(max_rounds=rounds, learning_rate=max(0.1, rate), max_leaves=64, min_rows=20)
    if _trees_may_lead(data):
        rounds, rate = 2 * rounds, max(0.06, rate / 2)
    booster = Booster(max_rounds=rounds, learning_rate=rate, max_depth=7, l2=0.3, column_share=0.35)
    if loss_for(data).censored:
        booster = Booster(max_rounds=rounds, learning_rate=rate, max_leaves=8, min_rows=15)
    if len(data.features) < 2 * len(data):
        return booster
    # The best of so many splits is noise, so they are drawn at random (Geurts and others, 2006).
    return replace(booster, column_share=0.8, random_splits=True)
