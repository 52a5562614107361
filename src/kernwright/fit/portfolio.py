"""The fixed portfolio that `kernel="auto"` searches: a few kernels, and boosters."""

from dataclasses import replace

from kernwright.data.rows.data import Data
from kernwright.fit import tuning
from kernwright.fit.members import BoosterMember
from kernwright.kernels import Additive, InContext, Kernel, Metric, Smooth, Spectral, Vectors, Words
from kernwright.kernels.spectral.periodogram import find_periods
from kernwright.losses import loss_for
from kernwright.model.fitted import Fold
from kernwright.solvers.auto import EXACT_UP_TO
from kernwright.trees.booster import Booster


def kernels(data: Data, fold: Fold) -> list[tuple[Kernel, float]]:
    """The kernels that could suit a table of this shape, each with its prior count."""
    support, loss, roles = data.take(fold.support), loss_for(data), {it.role for it in data.features}
    exact = len(data) <= (tuning.LONG_EXACT_UP_TO if roles & {"text", "sparse"} else EXACT_UP_TO)
    readers = [kind(products=exact) for kind in (Words, Vectors) if roles.intersection(kind.tags.reads)]
    found: list[tuple[Kernel, float]] = [(kernel, tuning.NAMED_PRIOR) for kernel in readers]
    if all(feature.payload for feature in data.features):
        return found
    wide, huge = len(data.features) > len(support) / 2, len(data) > tuning.HUGE
    plain = data.labels is None and loss.least_squares and data.times is None and data.groups is None
    others = [
        Metric() if len(data) >= tuning.SEARCHED_FROM and not (wide or huge) else None,
        Smooth() if wide or (plain and len(data) <= EXACT_UP_TO) else None,
        Additive() if loss.censored and Additive().width(data.features) <= tuning.WIDEST_ADDITIVE else None,
        seasonal_kernel(support),
    ]
    main = Metric() if huge else InContext()
    return [(main, tuning.MAIN_PRIOR), *((each, tuning.KERNEL_PRIOR) for each in others if each), *found]


def seasonal_kernel(support: Data) -> Kernel | None:
    """The spectral kernel, if the support rows have a time order or show a period.

    The other default kernels go flat past the last row, so a trend needs it even without a season.
    """
    timed = support.times is not None and any(feature.role == "trend" for feature in support.features)
    return Spectral() if timed or find_periods(support) else None


def boosters(data: Data) -> list[BoosterMember]:
    """The booster, if the rows can afford its trees. Classes on middling rows get a smoother one too."""
    if _rounds(data) < tuning.FEWEST_ROUNDS or all(feature.payload for feature in data.features):
        return []
    regrow = _trees_may_lead(data) or len(data) > EXACT_UP_TO
    plain = BoosterMember(name="booster", booster=_booster, regrow=regrow, prior=tuning.TREE_PRIOR)
    middling = tuning.MIDDLING <= len(data) <= tuning.HUGE
    if data.labels is None or _trees_may_lead(data) or _is_wide(data) or not middling:
        return [plain]
    name, smoothed = ("shallow booster", _shallow) if regrow else ("random booster", _randomized)
    return [plain, replace(plain, name=name, booster=lambda rows: smoothed(_booster(rows)))]


def _is_wide(data: Data) -> bool:
    return len(data.features) >= 2 * len(data)


def _randomized(booster: Booster) -> Booster:
    """Extremely randomized splits (Geurts and others, 2006), which smooth the boundary between classes."""
    return replace(
        booster, learning_rate=max(0.1, booster.learning_rate), column_share=0.8, random_splits=True
    )


def _shallow(booster: Booster) -> Booster:
    """Smaller trees with more shrinkage, which suit a large table that is mostly noise."""
    return replace(booster, max_leaves=32, max_depth=6, min_rows=10, l2=10.0, column_share=0.35)


def _trees_may_lead(data: Data) -> bool:
    return data.times is not None or loss_for(data).censored or any(data.task.monotone)


def _rounds(data: Data) -> int:
    trees_a_round = 1 if data.labels is not None and data.outputs() == 2 else data.outputs()
    fewest, most = tuning.ROUNDS
    affordable = (fewest + len(data) // tuning.ROWS_PER_TREE) // trees_a_round
    return min(max(fewest, len(data) // tuning.ROWS_PER_ROUND), most, affordable)


def _booster(data: Data) -> Booster:
    """The settings for these support rows. Trees that may lead take twice the steps, half as long."""
    rounds, (slowest, fastest) = max(1, _rounds(data)), tuning.LEARNING_RATES
    rate = min(0.3, max(tuning.STEP_BUDGET / 3 / rounds, min(fastest, tuning.STEP_BUDGET / rounds), slowest))
    if len(data) > tuning.LARGE:
        return Booster(max_rounds=rounds, learning_rate=max(0.1, rate), max_leaves=64, min_rows=20)
    if _trees_may_lead(data):
        rounds, rate = 2 * rounds, max(slowest, rate / 2)
    booster = Booster(max_rounds=rounds, learning_rate=rate, max_depth=7, l2=0.3, column_share=0.35)
    if loss_for(data).censored:
        booster = Booster(max_rounds=rounds, learning_rate=rate, max_leaves=8, min_rows=15)
    return _randomized(booster) if _is_wide(data) else booster  # The best of so many splits is noise.
