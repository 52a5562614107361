"""The kernel of a classical Gaussian process, for a target with next to no noise, such as a simulator's."""

import math

import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.radial.rbf import RBF
from kernwright.linalg.leave_one_out import Spectrum
from kernwright.linalg.neighbours import squared_distances
from kernwright.losses import loss_for

_RIDGE_ROWS, _LENGTH_ROWS = 500, 200
_SHARED_LENGTHS = (1.0, 2.0, 4.0)  # Times the rows' typical distance from their mean.
_RIDGES = torch.logspace(-10, 0, 21, dtype=torch.float64)
_MOST_LENGTHS = 32  # With more columns, they share one length.
_PRIOR_SPREAD = 1.8  # Of a column's log length about that distance.
_STEPS = 40


class Smooth(RBF, name="smooth"):
    """`RBF` with a length for each column by marginal likelihood, and its ridge by leave-one-out error.

    Other kernels learn in float32, and stop at a ridge near 1e-5. This one goes down to 1e-10.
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

    def objective(values: object) -> tuple[float, object]:
        logs, log_ridge = torch.as_tensor(values).split([d, 1])
        gram = _gram(scaled := z / logs.exp())
        lower = torch.linalg.cholesky(gram + log_ridge.exp() * torch.eye(n))
        coef = (inverse := torch.cholesky_inverse(lower)) @ y
        sizes, shrunk = (coef * y).sum(0), logs / _PRIOR_SPREAD**2
        value = n / 2 * sizes.log().sum() + targets * lower.diagonal().log().sum() + shrunk @ logs / 2
        by_gram = torch.addmm(inverse, coef / sizes, coef.T, beta=targets, alpha=-n)
        by_ridge, weighed = by_gram.trace() * log_ridge.exp() / 2, by_gram * gram
        by_length = 2 * (weighed.sum(1) @ scaled.square() - (weighed @ scaled * scaled).sum(0)) + shrunk
        return float(value), torch.cat([by_length, by_ridge]).numpy()

    start, bounds = [0.0] * d + [math.log(0.03)], [(-3, 8)] * d + [(math.log(1e-9), 2)]
    options = {"maxfun": _STEPS, "ftol": 2e-5}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return torch.from_numpy(found.x[:d]).exp()
