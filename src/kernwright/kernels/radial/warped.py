"""What the two learned kernels share: a positive weight for each ramp, and a learned exponent."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from kernwright.data.rows.data import Data
from kernwright.kernels.encodings.ramps import Ramps
from kernwright.kernels.radial.base import Radial

_LOWEST_POWER = 0.7


def zeros(*shape: int) -> nn.Parameter:
    """A parameter that starts at 0, the centre of its prior."""
    return nn.Parameter(torch.zeros(shape, dtype=torch.float64))


class Warped(Radial):
    """A radial kernel on ramps, each weighted by three gains: overall, its feature's, and its own."""

    _power_start: ClassVar[float]  # On the logistic scale between the lowest power and 2.

    def __init__(self, *, n_ramps: int = 12, power: float | None = None, learn: bool = False) -> None:
        super().__init__()
        self.n_ramps = n_ramps
        self.power = power
        self.learn = learn

    def prepare(self, data: Data) -> None:
        self.require_count("n_ramps", 4, 256)
        start = torch.tensor(self._power_start, dtype=torch.float64)
        if self.power is not None:
            self.require_positive("power", 2)
            start.fill_((self.power - _LOWEST_POWER) / (2 - _LOWEST_POWER)).logit_(eps=0.01)
        self.ramps_ = Ramps.fit(data, self.n_ramps)
        self.power_ = nn.Parameter(start, requires_grad=self.power is None or self.learn)
        self.log_scale_ = zeros()
        self.log_relevance_ = zeros(len(data.features))
        self.log_warp_ = zeros(len(self.ramps_.feature))

    def gains(self) -> Tensor:
        """The weight of each ramp and indicator, relative to its starting height."""
        gains = (self.log_scale_ + self.log_relevance_[self.ramps_.feature] + self.log_warp_).exp()
        return gains / len(self.log_relevance_) ** 0.5

    def exponent(self) -> Tensor:
        if self.power is not None and not self.learn:
            return torch.tensor(self.power, dtype=torch.float64)
        return _LOWEST_POWER + (2 - _LOWEST_POWER) * self.power_.sigmoid()

    def penalty(self) -> Tensor:
        priors = ((self.log_scale_, 2.0), (self.log_relevance_, 1.5), (self.log_warp_, 0.5))
        return 0.5 * torch.stack([(values / spread).square().sum() for values, spread in priors]).sum()
