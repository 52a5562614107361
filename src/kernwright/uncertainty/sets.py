"""A classifier's calibration: split-conformal prediction sets (Sadinle and others, 2019)."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from kernwright.data.names import quote
from kernwright.errors import InputError
from kernwright.runtime.records import record

_MARGIN_ROWS = 800  # The level is raised by its standard error, but by no more than that of so many rows.


@record("class_ruler")
@dataclass(frozen=True, eq=False)
class SetCalibrator:
    """A row's score is minus the log probability of its true class."""

    scores: tuple[Tensor, ...]  # Sorted, for the rows of each class.

    @classmethod
    def fit(cls, raw: Tensor, y: Tensor) -> "SetCalibrator":
        """From held-out logits and one-hot classes, (q, t)."""
        doubts = -raw.log_softmax(1)
        return cls(tuple(doubt[own > 0].sort().values for doubt, own in zip(doubts.T, y.T, strict=True)))

    def joined(self, scores: tuple[Tensor, ...]) -> "SetCalibrator":
        """With more scores for each class."""
        pairs = zip(self.scores, scores, strict=True)
        return SetCalibrator(tuple(torch.cat(pair).sort().values for pair in pairs))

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


def require_coverage(coverage: float) -> None:
    """Refuse a coverage that is no probability."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"coverage must be a number between 0 and 1, such as 0.9, not {coverage!r}.")


def score_within(scores: Tensor, coverage: float, whose: str = "") -> Tensor:
    """The score that a new row stays within with chance `coverage`."""
    require_coverage(coverage)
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
