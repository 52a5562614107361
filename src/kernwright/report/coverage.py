"""Whether the model knows when it may be wrong: its intervals' coverage, and its risk-coverage curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernwright.errors import InputError
from kernwright.report.formats import number, percent
from kernwright.report.outcomes import ALL, Chosen, Outcomes, equal_parts
from kernwright.uncertainty.conformal import held_out_distribution, held_out_sets

_LEVELS = (0.5, 0.8, 0.9, 0.95)
_USUAL = 0.9
_LEAST_ROWS = 40
_NAMED_CLASSES = 4


@dataclass(frozen=True)
class Line:
    """A nominal coverage, and the one observed."""

    label: str
    asked: float
    covered: float
    size: float  # The intervals' median width, or the sets' mean number of classes.
    crps: float | None  # Of the whole distribution on the same rows; None for classes.


class Coverage:
    """Intervals of the first target, or sets of classes, each calibrated without its own row."""

    def __init__(self, held: Outcomes) -> None:
        usual, scores = _LEVELS.index(_USUAL), None
        if held.class_names:
            chosen, sets = held_out_sets(held.model, _LEVELS)
            found = sets.numpy()
            inside, sizes = (found & (held.data.y[chosen] > 0).numpy()).any(2), found.sum(2)
            orders = {("surest third", "least sure third"): -held.predicted[chosen.numpy()].max(1)}
        else:
            chosen, distribution = held_out_distribution(held.model)
            found = np.stack([distribution.interval(level) for level in _LEVELS])
            truth, low, high = held.data.amounts()[chosen, 0], found[..., 0], found[..., 1]
            inside, sizes = (low <= truth.numpy()) & (truth.numpy() <= high), high - low
            scores, predicted = distribution.crps(truth).numpy(), held.predicted[chosen.numpy(), 0]
            orders = {
                ("narrowest third", "widest third"): sizes[usual],
                ("lowest third of predictions", "highest third of predictions"): predicted,
            }

        def line(k: int, words: str = "", rows: Chosen = ALL) -> Line:
            crps = None if scores is None else scores[rows].mean()
            size = sizes[k, rows].mean() if held.class_names else np.median(sizes[k, rows])
            return Line(percent(_LEVELS[k]) + words, _LEVELS[k], inside[k, rows].mean(), size, crps)

        self.positions = chosen.numpy()  # (c,) among the held-out rows
        self.usual = found[usual]  # At 90%: the ends (c, 2), or (c, classes) of bool.
        self.lines = [line(k) for k in range(len(_LEVELS))]
        for (first, last), order in orders.items():
            if len(thirds := equal_parts(order, 3, _LEAST_ROWS)) == 3:
                self.lines += [line(usual, f", {first}", thirds[0]), line(usual, f", {last}", thirds[2])]

    def range_of(self, held: Outcomes, at: int) -> str:
        """One held-out row's interval or set, if it has one."""
        if not len(found := self.usual[self.positions == at]):
            return ""
        if held.model.classes is None:
            return " to ".join(number(end, spread=min(held.spread, np.ptp(found[0]))) for end in found[0])
        names = [held.class_names[k] for k in np.flatnonzero(found[0])]
        return f"{len(names):,} classes" if len(names) > _NAMED_CLASSES else ", ".join(names) or "empty"


def coverage_of(held: Outcomes) -> Coverage | None:
    """None for survival, and where the rows are too few to calibrate on."""
    try:
        return Coverage(held) if held.task != "survival" and len(held) >= _LEAST_ROWS else None
    except InputError:
        return None


class RiskCoverage:
    """The error on the `rows` that are kept, as ever more are declined by doubt or by familiarity."""

    declined = np.linspace(0, 0.5, 21)  # Shares of the rows.

    def __init__(self, held: Outcomes, rows: pd.DataFrame) -> None:
        def errors(score: pd.Series) -> np.ndarray:
            order = np.array(score.sort_values(kind="stable").index)
            return np.array([held.error(order[: round(len(rows) * (1 - share))]) for share in self.declined])

        self.rows = len(rows)
        self.overall = held.error(np.array(rows.index))
        self.by_familiarity = errors(-rows["familiarity"])
        self.by_doubt = None if rows["doubt"].isna().all() else errors(rows["doubt"])
        self.without_a_fifth = None if self.by_doubt is None else np.interp(0.2, self.declined, self.by_doubt)


def risk_coverage(held: Outcomes, coverage: Coverage | None, sample: pd.DataFrame) -> RiskCoverage | None:
    """Decline the widest intervals or the lowest probabilities, and the least familiar, of the same rows."""
    doubt = np.full(len(held), np.nan)
    if held.task == "classification":
        doubt = -held.predicted.max(1)
    elif coverage is not None:
        doubt[coverage.positions] = coverage.usual[:, 1] - coverage.usual[:, 0]
        doubt /= held.data.exposures().numpy()[:, 0]  # The error is per unit of exposure too.
    rows = sample.join(pd.Series(doubt, name="doubt")).loc[sample["drawn"]]
    if rows["doubt"].notna().any():
        rows = rows.dropna(subset="doubt")
    return RiskCoverage(held, rows) if len(rows) >= _LEAST_ROWS else None
