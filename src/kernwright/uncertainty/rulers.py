"""Conformal calibration: from the ranks of held-out rows' scores to intervals and sets."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.losses import loss_for
from kernwright.runtime.records import record
from kernwright.uncertainty.difficulty import Difficulty
from kernwright.uncertainty.signals import amounts

_WALL = 0.02  # An extreme that this share of the targets hold is a limit, such as a cap on prices.
_FEWEST_AT_WALL = 10
_LEANING_FROM = 200  # Held-out rows. With fewer, a lean would fit their noise.
_LEAN = 0.8
_MARGIN_ROWS = 800  # The level is raised by its standard error, but by no more than that of so many rows.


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
        counts = (low >= 0) & (y == y.round()).all(0)
        floor = torch.where((y == low).sum(0) >= enough, low, torch.where(low >= 0, 0.0, -torch.inf))
        return cls(floor, torch.where((y == high).sum(0) >= enough, high, torch.inf), counts)

    def nearest(self, predicted: Tensor) -> Tensor:
        """The possible value that is nearest to each prediction, (n, t)."""
        return torch.where(self.counts, predicted.round(), predicted).clamp(self.low, self.high)

    def __call__(self, predicted: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Intervals (n, t, 2) cut at the bounds. Each holds `nearest`, and its prediction if that can be."""
        nearest = self.nearest(predicted)
        low = low.maximum(self.low).minimum(predicted).minimum(nearest)
        ends = torch.stack([low, high.minimum(self.high).maximum(predicted).maximum(nearest)], 2)
        return torch.where(self.counts[:, None], ends.clamp(min=0), ends)


@record("error_ruler")
@dataclass(frozen=True, eq=False)
class ErrorRuler:
    """A row's score is its error over its difficulty, and over the lean of the side that it falls on."""

    scores: Tensor  # (t, q) sorted
    difficulties: tuple[Difficulty, ...]
    lean: Tensor  # (2, t) below the prediction, and above it
    bounds: Bounds

    @classmethod
    def fit(cls, found: Tensor, rows: Data, predicted: Tensor, bounds: Bounds) -> "ErrorRuler":
        """From the signals (q, t, s) and the predictions (q, t) of held-out `rows`."""
        errors = amounts(rows) - predicted
        spreads = enumerate(amounts(rows).std(0, correction=0).tolist())
        fits = [Difficulty.fit(found[:, k], errors[:, k].abs(), rows, spread) for k, spread in spreads]
        sized = errors / torch.stack([own for _, own in fits], 1)
        # One period's bias says little about the next one's.
        steady = rows.times is None or loss_for(rows).quantile is not None
        lean = _lean(sized) if steady and len(rows) >= _LEANING_FROM else sized.new_ones(2, len(fits))
        scores = _scores(sized, lean, amounts(rows), bounds.nearest(predicted))
        return cls(scores.T.sort().values, tuple(fit for fit, _ in fits), lean, bounds)

    def _sizes(self, found: Tensor) -> Tensor:
        return torch.stack([size(found[:, k]) for k, size in enumerate(self.difficulties)], 1)

    def scores_of(self, found: Tensor, rows: Data, predicted: Tensor) -> Tensor:
        """The scores (n, t) of other held-out rows."""
        sized = (amounts(rows) - predicted) / self._sizes(found)
        return _scores(sized, self.lean, amounts(rows), self.bounds.nearest(predicted))

    def joined(self, scores: tuple[Tensor, ...]) -> "ErrorRuler":
        """With more scores for each target."""
        return replace(self, scores=torch.cat([self.scores, torch.stack(scores)], 1).sort().values)

    def __call__(
        self, found: Tensor, predicted: Tensor, coverage: float, leeway: Tensor | float = 0
    ) -> Tensor:
        """The lower and upper ends, (n, t, 2), for new rows' signals and predictions, plus `leeway`."""
        reach = self.lean * torch.stack([score_within(scores, coverage) for scores in self.scores])
        below, above = reach[:, None] * self._sizes(found) + leeway
        return self.bounds(predicted, predicted - below, predicted + above)


def _scores(sized: Tensor, lean: Tensor, actual: Tensor, nearest: Tensor) -> Tensor:
    """Every interval holds the `nearest` possible value, so a row that has it needs no reach."""
    return torch.maximum(-sized / lean[0], sized / lean[1]).masked_fill(actual == nearest, 0)


@record("class_ruler")
@dataclass(frozen=True, eq=False)
class ClassRuler:
    """A row's score is minus the log probability of its true class."""

    scores: tuple[Tensor, ...]  # Sorted, for the rows of each class.

    @classmethod
    def fit(cls, raw: Tensor, y: Tensor) -> "ClassRuler":
        """From held-out logits and one-hot classes, (q, t)."""
        doubts = -raw.log_softmax(1)
        return cls(tuple(doubt[own > 0].sort().values for doubt, own in zip(doubts.T, y.T, strict=True)))

    def joined(self, scores: tuple[Tensor, ...]) -> "ClassRuler":
        """With more scores for each class."""
        return ClassRuler(
            tuple(torch.cat(pair).sort().values for pair in zip(self.scores, scores, strict=True))
        )

    def __call__(self, raw: Tensor, classes: np.ndarray, coverage: float, per_class: bool | None) -> Tensor:
        """Which classes (n, t) to keep for new rows' logits.

        The coverage holds within each class if `per_class`; if that is None, in each with enough rows.
        """
        thresholds = score_within(torch.cat(self.scores).sort().values, coverage).repeat(len(classes))
        for k, (label, scores) in enumerate(zip(classes.tolist(), self.scores, strict=True)):
            if per_class or (per_class is None and supports(len(scores), coverage)):
                thresholds[k] = score_within(scores, coverage, f" of the class {quote(label)}")
            elif per_class is None and len(scores):
                thresholds[k] = thresholds[k].maximum(scores[-1])
        return -raw.log_softmax(1) <= thresholds + 1e-9  # Rounding must not break a tie.


def supports(count: int, coverage: float) -> bool:
    """Whether `count` held-out rows are enough to calibrate `coverage`."""
    return _rank(count, coverage) <= count


def _rank(count: int, coverage: float) -> int:
    return max(1, math.ceil((count + 1) * coverage - 1e-9))


def score_within(scores: Tensor, coverage: float, whose: str = "") -> Tensor:
    """The score that a new row stays within with chance `coverage`."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"coverage must be a number between 0 and 1, such as 0.9, not {coverage!r}.")
    if not supports(count := len(scores), coverage):
        needed, most = math.ceil(coverage / (1 - coverage) - 1e-6), math.floor(1e4 * count / (count + 1))
        lower = f"Ask for at most {most / 1e4:g}, or call" if count else "Call"
        raise InputError(
            f"A coverage of {coverage} needs at least {needed:,} held-out rows{whose}, but the model has "
            f"{count:,}. {lower} recalibrate with more rows."
        )
    # The bare rank leaves half of all models under the level, by the luck of their held-out rows.
    margin = math.sqrt(coverage * (1 - coverage) / max(count, _MARGIN_ROWS))
    return scores[min(count, max(_rank(count, coverage), round((count + 1) * (coverage + margin)))) - 1]


def _lean(sized: Tensor) -> Tensor:
    """How far to reach below and above, (2, t): toward the shortest span that holds 90% of the errors."""
    starts = torch.linspace(0.005, 0.095, 19, dtype=torch.float64)
    ends = torch.stack([-sized.quantile(starts, dim=0), sized.quantile(starts + 0.9, dim=0)])
    ends = ends.unfold(1, 5, 1).mean(3)  # The very shortest would be a lucky one.
    lean = ends[:, ends.sum(0).argmin(0), torch.arange(sized.shape[1])]
    return (lean / lean.amax(0)).nan_to_num(1).clamp(0.02, 1) ** _LEAN
