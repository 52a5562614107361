"""Whether the model knows when it may be wrong: its intervals' coverage, and its risk-coverage curve."""

from dataclasses import dataclass

import numpy as np

from kernwright.errors import InputError
from kernwright.report.folds import FoldSample
from kernwright.report.formats import number, percent
from kernwright.report.outcomes import Outcomes, equal_parts
from kernwright.uncertainty.conformal import held_out_distribution, held_out_sets

_LEVELS = (0.5, 0.8, 0.9, 0.95)
_USUAL = 0.9
_DECLINED = np.linspace(0, 0.5, 21)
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


@dataclass(frozen=True)
class Coverage:
    """Intervals of the first target, or sets of classes, each calibrated without its own row."""

    positions: np.ndarray  # (c,) among the held-out rows
    usual: np.ndarray  # At 90%: the ends (c, 2), or (c, classes) of bool.
    lines: list[Line]

    def range_of(self, held: Outcomes, at: int) -> str:
        """One held-out row's interval or set, if it has one."""
        if not len(found := self.usual[self.positions == at]):
            return ""
        if held.model.classes is None:
            return " to ".join(number(end, spread=min(held.spread, np.ptp(found[0]))) for end in found[0])
        names = [held.class_names[k] for k in np.flatnonzero(found[0])]
        return f"{len(names):,} classes" if len(names) > _NAMED_CLASSES else ", ".join(names) or "empty"


@dataclass(frozen=True)
class RiskCoverage:
    """The error on the rows that are kept, as ever more doubtful rows are declined."""

    rows: int
    declined: np.ndarray  # (k,) shares of the rows
    by_doubt: np.ndarray | None  # (k,) declining the widest intervals or the lowest probabilities first
    by_familiarity: np.ndarray
    overall: float

    @property
    def without_a_fifth(self) -> float:
        assert self.by_doubt is not None
        return float(np.interp(0.2, self.declined, self.by_doubt))


def coverage_of(held: Outcomes) -> Coverage | None:
    """None for survival, and where the rows are too few to calibrate on."""
    if held.task == "survival" or len(held) < _LEAST_ROWS:
        return None
    try:
        if held.task == "classification":
            chosen, sets = held_out_sets(held.model, _LEVELS)
        else:
            chosen, distribution = held_out_distribution(held.model)
    except InputError:
        return None
    positions, usual, scores = chosen.numpy(), _LEVELS.index(_USUAL), None
    if held.task == "classification":
        found = sets.numpy()
        inside, sizes = (found & (held.actual[positions] > 0)).any(2), found.sum(2)
        orders = {("surest third", "least sure third"): -held.predicted[positions].max(1)}
    else:
        truth = held.data.amounts()[chosen, 0]
        found, scores = (
            np.stack([distribution.interval(it) for it in _LEVELS]),
            distribution.crps(truth).numpy(),
        )
        inside = (found[..., 0] <= truth.numpy()) & (truth.numpy() <= found[..., 1])
        sizes, predicted = found[..., 1] - found[..., 0], held.predicted[positions, 0]
        orders = {
            ("narrowest third", "widest third"): sizes[usual],
            ("lowest third of predictions", "highest third of predictions"): predicted,
        }
    typical = np.mean if held.task == "classification" else np.median

    def line(k: int, words: str = "", rows: np.ndarray | slice = slice(None)) -> Line:
        return Line(
            percent(_LEVELS[k]) + words,
            _LEVELS[k],
            float(inside[k, rows].mean()),
            float(typical(sizes[k, rows])),
            None if scores is None else float(scores[rows].mean()),
        )

    lines = [line(k) for k in range(len(_LEVELS))]
    for ends, order in orders.items():
        if len(thirds := equal_parts(order, 3, _LEAST_ROWS)) == 3:
            lines += [line(usual, f", {words}", rows) for words, rows in zip(ends, thirds[::2], strict=True)]
    return Coverage(positions, found[usual], lines)


def risk_coverage(
    held: Outcomes, coverage: Coverage | None, samples: list[FoldSample]
) -> RiskCoverage | None:
    """The curves for declining by uncertainty and by familiarity, on the rows that have both."""
    if not samples:
        return None
    positions = np.concatenate([fold.positions[: fold.drawn] for fold in samples])
    familiarity = np.concatenate([fold.familiarity[: fold.drawn] for fold in samples])
    doubt = np.full(len(held), np.nan)
    if held.task == "classification":
        doubt = -held.predicted.max(1)
    elif coverage is not None:
        doubt[coverage.positions] = coverage.usual[:, 1] - coverage.usual[:, 0]
        doubt /= held.data.exposures().numpy()[:, 0]  # The error is per unit of exposure too.
    known = ~np.isnan(doubt[positions])
    usable = known if known.any() else ~known
    if len(rows := positions[usable]) < _LEAST_ROWS:
        return None

    def errors(score: np.ndarray) -> np.ndarray:
        order = rows[score.argsort(kind="stable")]
        return np.array([held.error(order[: round(len(rows) * (1 - share))]) for share in _DECLINED])

    by_doubt = errors(doubt[rows]) if known.any() else None
    return RiskCoverage(len(rows), _DECLINED, by_doubt, errors(-familiarity[usable]), held.error(rows))
