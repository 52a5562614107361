"""Estimates of a kernel ridge fit's error, for every ridge at once.

With the hat matrix S, `residual` is |y - S y|² / n, and `slack` is 1 - tr S / n.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels import Data, Kernel
from kernwright.linalg.leave_one_out import Spectrum


@dataclass(frozen=True)
class Problem:
    """Kernel ridge on support rows, scored on query rows, as plain matrices.

    The targets have lost the support rows' mean, and row weights are folded in: a plain mean of squared
    errors here is the weighted mean there.
    """

    gram: Tensor  # (n, n)
    cross: Tensor  # (q, n)
    y: Tensor  # (n, t)
    y_query: Tensor  # (q, t)
    size: float  # The kernel's mean value between a row and itself.

    @classmethod
    def of(cls, kernel: Kernel, support: Data, query: Data) -> "Problem":
        z = kernel.embed_all(support.x)
        gram, cross = kernel.block(z, z), kernel.block(kernel.embed_all(query.x), z)
        if not (gram.isfinite().all() and cross.isfinite().all()):
            raise InputError(f"The {kernel.name} kernel gives values that are not finite. Check its formula.")
        root, mean, size = support.weights().sqrt(), support.mean(), float(gram.diagonal().mean())
        own, other = ((rows.weights() / rows.weights().mean()).sqrt()[:, None] for rows in (support, query))
        return cls(
            gram.mul_(root).mul_(root[:, None]),
            cross.mul_(root * support.weights().mean().sqrt()).mul_(other),
            own * (support.y - mean),
            other * (query.y - mean),
            size if size > 0 else 1.0,
        )

    @staticmethod
    def mixed(problems: "Sequence[Problem]", weights: Tensor) -> "Problem":
        """The problem of Σ_c w_c k_c / size_c, from those of the kernels k_c on the same rows."""
        first = problems[0]
        gram, cross = torch.zeros_like(first.gram), torch.zeros_like(first.cross)
        for problem, weight in zip(problems, weights.tolist(), strict=True):
            gram.add_(problem.gram, alpha=weight / problem.size)
            cross.add_(problem.cross, alpha=weight / problem.size)
        return Problem(gram, cross, first.y, first.y_query, float(weights.sum()))

    def factor(self, alpha: float) -> Tensor:
        """The Cholesky factor of K + alpha I."""
        system = self.gram.clone()
        system.diagonal().add_(alpha)
        factor, failed = torch.linalg.cholesky_ex(system)
        if failed:
            raise InputError(
                f"The Gram matrix cannot be factored with alpha={alpha:.3g}. Raise alpha, or check that the "
                "kernel is positive semi-definite."
            )
        return factor

    def query_error(self, spectrum: Spectrum, alphas: Tensor) -> Tensor:
        """The query rows' mean squared error at each ridge, (a,), given the support rows' `spectrum`."""
        guesses = torch.tensordot(self.cross, spectrum.coefficients(alphas), 1)
        return (guesses - self.y_query[:, None]).square().mean((0, 2))

    def errors(self, alpha: float) -> tuple[Tensor, Tensor]:
        """The squared error of each support row, (n,), and of each query row, (q,)."""
        coef = torch.cholesky_solve(self.y, self.factor(alpha))
        return (alpha * coef).square().mean(1), (self.y_query - self.cross @ coef).square().mean(1)


def gcv(residual: Tensor, slack: Tensor) -> Tensor:
    """Generalized cross-validation: n |y - S y|² / (n - tr S)²."""
    return residual / slack.square()


def sure(residual: Tensor, slack: Tensor, noise: float) -> Tensor:
    """Stein's unbiased risk estimate: |y - S y|² / n + 2σ² tr S / n - σ²."""
    return residual + noise * (1 - 2 * slack)


def noise_variance(residual: Tensor, slack: Tensor) -> float:
    """σ² as |y - S y|² / (n - tr S), for the smoother with the lowest GCV."""
    return float((residual / slack).ravel()[gcv(residual, slack).argmin()])


def default_alphas(size: float, count: int = 31, highest: int = 2) -> Tensor:
    """Ridges from 1e-4 to 10^highest times a kernel's `size`, evenly in log."""
    return size * torch.logspace(-4, highest, count, dtype=torch.float64)


@dataclass(frozen=True)
class AlphaPath:
    """One kernel's estimates of error along the ridge.

    Attributes
    ----------
    table : DataFrame
        Indexed by alpha: `df` (tr S), and the mean squared errors `residual`, `sure`, `gcv`, `left_out` and
        `query`. SURE is the distance to the noiseless signal: add `noise` to compare it with the others.
    noise : float
        The variance σ² that SURE used.
    """

    table: pd.DataFrame
    noise: float

    def best(self, criterion: str) -> float:
        """The alpha at which the column `criterion` is lowest."""
        if criterion not in self.table.columns[1:]:
            raise InputError(f"criterion must be one of {list(self.table.columns[1:])}, not {criterion!r}.")
        return float(self.table[criterion].idxmin())


def alpha_path(problem: Problem, alphas: Tensor | None, noise: float | None) -> AlphaPath:
    """Every estimate from one eigendecomposition. Left out, `noise` is estimated, whatever the `alphas`."""
    spectrum = Spectrum(problem.gram, problem.y)
    usual = default_alphas(float(problem.gram.diagonal().mean()) or 1.0)
    alphas = usual if alphas is None else alphas
    if noise is None:
        noise = noise_variance(spectrum.residual(usual), spectrum.slack(usual))
    residual, slack = spectrum.residual(alphas), spectrum.slack(alphas)
    columns = {
        "df": len(problem.y) * (1 - slack),
        "residual": residual,
        "sure": sure(residual, slack, noise),
        "gcv": gcv(residual, slack),
        "left_out": spectrum.left_out(alphas),
        "query": problem.query_error(spectrum, alphas),
    }
    index = pd.Index(alphas.numpy(), name="alpha")
    return AlphaPath(pd.DataFrame({name: values.numpy() for name, values in columns.items()}, index), noise)


def in_sample_leak(*names: object) -> str:
    """Why an in-sample estimate over-credits the kernels of these names."""
    subject = f"{names[0]} kernel was" if len(names) == 1 else f"kernels {', '.join(map(str, names))} were"
    return (
        f"The {subject} built from the very labels being scored. SURE, GCV and leave-one-out take "
        "a kernel as fixed, so they cannot see what building it spent on the noise, and come out too low."
    )
