"""Choosing the weights and the ridge of K = Σ w_c K_c: on a grid for a few kernels, by descent for many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.fit.risk import Problem, gcv, noise_variance, sure
from kernwright.linalg.leave_one_out import Spectrum
from kernwright.runtime.threads import checkpoint

GRID_UP_TO = 3  # Kernels. Three make 28 mixtures, each an eigendecomposition; four would make 84.
_STEPS = 6
_NEGLIGIBLE = 0.005
_TINY = 1e-300


@dataclass(frozen=True)
class Choice:
    """Weights on the simplex, for kernels scaled to a mean diagonal of 1, and a ridge."""

    weights: tuple[float, ...]
    alpha: float
    noise: float | None = None  # The variance that SURE used.


class Grid:
    """Every mixture whose weights are sixths, at every ridge. `problems` holds one for each kernel."""

    def __init__(self, problems: Sequence[Problem], alphas: Tensor) -> None:
        picks = torch.tensor(list(combinations_with_replacement(range(len(problems)), _STEPS)))
        self.mixtures = torch.eye(len(problems), dtype=torch.float64)[picks].mean(1).unique(dim=0)
        self.alphas, found = alphas, []
        for weights in self.mixtures:
            checkpoint()
            mixed = Problem.mixed(problems, weights)
            spectrum = Spectrum(mixed.gram, mixed.y)
            errors = mixed.query_errors(spectrum, alphas).sum(0)
            found.append(torch.stack([spectrum.residual(alphas), spectrum.slack(alphas), errors]))
        self.residual, self.slack, self.errors = torch.stack(found, 1)  # (mixtures, a) each

    def by_query(self) -> Choice:
        """The least error on the query rows."""
        return self._lowest(self.errors)

    def by_sure(self, noise: float | None = None) -> Choice:
        """The least SURE on the support rows. Left out, `noise` comes from the mixture with the least GCV."""
        noise = noise_variance(self.residual, self.slack) if noise is None else noise
        return self._lowest(sure(self.residual, self.slack, noise), noise)

    def _lowest(self, criterion: Tensor, noise: float | None = None) -> Choice:
        mixture, ridge = divmod(int(criterion.argmin()), len(self.alphas))
        return Choice(tuple(self.mixtures[mixture].tolist()), float(self.alphas[ridge]), noise)


class Continuous:
    """The same choices by L-BFGS, with the ridge anywhere between the ends of `alphas`.

    Only v = w / alpha matters, so the system is Σ v_c K_c + I, and a step costs one Cholesky factor.
    """

    def __init__(self, problems: Sequence[Problem], alphas: Tensor) -> None:
        self.problems, self.log_range = problems, (math.log(alphas.min()), math.log(alphas.max()))

    def by_query(self) -> Choice:
        """The least error on the query rows."""
        return self._lowest(partial(_query_error, self.problems))

    def by_sure(self, noise: float | None = None) -> Choice:
        """The least SURE on the support rows. Left out, `noise` comes from the mixture with the least GCV."""

        def in_sample(v: Tensor) -> tuple[Tensor, Tensor]:
            residual, slack = _in_sample(self.problems, v)
            return residual, slack

        start = None
        if noise is None:
            start = self._lowest(lambda v: gcv(*in_sample(v)))
            noise = noise_variance(*in_sample(torch.tensor(start.weights, dtype=torch.float64) / start.alpha))
        variance = noise
        found = self._lowest(lambda v: sure(*in_sample(v), variance) + variance, start)
        return Choice(found.weights, found.alpha, noise)

    def _lowest(self, criterion: Callable[[Tensor], Tensor], start: Choice | None = None) -> Choice:
        """Minimize a positive `criterion` of v. Its logarithm makes the tolerance free of units."""
        count, (low, high) = len(self.problems), self.log_range

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            checkpoint()
            with torch.enable_grad():
                p = torch.tensor(point, requires_grad=True)
                value = (criterion(p[1:].softmax(0) / p[0].exp()) + _TINY).log()
                return float(value.detach()), torch.autograd.grad(value, p)[0].numpy()

        first = np.r_[low + 0.6 * (high - low), np.zeros(count)]
        if start is not None:
            first = (
                np.log(np.r_[start.alpha, np.add(start.weights, _NEGLIGIBLE / 10)]) + np.r_[0, [3] * count]
            )
        # Wider bounds let one step land in a corner of the simplex, where the softmax has no gradient.
        bounds = [(low, high), *[(-3.0, 3.0)] * count]
        options = {"maxfun": 40, "ftol": 1e-6, "gtol": 1e-4}
        point = minimize(objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        weights = torch.from_numpy(point[1:]).softmax(0)
        weights[weights < _NEGLIGIBLE * weights.max()] = 0
        return Choice(tuple((weights / weights.sum()).tolist()), math.exp(point[0]))


def search(problems: Sequence[Problem], alphas: Tensor) -> Grid | Continuous:
    """The search that suits the number of kernels."""
    return (Grid if len(problems) <= GRID_UP_TO else Continuous)(problems, alphas)


def _with_gradient(value: Tensor, gradient: Tensor, v: Tensor) -> Tensor:
    """`value`, with a hand-derived gradient in v. Autograd through the factor would cost several more."""
    return value + gradient @ (v - v.detach())


def _query_error(problems: Sequence[Problem], v: Tensor) -> Tensor:
    """The summed squared error |r|² of the query rows, with r = C a - y' and a = (K + I)⁻¹ y."""
    mixed = Problem.mixed(problems, v.detach())
    factor = mixed.factor(1.0)
    coef = torch.cholesky_solve(mixed.y, factor)
    miss = mixed.cross @ coef - mixed.y_query
    back = torch.cholesky_solve(mixed.cross.T @ miss, factor)
    gradient = [
        2 * ((miss * (p.cross @ coef)).sum() - (back * (p.gram @ coef)).sum()) / p.size for p in problems
    ]
    return _with_gradient(miss.square().sum(), torch.stack(gradient), v)


def _in_sample(problems: Sequence[Problem], v: Tensor) -> Tensor:
    """The mean squared residual and the slack, (2,). With a ridge of 1, I - S is the inverse P itself."""
    mixed = Problem.mixed(problems, v.detach())
    inverse = torch.cholesky_inverse(mixed.factor(1.0))
    miss = inverse @ mixed.y
    back, square = inverse @ miss, inverse @ inverse
    residual_gradient = torch.stack([-2 * (back * (p.gram @ miss)).mean() / p.size for p in problems])
    slack_gradient = torch.stack([-square.ravel().dot(p.gram.ravel()) / len(miss) / p.size for p in problems])
    residual, slack = miss.square().mean(), inverse.diagonal().mean()
    return torch.stack(
        [_with_gradient(residual, residual_gradient, v), _with_gradient(slack, slack_gradient, v)]
    )
