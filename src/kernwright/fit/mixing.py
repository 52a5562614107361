"""Choosing the weights and the ridge of K = Σ w_c K_c: on a grid for a few kernels, by descent for many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.fit.risk import Problem, Spectrum, gcv, noise_variance, sure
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
    """Every mixture whose weights are sixths, at every ridge. `folds` holds a problem per fold and kernel."""

    def __init__(self, folds: Sequence[Sequence[Problem]], alphas: Tensor) -> None:
        count = len(folds[0])
        picks = torch.tensor(list(combinations_with_replacement(range(count), _STEPS)))
        self.mixtures = torch.eye(count, dtype=torch.float64)[picks].mean(1).unique(dim=0)
        self.alphas = alphas
        residuals, slacks, errors = [], [], []
        for weights in self.mixtures:
            checkpoint()
            spectra = [Spectrum(Problem.mixed(fold, weights)) for fold in folds]
            residuals.append(torch.stack([spectrum.residual(alphas) for spectrum in spectra]).mean(0))
            slacks.append(torch.stack([spectrum.slack(alphas) for spectrum in spectra]).mean(0))
            errors.append(torch.cat([spectrum.query_errors(alphas) for spectrum in spectra]))
        self.residual, self.slack = torch.stack(residuals), torch.stack(slacks)  # (mixtures, a)
        self.errors = torch.stack(errors, 1)  # (q, mixtures, a)

    def by_query(self, rows: Tensor | None = None) -> Choice:
        """The least error on the query rows, or on those in the mask `rows`."""
        return self._lowest((self.errors if rows is None else self.errors[rows]).sum(0))

    def by_sure(self, noise: float | None = None) -> Choice:
        """The least SURE on the support rows. Left out, `noise` comes from the mixture with the least GCV."""
        noise = noise_variance(self.residual, self.slack) if noise is None else noise
        return self._lowest(sure(self.residual, self.slack, noise), noise)

    def _lowest(self, criterion: Tensor, noise: float | None = None) -> Choice:
        mixture, ridge = divmod(int(criterion.argmin()), len(self.alphas))
        return Choice(tuple(self.mixtures[mixture].tolist()), float(self.alphas[ridge]), noise)


class Continuous:
    """The same choices by L-BFGS, with the ridge anywhere between the ends of `alphas`.

    Only v = w / alpha matters, so the system is Σ v_c K_c + I, and a step costs one Cholesky factor a fold.
    """

    def __init__(self, folds: Sequence[Sequence[Problem]], alphas: Tensor) -> None:
        self.folds, self.log_range = folds, (math.log(alphas.min()), math.log(alphas.max()))

    def by_query(self, rows: Tensor | None = None) -> Choice:
        """The least error on the query rows, or on those in the mask `rows`."""
        sizes = [len(fold[0].y_query) for fold in self.folds]
        masks = (torch.ones(sum(sizes), dtype=torch.bool) if rows is None else rows).split(sizes)

        def error(v: Tensor) -> Tensor:
            terms = (_query_error(fold, v, mask) for fold, mask in zip(self.folds, masks, strict=True))
            return torch.stack(list(terms)).sum()

        return self._lowest(error)

    def by_sure(self, noise: float | None = None) -> Choice:
        """The least SURE on the support rows. Left out, `noise` comes from the mixture with the least GCV."""

        def in_sample(v: Tensor) -> tuple[Tensor, Tensor]:
            residual, slack = torch.stack([_in_sample(fold, v) for fold in self.folds]).mean(0)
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
        count, (low, high) = len(self.folds[0]), self.log_range

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            checkpoint()
            with torch.enable_grad():
                p = torch.tensor(point, requires_grad=True)
                value = (criterion(p[1:].softmax(0) / p[0].exp()) + _TINY).log()
                return float(value.detach()), torch.autograd.grad(value, p)[0].numpy()

        first = np.r_[low + 0.6 * (high - low), np.zeros(count)]
        if start is not None:
            first = np.log(np.r_[start.alpha, np.add(start.weights, _NEGLIGIBLE / 10)])
        bounds = [(low, high), *[(-8.0, 8.0)] * count]
        options = {"maxfun": 40, "ftol": 1e-6, "gtol": 1e-4}
        point = minimize(objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        weights = torch.from_numpy(point[1:]).softmax(0)
        weights[weights < _NEGLIGIBLE * weights.max()] = 0
        return Choice(tuple((weights / weights.sum()).tolist()), math.exp(point[0]))


def search(folds: Sequence[Sequence[Problem]], alphas: Tensor) -> Grid | Continuous:
    """The search that suits the number of kernels."""
    return (Grid if len(folds[0]) <= GRID_UP_TO else Continuous)(folds, alphas)


def _with_slope(value: Tensor, slope: Tensor, v: Tensor) -> Tensor:
    """`value`, with a hand-derived gradient in v. Autograd through the factor would cost several more."""
    return value + slope @ (v - v.detach())


def _query_error(fold: Sequence[Problem], v: Tensor, rows: Tensor) -> Tensor:
    """The summed squared error |r|² of the chosen query rows, with r = C a - y' and a = (K + I)⁻¹ y."""
    mixed = Problem.mixed(fold, v.detach())
    factor = mixed.factor(1.0)
    coef = torch.cholesky_solve(mixed.y, factor)
    miss = (mixed.cross @ coef - mixed.y_query) * rows[:, None]
    back = torch.cholesky_solve(mixed.cross.T @ miss, factor)
    slope = [2 * ((miss * (p.cross @ coef)).sum() - (back * (p.gram @ coef)).sum()) / p.size for p in fold]
    return _with_slope(miss.square().sum(), torch.stack(slope), v)


def _in_sample(fold: Sequence[Problem], v: Tensor) -> Tensor:
    """The mean squared residual and the slack, (2,). With a ridge of 1, I - S is the inverse P itself."""
    mixed = Problem.mixed(fold, v.detach())
    inverse = torch.cholesky_inverse(mixed.factor(1.0))
    miss = inverse @ mixed.y
    back, square = inverse @ miss, inverse @ inverse
    residual_slope = torch.stack([-2 * (back * (p.gram @ miss)).mean() / p.size for p in fold])
    slack_slope = torch.stack([-square.ravel().dot(p.gram.ravel()) / len(miss) / p.size for p in fold])
    residual, slack = miss.square().mean(), inverse.diagonal().mean()
    return torch.stack([_with_slope(residual, residual_slope, v), _with_slope(slack, slack_slope, v)])
