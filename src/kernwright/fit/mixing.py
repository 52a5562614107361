"""Choosing the weights and the ridge of K = Σ w_c K_c: on a grid for a few kernels, by descent for many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.fit.risk import Problem, gcv, noise_variance, sure
from kernwright.linalg.leave_one_out import Spectrum
from kernwright.runtime.threads import checkpoint

_GRID_UP_TO = 3  # Kernels. Three make 28 mixtures, each an eigendecomposition; four would make 84.
_STEPS = 6
_NEGLIGIBLE = 0.005
_LOGIT = 3.0


@dataclass(frozen=True)
class Choice:
    """Weights on the simplex, for kernels scaled to a mean diagonal of 1, and a ridge."""

    weights: Tensor
    alpha: float
    noise: float | None = None  # The variance that SURE used.


def choose(problems: Sequence[Problem], alphas: Tensor, criterion: str, noise: float | None = None) -> Choice:
    """The mixture with the least "query" error, or the least "sure" on the support rows.

    `problems` holds one for each kernel. Left out, SURE's `noise` comes from the mixture with the least GCV.
    """
    search = on_grid if len(problems) <= _GRID_UP_TO else by_descent
    return search(problems, alphas, criterion, noise)


def on_grid(problems: Sequence[Problem], alphas: Tensor, criterion: str, noise: float | None) -> Choice:
    """`choose` among the mixtures whose weights are sixths, at each of the `alphas`."""
    picks = torch.tensor(list(combinations_with_replacement(range(len(problems)), _STEPS)))
    mixtures = torch.eye(len(problems), dtype=torch.float64)[picks].mean(1).unique(dim=0)
    found = []
    for weights in mixtures:
        checkpoint()
        mixed = Problem.mixed(problems, weights)
        spectrum = Spectrum(mixed.gram, mixed.y)
        errors = mixed.query_errors(spectrum, alphas).sum(0)
        found.append(torch.stack([spectrum.residual(alphas), spectrum.slack(alphas), errors]))
    residual, slack, errors = torch.stack(found, 1)  # (mixtures, a) each
    if criterion == "sure":
        noise = noise_variance(residual, slack) if noise is None else noise
        errors = sure(residual, slack, noise)
    mixture, ridge = divmod(int(errors.argmin()), len(alphas))
    return Choice(mixtures[mixture], float(alphas[ridge]), noise if criterion == "sure" else None)


def by_descent(problems: Sequence[Problem], alphas: Tensor, criterion: str, noise: float | None) -> Choice:
    """`choose` by L-BFGS, with the ridge anywhere between the ends of `alphas`.

    Only v = w / alpha matters, so the system is Σ v_c K_c + I, and a step costs one Cholesky factor.
    """
    low, high = math.log(alphas.min()), math.log(alphas.max())
    # A point is the log ridge, then the weights' logits. Wider bounds on those let one step land in a corner
    # of the simplex, where the softmax has no gradient.
    bounds = [(low, high), *[(-_LOGIT, _LOGIT)] * len(problems)]
    start = np.r_[low + 0.6 * (high - low), np.zeros(len(problems))]
    if criterion == "query":
        return _lowest(partial(_query_error, problems), start, bounds)
    if noise is None:
        best = _lowest(lambda v: gcv(*_in_sample(problems, v)), start, bounds)
        noise = noise_variance(*_in_sample(problems, best.weights / best.alpha))
        start = np.r_[math.log(best.alpha), (best.weights + _NEGLIGIBLE / 10).log().numpy() + _LOGIT]
    found = _lowest(lambda v: sure(*_in_sample(problems, v), noise) + noise, start, bounds)
    return replace(found, noise=noise)


def _lowest(criterion: Callable[[Tensor], Tensor], start: np.ndarray, bounds: list[Any]) -> Choice:
    """Minimize a positive `criterion` of v. Its logarithm makes the tolerance free of units."""

    @torch.enable_grad()
    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        p = torch.tensor(point, requires_grad=True)
        value = (criterion(p[1:].softmax(0) / p[0].exp()) + 1e-300).log()
        return float(value.detach()), torch.autograd.grad(value, p)[0].numpy()

    options = {"maxfun": 40, "ftol": 1e-6, "gtol": 1e-4}
    point = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    weights = torch.from_numpy(point[1:]).softmax(0)
    weights[weights < _NEGLIGIBLE * weights.max()] = 0
    return Choice(weights / weights.sum(), math.exp(point[0]))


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


def _in_sample(problems: Sequence[Problem], v: Tensor) -> tuple[Tensor, Tensor]:
    """The mean squared residual and the slack. With a ridge of 1, I - S is the inverse P itself."""
    mixed = Problem.mixed(problems, v.detach())
    inverse = torch.cholesky_inverse(mixed.factor(1.0))
    miss = inverse @ mixed.y
    back, square = inverse @ miss, inverse @ inverse
    residual_gradient = torch.stack([-2 * (back * (p.gram @ miss)).mean() / p.size for p in problems])
    slack_gradient = torch.stack([-square.ravel().dot(p.gram.ravel()) / len(miss) / p.size for p in problems])
    residual, slack = miss.square().mean(), inverse.diagonal().mean()
    return _with_gradient(residual, residual_gradient, v), _with_gradient(slack, slack_gradient, v)
