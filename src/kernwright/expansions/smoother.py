"""Rows of the hat (smoother) matrix: the derivative of a prediction in each training label.

K is a Gram matrix, k a new row's kernel values, and R = diag(ridge).
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions.base import Votes
from kernwright.kernels.base import Kernel
from kernwright.kernels.gram import Factor, Gram, LinearGram, normalized
from kernwright.runtime.threads import run_tasks

EXACT_UP_TO = 5_000  # Rows. With more, solving against the full Cholesky factor is too slow for a prediction.
_LOCAL_ROWS = 384
_LANDMARK_VALUES = 1 << 23

#: Fills in `Votes.shares` and `.similarities`, given embedded rows and their block against the centers.
Smoother = Callable[[Votes, Tensor, Tensor], None]


def on_every_row(kernel: Kernel, centers: Tensor, ridge: Tensor) -> Smoother:
    """For a solve with an embedded center on each row. A large one is approximated by local solves."""
    diagonal, whole = kernel.diagonal(centers).detach(), None
    if linear := isinstance(Gram.of(kernel, centers), LinearGram) and not getattr(kernel, "bias", 0):
        whole = _primal(centers, ridge, torch.eye(centers.shape[1]))
    elif len(centers) <= EXACT_UP_TO:
        # A task's thread flushes denormals, which slow a factorization severalfold.
        [whole] = run_tasks([partial(exact, kernel, centers, ridge)])

    def fill(votes: Votes, z: Tensor, block: Tensor) -> None:
        votes.similarities[:] = normalized(kernel, block, z, diagonal)
        if whole is not None:
            votes.shares[:] = whole(z if linear else block)
            return
        for row, near in enumerate(most_similar(votes.similarities)):
            votes.shares[row, near] = exact(kernel, centers[near], ridge[near])(block[None, row, near])

    return fill


def on_landmarks(kernel: Kernel, landmarks: Tensor, data: Data, ridge: Tensor) -> Smoother:
    """For Nyström's method. On a large table a sample of the rows stands for all of them."""
    rows = torch.randperm(len(data), generator=data.generator())[: _LANDMARK_VALUES // len(landmarks)]
    sample, ridge = kernel.embed_all(data.x[rows]), ridge[rows].clamp(min=1e-12) * (len(rows) / len(data))
    shares_of = _primal(kernel.block(sample, landmarks), ridge, kernel.block(landmarks, landmarks))
    diagonal = kernel.diagonal(sample)

    def fill(votes: Votes, z: Tensor, block: Tensor) -> None:
        votes.similarities[:, rows] = normalized(kernel, kernel.block(sample, z).T, z, diagonal)
        votes.shares[:, rows] = shares_of(block)

    return fill


def most_similar(similarities: Tensor) -> Tensor:
    """The positions of the neighbours whose exact solve approximates a hat row."""
    return similarities.topk(min(_LOCAL_ROWS, similarities.shape[-1])).indices


def exact(kernel: Kernel, z: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
    """For an exact solve on rows `z`: the map k -> k (K + R)⁻¹, in float32 where the ridge allows it."""
    size = float(kernel.diagonal(z[:256]).detach().abs().mean()) or 1.0
    single = len(z) > 1000 and float(ridge.min()) > 1e-4 * size
    attempts = [(torch.float32, 0.0)] * single + [(torch.float64, added) for added in (0, 1e-8, 1e-4)]
    for dtype, added in attempts:
        if factor := Factor.build(kernel, z, ridge + added * size, dtype):
            return lambda values: factor.solve(values.T).T
    raise InputError(
        f"The {kernel.name} kernel is not positive semi-definite, so its witnesses cannot be ranked."
    )


def _primal(features: Tensor, ridge: Tensor, penalty: Tensor) -> Callable[[Tensor], Tensor]:
    """For ridge regression on features Φ, penalized by G: the map φ -> φ (Φᵀ R⁻¹ Φ + G)⁻¹ Φᵀ R⁻¹."""
    system = features.T @ (features / ridge[:, None]) + penalty
    system.diagonal().mul_(1 + 1e-12).add_(1e-300)
    factors = torch.linalg.lu_factor(system)
    return lambda new: torch.linalg.lu_solve(*factors, new, left=False) @ features.T / ridge
