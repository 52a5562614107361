"""Stationary kernels with length scales: the Gaussian, with one or many, and the rougher Matérn family."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.radial.base import FAR, ZERO, Radial
from kernwright.linalg.leave_one_out import Spectrum
from kernwright.linalg.neighbours import squared_distances
from kernwright.losses import loss_for
from kernwright.losses.calibration import least
from kernwright.runtime.device import number
from kernwright.runtime.parameters import require_count

# Of `Smooth`.
_RIDGE_ROWS, _LENGTH_ROWS = 500, 200
_SHARED_LENGTHS = (1.0, 2.0, 4.0)  # Times the rows' typical distance from their mean.
_RIDGES = torch.logspace(-10, 0, 21, dtype=torch.float64)
_MOST_LENGTHS = 32  # With more columns, they share one length.
_PRIOR_SPREAD = 1.8  # Of a column's log length about that distance.
_STEPS = 40


class RBF(Radial, name="rbf"):
    """k(x, x') = exp(-|x - x'|² / 2ℓ²), on standardized numbers and indicators of levels.

    Parameters
    ----------
    length_scale : float, optional
        ℓ. Left out, it is learned.
    learn : bool
        Take a given `length_scale` only as the starting point.
    """

    _power = 2.0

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
        return math.sqrt(self._power) * self.log_length_scale_.exp()

    def embed(self, x: Tensor) -> Tensor:
        return self.dense_(x, centred=True) / self.lengths()

    def exponent(self) -> Tensor:
        return torch.tensor(self._power)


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

    _power = 1.0


class Matern(Laplace, name="matern"):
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
        _require_smoothness("Matern", self.nu)
        super().prepare(data)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return _matern(squared_distances(a, b), self.nu)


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
        _require_smoothness("Bank", self.nu)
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
            out.addcmul_(_matern(squared, self.nu, number(length)), weight)
        return out

    def diagonal(self, z: Tensor) -> Tensor:
        return z.new_ones(len(z))

    def penalty(self) -> Tensor:
        return 0.5 * ((self.log_weights_ - self.log_weights_.mean()) / 3).square().sum()


class Smooth(RBF, name="smooth"):
    """`RBF` with a length for each column by marginal likelihood, and its ridge by leave-one-out error.

    This classical Gaussian process suits a target with next to no noise, such as a simulator's. Other kernels
    learn in float32, and stop at a ridge near 1e-5. This one goes down to 1e-10.
    """

    tags = Tags(float32=True, unbounded=True, overshoots=True)

    def __init__(self) -> None:
        super().__init__()

    @torch.no_grad()
    def fit(self, data: Data, schedule: Schedule) -> float:
        rows = loss_for(data).working(data.sample(_RIDGE_ROWS))
        z, y = self.embed(rows.x), (rows.y - rows.mean()) / rows.spread()
        some = torch.randperm(len(z), generator=rows.generator())[:_LENGTH_ROWS]
        if z.shape[1] <= _MOST_LENGTHS and y[some].any(0).all():
            options = [_likeliest_lengths(z[some], y[some])]
        else:
            options = list(z.new_tensor(_SHARED_LENGTHS))
        errors = torch.stack([Spectrum(_gram(z / lengths), y).left_out(_RIDGES) for lengths in options])
        best, ridge = divmod(int(errors.argmin()), len(_RIDGES))
        self.log_length_scale_.data = self.log_length_scale_ + options[best].log()
        return float(_RIDGES[ridge]) * float(rows.weights().mean())


def _gram(z: Tensor) -> Tensor:
    return squared_distances(z, z).clamp_(0, 60).neg_().exp_()


def _likeliest_lengths(z: Tensor, y: Tensor) -> Tensor:
    """What to divide each column by: type II maximum a posteriori, with the amplitude profiled out."""
    (n, d), targets = z.shape, y.shape[1]

    def objective(values: Tensor) -> tuple[float, Tensor]:
        logs, log_ridge = values.split([d, 1])
        gram = _gram(scaled := z / logs.exp())
        lower = torch.linalg.cholesky(gram + log_ridge.exp() * torch.eye(n))
        coef = (inverse := torch.cholesky_inverse(lower)) @ y
        sizes, shrunk = (coef * y).sum(0), logs / _PRIOR_SPREAD**2
        value = n / 2 * sizes.log().sum() + targets * lower.diagonal().log().sum() + shrunk @ logs / 2
        by_gram = torch.addmm(inverse, coef / sizes, coef.T, beta=targets, alpha=-n)
        by_ridge, weighed = by_gram.trace() * log_ridge.exp() / 2, by_gram * gram
        by_length = 2 * (weighed.sum(1) @ scaled.square() - (weighed @ scaled * scaled).sum(0)) + shrunk
        return float(value), torch.cat([by_length, by_ridge])

    start, bounds = [0.0] * d + [math.log(0.03)], [(-3, 8)] * d + [(math.log(1e-9), 2)]
    return least(objective, z.new_tensor(start), bounds, maxfun=_STEPS, ftol=2e-5, gtol=1e-5)[:d].exp()


def _require_smoothness(kind: str, nu: object) -> None:
    """Refuse a ν that has no closed form here."""
    if nu not in (0.5, 1.5, 2.5, math.inf):
        raise InputError(f"{kind}'s nu must be 0.5, 1.5, 2.5 or math.inf, not {nu!r}.")


def _matern(squared: Tensor, nu: float, length: float = 1.0) -> Tensor:
    """The Matérn kernel at these squared distances."""
    if nu == math.inf:
        return (squared * (-0.5 / length**2)).clamp_(-FAR, 0).exp_()
    zero = ZERO[torch.float64]  # Below it, the square root's derivative blows up.
    r = (2 * nu / length**2 * squared.clamp(min=zero)).sqrt().clamp(max=FAR) * (squared > zero)
    polynomial = 1.0 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r + r.square() / 3
    return polynomial * torch.exp(-r)
