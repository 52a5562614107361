"""Stationary kernels with length scales: the Gaussian, with one or many, and the rougher Matérn family."""

import math

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Tags
from kernwright.kernels.radial.base import FAR, ZERO, Radial
from kernwright.linalg.neighbours import squared_distances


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


class Laplace(RBF, name="laplace"):
    """k(x, x') = exp(-|x - x'| / ℓ), with the Euclidean distance. Its parameters are those of `RBF`."""

    def lengths(self) -> Tensor:
        return self.log_length_scale_.exp()

    def exponent(self) -> Tensor:
        return torch.tensor(1.0)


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
