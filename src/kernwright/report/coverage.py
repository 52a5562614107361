"""Whether the model knows when it may be wrong: its intervals' coverage, and its risk-coverage curve."""

from dataclasses import dataclass

import numpy as np

from kernwright.errors import InputError
from kernwright.report.folds import FoldSample
from kernwright.report.formats import number, percent
from kernwright.report.outcomes import Outcomes, equal_parts
from kernwright.uncertainty.conformal import held_out_ranges
from kernwright.uncertainty.signals import amounts, exposure_of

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
    by_doubt: np.ndarray | None  # (k,) declining the widest intervals or the lowest chances first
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
        chosen, ranges = held_out_ranges(held.model, _LEVELS)
    except InputError:
        return None
    positions, found = chosen.numpy(), ranges.numpy()
    if held.task == "classification":
        inside, sizes = (found & (held.actual[positions] > 0)).any(2), found.sum(2)
        thirds = equal_parts(-held.predicted[positions].max(1), 3, _LEAST_ROWS)
        ends = ("surest third", "least sure third")
    else:
        found, truth = found[:, :, 0], amounts(held.data).numpy()[positions, 0]
        inside, sizes = (found[..., 0] <= truth) & (truth <= found[..., 1]), found[..., 1] - found[..., 0]
        thirds = equal_parts(sizes[_LEVELS.index(_USUAL)], 3, _LEAST_ROWS)
        ends = ("narrowest third", "widest third")
    typical = np.mean if held.task == "classification" else np.median

    def line(k: int, words: str = "", rows: np.ndarray | slice = slice(None)) -> Line:
        return Line(
            percent(_LEVELS[k]) + words,
            _LEVELS[k],
            float(inside[k, rows].mean()),
            float(typical(sizes[k, rows])),
        )

    lines, usual = [line(k) for k in range(len(_LEVELS))], _LEVELS.index(_USUAL)
    if len(thirds) == 3:
        lines += [line(usual, f", {words}", rows) for words, rows in zip(ends, thirds[::2], strict=True)]
    return Coverage(positions, found[usual], lines)


def risk_coverage(
    held: Outcomes, coverage: Coverage | None, samples: list[FoldSample]
) -> RiskCoverage | None:
    """Both orders are judged on the same rows: those that have both signals."""
    if not samples:
        return None
    positions = np.concatenate([fold.positions[: fold.drawn] for fold in samples])
    familiarity = np.concatenate([fold.familiarity[: fold.drawn] for fold in samples])
    doubt = np.full(len(held), np.nan)
    if held.task == "classification":
        doubt = -held.predicted.max(1)
    elif coverage is not None:
        doubt[coverage.positions] = coverage.usual[:, 1] - coverage.usual[:, 0]
        doubt /= exposure_of(held.data).numpy()[:, 0]  # The error is per unit of exposure too.
    known = ~np.isnan(doubt[positions])
    usable = known if known.any() else ~known
    if len(rows := positions[usable]) < _LEAST_ROWS:
        return None

    def errors(score: np.ndarray) -> np.ndarray:
        order = rows[score.argsort(kind="stable")]
        return np.array([held.error(order[: round(len(rows) * (1 - share))]) for share in _DECLINED])

    by_doubt = errors(doubt[rows]) if known.any() else None
    return RiskCoverage(len(rows), _DECLINED, by_doubt, errors(-familiarity[usable]), held.error(rows))
