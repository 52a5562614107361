"""The map from a machine's output to a raw prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.runtime.records import record

SOFTNESS = 0.004**0.5


def soft_log(scores: Tensor) -> Tensor:
    """The logarithm of a smooth max(score, 0): least squares can estimate a probability below 0."""
    return torch.asinh(scores / SOFTNESS)


@record("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """raw = offset + slope × s + bend × softlog(s), for a machine's output s. By default, the identity."""

    slope: float = 1.0
    bend: float = 0.0
    offset: Tensor | None = None  # (t,)

    def __call__(self, scores: Tensor) -> Tensor:
        raw = self.slope * scores + self.bend * soft_log(scores) if self.bend else self.slope * scores
        return raw if self.offset is None else raw + self.offset
