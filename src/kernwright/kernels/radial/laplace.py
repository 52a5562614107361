"""The Laplace kernel, which suits rougher functions than the Gaussian."""

import torch
from torch import Tensor

from kernwright.kernels.radial.rbf import RBF


class Laplace(RBF, name="laplace"):
    """k(x, x') = exp(-|x - x'| / ℓ), with the Euclidean distance. Its parameters are those of `RBF`."""

    def lengths(self) -> Tensor:
        return self.log_length_scale_.exp()

    def exponent(self) -> Tensor:
        return torch.tensor(1.0)
