"""The Matérn kernels, between the Laplace and the Gaussian in smoothness."""

import math

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Tags
from kernwright.kernels.radial.base import FAR, ZERO
from kernwright.kernels.radial.rbf import RBF
from kernwright.linalg.neighbours import squared_distances


def require_smoothness(kind: str, nu: object) -> None:
    """Refuse a ν that has no closed form here."""
    if nu not in (0.5, 1.5, 2.5, math.inf):
        raise InputError(f"{kind}'s nu must be 0.5, 1.5, 2.5 or math.inf, not {nu!r}.")


def matern(squared: Tensor, nu: float, length: float = 1.0) -> Tensor:
    """The kernel's value at these squared distances."""
    if nu == math.inf:
        return (squared * (-0.5 / length**2)).clamp_(-FAR, 0).exp_()
    zero = ZERO[torch.float64]  # Below it, the square root's derivative blows up.
    r = (2 * nu / length**2 * squared.clamp(min=zero)).sqrt().clamp(max=FAR) * (squared > zero)
    polynomial = 1.0 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r + r.square() / 3
    return polynomial * torch.exp(-r)


class Matern(RBF, name="matern"):
    """k = p(r) exp(-r) with r = √(2ν) |x - x'| / ℓ; p is 1, 1 + r or 1 + r + r²/3 for ν = 0.5, 1.5 or 2.5.

    Parameters
    ----------
    length_scale : float, optional
        ℓ. Left out, it is learned.
    nu : 0.5, 1.5, 2.5 or math.inf
        The smoothness ν. The ends are `Laplace` and `RBF`.
    learn : bool
        Take a given `length_scale` only as the starting point.
    """

    tags = Tags()

    def __init__(self, length_scale: float | None = None, *, nu: float = 1.5, learn: bool = False) -> None:
        super().__init__(length_scale, learn=learn)
        self.nu = nu

    def prepare(self, data: Data) -> None:
        require_smoothness("Matern", self.nu)
        super().prepare(data)

    def lengths(self) -> Tensor:
        return self.log_length_scale_.exp()

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return matern(squared_distances(a, b), self.nu)
