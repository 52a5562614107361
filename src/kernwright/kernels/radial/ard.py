"""The Gaussian kernel with a length scale per feature: automatic relevance determination."""

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.radial.rbf import RBF


class ARD(RBF, name="ard"):
    """k(x, x') = exp(-½ Σ_j (x_j - x'_j)² / ℓ_j²). A category's indicators share one ℓ.

    Parameters
    ----------
    length_scale : float or sequence of float, optional
        ℓ: one for all features, or one each. Features follow an array's columns, or a frame's columns
        sorted by name. Left out, they are learned.
    learn : bool
        Take a given `length_scale` only as the starting point.
    """

    def _starting_length(self, data: Data) -> Tensor:
        variance = self.dense_(data.sample(1000).x, centred=True).var(0, correction=0)
        variance = variance.new_zeros(len(data.features)).index_add_(0, self.dense_.feature, variance)
        self.log_start_ = (torch.where(variance > 0, variance, 1.0) * len(variance)).log() / 2
        return self.log_start_.exp()

    def lengths(self) -> Tensor:
        return super().lengths()[self.dense_.feature]

    def penalty(self) -> Tensor:
        return 0.5 * ((self.log_length_scale_ - self.log_start_) / 2).square().sum()
