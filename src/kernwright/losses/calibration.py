"""The map from a machine's output to a raw prediction."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.runtime.records import record

SOFTNESS = 0.004**0.5
_MARGIN = 0.15  # Of the targets' range.


def soft_log(scores: Tensor) -> Tensor:
    """A smooth logarithm that is defined at and below 0, where least squares can put a probability."""
    return torch.asinh(scores / SOFTNESS)


@record("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """raw = offset + slope × s + bend × softlog(s), for a machine's output s. By default, the identity."""

    slope: float = 1.0
    bend: float = 0.0
    offset: Tensor | None = None  # (t,)
    limits: Tensor | None = None  # (2, t) the bounds that `raw` is clipped to

    def __call__(self, scores: Tensor) -> Tensor:
        raw = self.slope * scores + self.bend * soft_log(scores) if self.bend else self.slope * scores
        raw = raw if self.offset is None else raw + self.offset
        return raw if self.limits is None else raw.clamp(*self.limits)

    @property
    def straight(self) -> bool:
        """Whether the map is affine."""
        return not self.bend and self.limits is None

    def held_near(self, y: Tensor) -> "Calibration":
        """Clip to a little past the range of `y`. The bounds are rounded outward, so they reveal no row."""
        low, high = y.aminmax(dim=0)
        margin = (_MARGIN * (high - low)).clamp(min=1e-100)
        step = (margin / 2).log2().floor().exp2()
        ends = torch.stack([((low - margin) / step).floor(), ((high + margin) / step).ceil()])
        return replace(self, limits=ends * step)
