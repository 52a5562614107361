"""The Gaussian kernel, with one length scale."""

import math

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.radial.base import Radial


class RBF(Radial, name="rbf"):
    """k(x, x') = exp(-|x - x'|² / 2ℓ²), on standardized numbers and indicators of levels.

    Parameters
    ----------
    length_scale : float, optional
        ℓ. Left out, it is learned.
    learn : bool
        Take a given `length_scale` only as the starting point.
    """

    def __init__(self, length_scale: float | None = None, *, learn: bool = False) -> None:
        super().__init__()
        self.length_scale = length_scale
        self.learn = learn

    def prepare(self, data: Data) -> None:
        super().prepare(data)
        self.log_length_scale_ = self.positive("length_scale", self._starting_length(data))

    def _starting_length(self, data: Data) -> Tensor:
        """The rows' typical distance from their mean."""
        variance = self.dense_(data.sample(1000).x, centred=True).var(0, correction=0).sum()
        return torch.where(variance > 0, variance.sqrt(), 1.0)

    def lengths(self) -> Tensor:
        """What the plain encoding is divided by."""
        return math.sqrt(2) * self.log_length_scale_.exp()

    def embed(self, x: Tensor) -> Tensor:
        return self.dense_(x, centred=True) / self.lengths()

    def exponent(self) -> Tensor:
        return torch.tensor(2.0)
