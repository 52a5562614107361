"""Intervals and sets from the ranks of held-out errors."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.evidence.cache import remembered
from kernwright.evidence.difficulty import Difficulty
from kernwright.evidence.signals import amounts, exposure_of, held_once, held_out_signals, signals
from kernwright.kernels.data import Data
from kernwright.model import Model
from kernwright.runtime.records import record
from kernwright.tables.names import quote

_WALL = 0.02  # An extreme that this share of the targets hold is a limit, such as a cap on prices.
_FEWEST_AT_WALL = 10


@record("bounds")
@dataclass(frozen=True, eq=False)
class Bounds:
    """Where each target cannot go, judging by the values seen."""

    low: Tensor  # (t,)
    high: Tensor  # (t,)
    counts: Tensor  # (t,) bool: whole numbers from 0

    @classmethod
    def fit(cls, y: Tensor) -> "Bounds":
        low, high, enough = y.amin(0), y.amax(0), max(_FEWEST_AT_WALL, _WALL * len(y))
        counts = (low >= 0) & ((y - y.round()).abs() < 1e-9).all(0)
        floor = torch.where((y == low).sum(0) >= enough, low, torch.where(low >= 0, 0.0, -torch.inf))
        return cls(floor, torch.where((y == high).sum(0) >= enough, high, torch.inf), counts)

    def __call__(self, predicted: Tensor, reach: Tensor) -> Tensor:
        """The intervals (n, t, 2), cut at the bounds. Each holds its prediction, unless that is a negative count."""
        low = (predicted - reach).maximum(self.low.minimum(predicted))
        high = (predicted + reach).minimum(self.high.maximum(predicted))
        ends = torch.stack([low, high], 2)
        return torch.where(self.counts[:, None], ends.clamp(min=0), ends)


@record("ruler")
@dataclass(frozen=True, eq=False)
class Ruler:
    """The sorted scores of held-out rows: error ÷ difficulty, or minus the log probability of the true class."""

    scores: tuple[Tensor, ...]  # For each target, or for the rows of each class.
    difficulties: tuple[Difficulty, ...] = ()
    bounds: Bounds | None = None

    @classmethod
    def for_errors(cls, found: Tensor, rows: Data, predicted: Tensor, bounds: Bounds) -> "Ruler":
        """From the signals (q, t, s) and the predictions (q, t) of held-out `rows`."""
        misses = (amounts(rows) - predicted).abs()
        fits = [Difficulty.fit(found[:, k], misses[:, k], rows) for k in range(misses.shape[1])]
        return cls(tuple(scores.sort().values for _, scores in fits), tuple(fit for fit, _ in fits), bounds)

    @classmethod
    def for_classes(cls, raw: Tensor, y: Tensor) -> "Ruler":
        """From logits and one-hot classes, (q, t)."""
        return cls(tuple(doubt[own > 0].sort().values for doubt, own in zip(_doubt(raw).T, y.T, strict=True)))


def ruler_on(model: Model, rows: Data, raw: Tensor | None = None, seen: Data | None = None) -> Ruler:
    """The ruler from `rows` that the model never saw, or for which `raw` holds held-out predictions.

    The targets of the rows `seen` in training help to set the bounds.
    """
    if model.classes is not None:
        return Ruler.for_classes(model.raw(rows.x) if raw is None else raw, rows.y)
    found, predicted = signals(model, rows.x, exposure_of(rows))
    if raw is not None:
        predicted = model.loss.link(raw) * exposure_of(rows)
    known = torch.cat([amounts(part) for part in (rows, seen) if part is not None])
    return Ruler.for_errors(found, rows, predicted, Bounds.fit(known))


def intervals(model: Model, x: Tensor, exposure: Tensor, coverage: float) -> Tensor:
    """The lower and upper ends, (n, t, 2), of intervals that each cover their target with chance `coverage`."""
    ruler = _ruler(model)
    assert ruler.bounds is not None
    thresholds = torch.stack([_threshold(scores, coverage) for scores in ruler.scores])
    if not len(x):
        return torch.empty(0, len(thresholds), 2, dtype=torch.float64)
    found, predicted = signals(model, x, exposure)
    sizes = torch.stack([size(found[:, k]) for k, size in enumerate(ruler.difficulties)], 1)
    return ruler.bounds(predicted, thresholds * sizes)


def sets(model: Model, x: Tensor, coverage: float, per_class: bool | None) -> Tensor:
    """Which classes (n, t) are likely enough that the true one is among them with chance `coverage`.

    That holds for the rows of each class if `per_class`, and if it is None for each that has enough of them.
    """
    assert model.classes is not None
    by_class = _ruler(model).scores
    thresholds = _threshold(torch.cat(by_class).sort().values, coverage).repeat(len(by_class))
    for k, (label, scores) in enumerate(zip(model.classes.tolist(), by_class, strict=True)):
        if per_class or (per_class is None and _rank(len(scores), coverage) <= len(scores)):
            thresholds[k] = _threshold(scores, coverage, f" of the class {quote(label)}")
        elif per_class is None and len(scores):
            thresholds[k] = thresholds[k].maximum(scores[-1])
    return _doubt(model.raw(x)) <= thresholds + 1e-9  # Rounding must not break a tie.


def _rank(count: int, coverage: float) -> int:
    return max(1, math.ceil((count + 1) * coverage - 1e-9))


def _threshold(scores: Tensor, coverage: float, whose: str = "") -> Tensor:
    """The score that a new row stays within with chance `coverage`."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"coverage must be a number between 0 and 1, such as 0.9, not {coverage!r}.")
    count = len(scores)
    if _rank(count, coverage) > count:
        raise InputError(
            f"A coverage of {coverage} needs at least {math.ceil(coverage / (1 - coverage) - 1e-6):,} held-out "
            f"rows{whose}, but the model has {count:,}. Ask for at most "
            f"{math.floor(1e4 * count / (count + 1)) / 1e4:g}, or call recalibrate with more rows."
        )
    return scores[_rank(count, coverage) - 1]


def _doubt(raw: Tensor) -> Tensor:
    return -raw.log_softmax(1)


@remembered
def _ruler(model: Model) -> Ruler:
    if "ruler" in model.summaries:
        return model.summaries["ruler"]
    if model.training is None or not len(model.training.held_out.rows):
        raise InputError(
            "The model has no held-out rows left to calibrate on. "
            "Call recalibrate(X, y) with labelled rows that it never saw."
        )
    held_out, data = model.training.held_out, model.training.data
    if model.classes is None:
        return Ruler.for_errors(*held_out_signals(model), Bounds.fit(amounts(data)))
    once = held_once(model.training)
    return Ruler.for_classes(held_out.raw[once], data.y[held_out.rows[once]])
