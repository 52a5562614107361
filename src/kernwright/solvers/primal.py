"""Ridge regression in the primal, on explicit features that are computed a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import FeatureExpansion, KernelExpansion
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.linear import Additive
from kernwright.kernels.radial.base import draw_waves, has_waves
from kernwright.linalg.tiles import spans
from kernwright.runtime.device import fetched, sent
from kernwright.runtime.parameters import require_count
from kernwright.solvers.base import PrefixSolver, Shape, Solver, relative_residual

_ROWS_AT_ONCE = 1024
_PANEL = 256
NEGLIGIBLE = 1e-13  # Of the largest eigenvalue. Smaller ones are rounding.
_MOST_KEPT_VALUES = 20_000_000  # Past this many embedded values, the solution is kept in primal form.


class Primal(Solver, name="primal"):
    """Solves the same system as `Cholesky` for the additive kernel, in O(n e²) time for e terms.

    It is the one solver besides boosting that supports monotone constraints.

    Parameters
    ----------
    keep_rows : bool
        Return the dual form, one term per training row, which has witnesses, where memory allows.
    """

    holds_monotone = True

    def __init__(self, *, keep_rows: bool = True) -> None:
        self.keep_rows = keep_rows

    def check(self, kernel: Kernel) -> None:
        if not isinstance(kernel, Additive):
            raise InputError(f"The primal solver needs the additive kernel, not the {kernel.name} kernel.")

    def memory(self, shape: Shape) -> int:
        kept = min(shape.rows * shape.width, _MOST_KEPT_VALUES)
        return 8 * (4 * shape.width * (shape.width + _ROWS_AT_ONCE) + 8 * shape.rows * shape.targets + kept)

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        self.check(kernel)
        kernel = cast(Additive, kernel)
        intercept, weight, width = data.mean(), data.weights()[:, None], len(kernel.gain_)
        twin, origin = sent((kernel, intercept), device_for(kernel))
        system, moments = (part.cpu() for part in ridge_sums(twin.embed_all, width, data, origin))
        rhs = moments[:, :-1]
        # A trend is collinear with its ramps.
        added = max(0.0, 1e-10 * (float(system.trace()) or 1.0) - alpha)
        system.diagonal().add_(alpha + added)
        factor = torch.linalg.cholesky(system)  # It reads only the lower half.
        if any(data.task.monotone):
            coef = _sign_constrained(factor, rhs, kernel.signs(data.task.monotone))
            kernel = kernel.keeping(coef.any(1))
        else:
            coef = torch.cholesky_solve(rhs, factor)
        identity = torch.eye(len(intercept), dtype=torch.float64)
        found = KernelExpansion(intercept, kernel, coef.T.contiguous(), identity, free=True)
        if self.keep_rows and not added and len(data) * width <= _MOST_KEPT_VALUES:
            found = KernelExpansion(intercept, kernel, data.x, (data.y - found(data.x)) * weight / alpha)
        return Solution(found, added_ridge=added)


class RandomFeatures(PrefixSolver, name="random_features"):
    """Approximates the kernel by m random Fourier features (Rahimi and Recht, 2007).

    It serves the radial kernels, of any exponent, and Yat, and streams the rows: O(n m²) time, O(m²) memory.

    Parameters
    ----------
    n_features : int
        m.
    """

    def __init__(self, n_features: int = 1024) -> None:
        self.n_features = n_features

    def check(self, kernel: Kernel) -> None:
        require_count(self, "n_features")
        if not has_waves(kernel):
            raise InputError(
                f"The random_features solver needs a radial kernel or Yat, and the {kernel.name} kernel is "
                "neither. Use solver='nystrom' for it."
            )

    def memory(self, shape: Shape) -> int:
        return streaming_bytes(shape, self.n_features)

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        typical = kernel.embed_all(data.take(slice(sizes[0])).sample(1024).x)
        waves = draw_waves(kernel, typical, self.n_features, data.generator())
        device = device_for(kernel)
        twin, features = sent((kernel, waves), device)
        count = self.n_features
        solutions = []
        for found in stream_ridge(lambda x: features(twin.embed_all(x)), count, data, alpha, sizes, device):
            expansion = FeatureExpansion(found.intercept, kernel, waves, found.coef)
            solutions.append(Solution(expansion, f"{count:,} features", found.residual, iterations=1))
        return solutions


@dataclass(frozen=True)
class Readout:
    """The ridge solution on a prefix of the rows."""

    intercept: Tensor  # (t,)
    coef: Tensor  # (m, t)
    residual: float  # Of the normal equations.


def streaming_bytes(shape: Shape, n_features: int) -> int:
    """The square matrices and an eigensolver's workspace, a block of features, and the row weights."""
    block = min(_ROWS_AT_ONCE, shape.rows) * (3 * n_features + shape.width + 2 * shape.targets)
    return 8 * (7 * n_features**2 + block + 3 * n_features * shape.width + shape.rows * (2 + shape.targets))


def stream_ridge(
    features: Callable[[Tensor], Tensor],
    count: int,
    data: Data,
    alpha: float,
    sizes: tuple[int, ...],
    device: torch.device,
    basis: Tensor | None = None,
) -> Iterator[Readout]:
    """Minimize Σ_i w_i |y_i - mean - φ(x_i) C|² + alpha |C|² on the first `size` rows, for each rising size.

    `features` maps encoded rows to (n, count), on `device`. φ is that, times any `basis`, which is applied to
    the sums and not to each row. One pass serves all the sizes.
    """
    origin = sent(data.take(slice(sizes[0])).mean(), device)
    gram, moments = ridge_sums(features, count, data.take(slice(0)), origin)
    for start, size in zip((0, *sizes), sizes, strict=False):
        more = ridge_sums(features, count, data.take(slice(start, size)), origin)
        sums = gram.add_(more[0]), moments.add_(more[1])
        if basis is not None:
            sums = basis.T @ _symmetric(gram) @ basis, basis.T @ moments
        intercept = sent(data.take(slice(size)).mean(), device)
        yield fetched(readout(*sums, origin, intercept, alpha), device)


def ridge_sums(
    features: Callable[[Tensor], Tensor], count: int, data: Data, origin: Tensor
) -> tuple[Tensor, Tensor]:
    """The lower half of Φᵀ W Φ, and Φᵀ W (y - origin, 1), on `origin`'s device. Both are additive in rows."""
    gram, moments = origin.new_zeros(count, count), origin.new_zeros(count, len(origin) + 1)
    x, y, root = sent((data.x, data.y, data.weights().sqrt()[:, None]), origin.device)
    for rows in spans(len(data), _ROWS_AT_ONCE):
        block = features(x[rows]).mul_(root[rows])
        moments.addmm_(block.T, torch.cat([(y[rows] - origin) * root[rows], root[rows]], 1))
        for panel in spans(count, _PANEL):
            gram[panel, : panel.stop].addmm_(block[:, panel].T, block[:, : panel.stop])
    return gram, moments


def readout(gram: Tensor, moments: Tensor, origin: Tensor, intercept: Tensor, alpha: float) -> Readout:
    """The ridge solution about `intercept`, from `ridge_sums` about `origin`; of least norm, if singular."""
    rhs = moments[:, :-1] - moments[:, -1:] * (intercept - origin)
    if not len(rhs):
        return Readout(intercept, rhs, 0.0)
    system = _symmetric(gram)
    system.diagonal().add_(alpha)
    factor, failed = torch.linalg.cholesky_ex(system)
    if failed or alpha <= NEGLIGIBLE * float(system.diagonal().max()):
        coef = torch.linalg.pinv(system, rtol=NEGLIGIBLE, hermitian=True) @ rhs
    else:
        coef = torch.cholesky_solve(rhs, factor)
    return Readout(intercept, coef.contiguous(), float(relative_residual(rhs - system @ coef, rhs)))


def _symmetric(lower: Tensor) -> Tensor:
    return lower.tril().add_(lower.tril(-1).T)


def _sign_constrained(factor: Tensor, rhs: Tensor, signs: Tensor) -> Tensor:
    """Sign-constrained least squares (BVLS). With two classes, the first's weights negate the second's."""
    target = torch.linalg.solve_triangular(factor, rhs, upper=False)[:, -1]
    size = float(target.norm()) or 1.0
    bounds = (np.where(signs.numpy() > 0, 0, -np.inf), np.where(signs.numpy() < 0, 0, np.inf))
    found = lsq_linear(factor.T.numpy(), target.numpy() / size, bounds, method="bvls", tol=1e-12).x
    coef = torch.from_numpy(found)[:, None] * size
    # Rounding could give a weight near 0 the wrong sign once it is converted to the dual form.
    coef[(signs != 0) & (coef[:, 0] * signs < 1e-9 * coef.abs().max())] = 0
    return coef if rhs.shape[1] == 1 else torch.cat([-coef, coef], 1)
