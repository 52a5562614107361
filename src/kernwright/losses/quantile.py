"""A quantile of the target."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.losses.base import Loss
from kernwright.runtime.records import record
from kernwright.tables.data import Data

_ROUNDING = 2e-3  # Of the target's spread: the width over which the derivatives round the loss's corner.


@record("quantile")
@dataclass(frozen=True, eq=False)
class Quantile(Loss):
    """The pinball loss, which is least when the share `level` of the targets lie below the prediction."""

    level: float
    spread: float

    @property
    def measure(self) -> str:
        return "pinball loss"

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        return torch.maximum((y - raw) * self.level, (raw - y) * (1 - self.level))[:, 0]

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return (raw - y) * self.curvature(raw, y) + 0.5 - self.level

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """That of the parabola which touches the loss from above (Hunter and Lange, 2000)."""
        return 0.5 / (raw - y).abs().clamp(min=_ROUNDING * self.spread)

    def baseline(self, data: Data) -> Tensor:
        return self.shift(torch.zeros_like(data.y), data)

    def working(self, data: Data) -> Data:
        return replace(data, weight=data.weights() / (2 * self.spread), family="")

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        misses, order = (data.y - raw)[:, 0].sort()
        below = data.weights()[order].cumsum(0)
        return misses[torch.searchsorted(below, self.level * below[-1:]).clamp(max=len(misses) - 1)]
