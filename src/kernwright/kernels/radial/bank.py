"""One kernel at many bandwidths."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.radial.rbf import matern, require_smoothness
from kernwright.linalg.neighbours import squared_distances
from kernwright.runtime.device import number
from kernwright.runtime.parameters import require_count


class Bank(Kernel, name="bank"):
    """k = Σ_h w_h exp(-|x - x'|² / 2ℓ_h²), with w on the simplex and the bandwidths ℓ_h fixed.

    Aggregating H bandwidths by a convex mixture adds error of order only log H, so many are nearly free.

    Parameters
    ----------
    n_banks : int
        H, at most 256.
    length_scales : sequence of float, optional
        Each ℓ_h. Left out, they lie evenly in log between 1/8 and 4 times the rows' distance from the mean.
    weights : float or sequence of float, optional
        They are divided by their sum, so one number makes them equal. Left out, they are learned.
    nu : 0.5, 1.5, 2.5 or math.inf
        Mix `Matern` kernels of this smoothness.
    learn : bool
        Take given `weights` only as the starting point.
    """

    def __init__(
        self,
        n_banks: int = 8,
        *,
        length_scales: Sequence[float] | None = None,
        weights: float | Sequence[float] | None = None,
        nu: float = math.inf,
        learn: bool = False,
    ) -> None:
        super().__init__()
        self.n_banks = n_banks
        self.length_scales = length_scales
        self.weights = weights
        self.nu = nu
        self.learn = learn

    @property
    def tags(self) -> Tags:  # type: ignore[override]
        return Tags(float32=self.nu == math.inf)  # A square root would magnify the rounding of distances.

    def prepare(self, data: Data) -> None:
        require_count(self, "n_banks", 1, 256)
        require_smoothness("Bank", self.nu)
        super().prepare(data)
        reach = float(self.embed(data.sample(1000).x).var(0, correction=0).sum().sqrt()) or 1.0
        count = self.n_banks if self.length_scales is None else np.size(self.length_scales)
        ladder = 2 ** (5 * (torch.arange(max(1, count), dtype=torch.float64) + 0.5) / max(1, count) - 3)
        self.log_length_scales_ = self.positive("length_scales", reach * ladder).detach()
        self.log_weights_ = self.positive("weights", torch.ones(len(ladder)))

    def embed(self, x: Tensor) -> Tensor:
        return self.dense_(x, centred=True)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        squared = squared_distances(a, b)
        out, weights = torch.zeros_like(squared), self.log_weights_.softmax(0).to(a.dtype)
        for weight, length in zip(weights, self.log_length_scales_.exp(), strict=True):
            out.addcmul_(matern(squared, self.nu, number(length)), weight)
        return out

    def diagonal(self, z: Tensor) -> Tensor:
        return z.new_ones(len(z))

    def penalty(self) -> Tensor:
        return 0.5 * ((self.log_weights_ - self.log_weights_.mean()) / 3).square().sum()
