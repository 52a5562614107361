"""The learned metric: a monotone warp of each number, then a mixing of the features."""

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.radial.warped import Warped, zeros

_FULL_RANK_UP_TO = 256
_LOW_RANK = 32


class Metric(Warped, name="metric"):
    """k(x, x') = exp(-|z - z'|^p) with z = (I + M) u(x), where u warps each number and flags each level.

    The warps, M and p are learned. M starts at 0; past 256 dimensions it has rank 32.

    Parameters
    ----------
    n_ramps : int
        The linear pieces of each warp.
    power : float, optional
        p, in (0, 2]. Left out, it is learned between 0.7 and 2.
    learn : bool
        Take a given `power` only as the starting point.
    """

    _power_start = 0.0

    def prepare(self, data: Data) -> None:
        super().prepare(data)
        warped, slots = self.ramps_.ramp_of.unique(return_inverse=True)
        width = len(warped) + len(self.ramps_.indicators.feature)
        self.slot_ = torch.cat([slots, torch.arange(len(warped), width)])
        self.basis_ = None
        if width > _FULL_RANK_UP_TO:
            noise = torch.randn(_LOW_RANK, width, generator=data.generator(), dtype=torch.float64)
            self.basis_ = noise / width**0.5
        self.mix_ = zeros(width, width if self.basis_ is None else _LOW_RANK)

    def ramp_weights(self) -> Tensor:
        """What each ramp and indicator adds to u."""
        return 0.3 * self.gains() * self.ramps_.heights

    def mixed(self, u: Tensor) -> Tensor:
        """(I + M) u for each row u."""
        mix = self.mix_ * (0.5 / max(1, len(self.mix_)) ** 0.5)
        return torch.addmm(u, u, mix) if self.basis_ is None else torch.addmm(u, u @ mix, self.basis_)

    def embed(self, x: Tensor) -> Tensor:
        weighted = self.ramps_(x) * self.ramp_weights()
        u = weighted.new_zeros(len(x), len(self.mix_))
        return self.mixed(u.scatter_add(1, self.slot_.expand(len(x), -1), weighted))

    def penalty(self) -> Tensor:
        return super().penalty() + 0.5 * (self.mix_ / 0.5).square().sum()
