"""The learned metric: a monotone warp of each number, then a mixing of the features."""

import torch
from torch import Tensor, nn

from kernwright.data.rows.data import Data
from kernwright.kernels.base import zeros
from kernwright.kernels.encoding import Ramps
from kernwright.kernels.radial.base import Radial
from kernwright.runtime.parameters import require_count, require_positive

_LOWEST_POWER = 0.7
_FULL_RANK_UP_TO = 256
_LOW_RANK = 32


class Metric(Radial, name="metric"):
    """k(x, x') = exp(-|z - z'|^p) with z = (I + M) u(x), where u warps numbers and one-hot encodes levels.

    This is Mahalanobis metric learning with input warping. The warps, M and p are learned. M starts at 0;
    past 256 dimensions it has rank 32.

    Parameters
    ----------
    n_ramps : int
        The linear pieces of each warp.
    power : float, optional
        p, in (0, 2]. Left out, it is learned between 0.7 and 2.
    learn : bool
        Take a given `power` only as the starting point.
    """

    def __init__(self, *, n_ramps: int = 12, power: float | None = None, learn: bool = False) -> None:
        super().__init__()
        self.n_ramps = n_ramps
        self.power = power
        self.learn = learn

    def prepare(self, data: Data) -> None:
        require_count(self, "n_ramps", 4, 256)
        start = torch.zeros((), dtype=torch.float64)  # The power, on a logistic scale.
        if self.power is not None:
            require_positive(self, "power", 2)
            start.fill_((self.power - _LOWEST_POWER) / (2 - _LOWEST_POWER)).logit_(eps=0.01)
        self.ramps_ = Ramps.fit(data, self.n_ramps)
        self.power_ = nn.Parameter(start, requires_grad=self.power is None or self.learn)
        self.log_scale_ = zeros()
        self.log_relevance_ = zeros(len(data.features))
        self.log_warp_ = zeros(len(self.ramps_.feature))
        self.slot_, self.basis_ = self.ramps_.slots, None
        width = len(self.slot_.unique())
        if width > _FULL_RANK_UP_TO:
            noise = torch.randn(_LOW_RANK, width, generator=data.generator(), dtype=torch.float64)
            self.basis_ = noise / width**0.5
        self.mix_ = zeros(width, width if self.basis_ is None else _LOW_RANK)

    def embed(self, x: Tensor) -> Tensor:
        gains = (self.log_scale_ + self.log_relevance_[self.ramps_.feature] + self.log_warp_).exp()
        weighted = self.ramps_(x) * (0.3 * (gains / len(self.log_relevance_) ** 0.5) * self.ramps_.heights)
        u = weighted.new_zeros(len(x), len(self.mix_)).scatter_add(1, self.slot_.expand(len(x), -1), weighted)
        mix = self.mix_ * (0.5 / max(1, len(self.mix_)) ** 0.5)
        return torch.addmm(u, u, mix) if self.basis_ is None else torch.addmm(u, u @ mix, self.basis_)

    def exponent(self) -> Tensor:
        if self.power is not None and not self.learn:
            return torch.tensor(self.power, dtype=torch.float64)
        return _LOWEST_POWER + (2 - _LOWEST_POWER) * self.power_.sigmoid()

    def penalty(self) -> Tensor:
        priors = ((self.log_scale_, 2.0), (self.log_relevance_, 1.5), (self.log_warp_, 0.5), (self.mix_, 0.5))
        return 0.5 * torch.stack([(values / spread).square().sum() for values, spread in priors]).sum()
