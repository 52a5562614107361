"""Ridge regression on features that are computed a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.linalg.tiles import spans
from kernwright.runtime.device import HOST, fetched, sent
from kernwright.solvers.base import Shape
from kernwright.solvers.factor import relative_size

ROWS_AT_ONCE = 1024
_PANEL = 256
_NEGLIGIBLE = 1e-13  # Of the largest eigenvalue. Smaller ones are rounding.


@dataclass(frozen=True)
class Readout:
    """The ridge solution on a prefix of the rows."""

    intercept: Tensor  # (t,)
    coef: Tensor  # (m, t)
    residual: float  # Of the normal equations.


def streaming_bytes(shape: Shape, n_features: int) -> int:
    """The square matrices and an eigensolver's workspace, a block of features, and the row weights."""
    block = min(ROWS_AT_ONCE, shape.rows) * (3 * n_features + shape.width + 2 * shape.targets)
    return 8 * (7 * n_features**2 + block + 3 * n_features * shape.width + shape.rows * (2 + shape.targets))


def whitener(kernel: Kernel, landmarks: Tensor) -> Tensor:
    """T, (m, r), with Tᵀ K T = I on the embedded `landmarks`. Directions lost to rounding are left out."""
    gram = kernel.block(landmarks, landmarks)
    if not gram.isfinite().all():
        raise InputError(
            f"The {kernel.name} kernel is not finite on these rows. Check their size, or scale them."
        )
    # Normalize, so that one row of large norm cannot dominate the eigenvalues.
    size = gram.diagonal().clamp(min=1e-300).sqrt()[:, None]
    values, vectors = torch.linalg.eigh(gram.div_(size).div_(size.T))
    kept = values > 10 * _NEGLIGIBLE * values[-1]
    return vectors[:, kept].div_(values[kept].sqrt()).div_(size).mul_(size > 1e-100)


def stream_ridge(
    features: Callable[[Tensor], Tensor],
    count: int,
    data: Data,
    alpha: float,
    sizes: tuple[int, ...],
    device: torch.device = HOST,
) -> Iterator[Readout]:
    """Minimize Σ_i w_i |y_i - mean - φ(x_i) C|² + alpha |C|² on the first `size` rows, for each rising size.

    `features` maps encoded rows to (n, count), on `device`. One pass serves all the sizes.
    """
    origin = sent(data.take(slice(sizes[0])).mean(), device)
    gram, moments = ridge_sums(features, count, data.take(slice(0)), origin)
    for start, size in zip((0, *sizes), sizes, strict=False):
        more = ridge_sums(features, count, data.take(slice(start, size)), origin)
        intercept = sent(data.take(slice(size)).mean(), device)
        yield fetched(readout(gram.add_(more[0]), moments.add_(more[1]), origin, intercept, alpha), device)


def ridge_sums(
    features: Callable[[Tensor], Tensor], count: int, data: Data, origin: Tensor
) -> tuple[Tensor, Tensor]:
    """The lower half of Φᵀ W Φ, and Φᵀ W (y - origin, 1), on `origin`'s device. Both are additive in rows."""
    gram, moments = origin.new_zeros(count, count), origin.new_zeros(count, len(origin) + 1)
    x, y, root = sent((data.x, data.y, data.weights().sqrt()[:, None]), origin.device)
    for rows in spans(len(data), ROWS_AT_ONCE):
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
    system = gram.tril().add_(gram.tril(-1).T)
    system.diagonal().add_(alpha)
    factor, failed = torch.linalg.cholesky_ex(system)
    if failed or alpha <= _NEGLIGIBLE * float(system.diagonal().max()):
        coef = torch.linalg.pinv(system, rtol=_NEGLIGIBLE, hermitian=True) @ rhs
    else:
        coef = torch.cholesky_solve(rhs, factor)
    return Readout(intercept, coef.contiguous(), relative_size(rhs - system @ coef, rhs))
