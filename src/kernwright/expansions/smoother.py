"""Rows of the hat (smoother) matrix: the derivative of a prediction in each training label."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.factor import Factor

EXACT_UP_TO = 5_000  # Rows. With more, solving against the full Cholesky factor is too slow for a prediction.
LOCAL_ROWS = 384
_LANDMARK_CELLS = 1 << 23


def factor_of(kernel: Kernel, z: Tensor, ridge: Tensor) -> Factor:
    """The factor of K + diag(ridge): in float32 where the ridge keeps it well conditioned."""
    with torch.no_grad():
        size = float(kernel.diagonal(z[:256]).abs().mean()) or 1.0
    single = len(z) > 1000 and float(ridge.min()) > 1e-4 * size
    attempts = [(torch.float32, 0.0)] * single + [(torch.float64, added) for added in (0, 1e-8, 1e-4)]
    for dtype, added in attempts:
        if factor := Factor.build(kernel, z, ridge + added * size, dtype):
            return factor
    raise InputError(
        f"The {kernel.name} kernel is not positive semi-definite, so its witnesses cannot be ranked."
    )


def exact_smoother(kernel: Kernel, z: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
    """For an exact solve on rows `z`: the map from kernel values k (n, rows) to hat rows k (K + R)⁻¹."""
    factor = factor_of(kernel, z, ridge)
    steps = [
        (columns, torch.linalg.inv(panel[: panel.shape[1]].double()).numpy(), panel[panel.shape[1] :].numpy())
        for columns, panel in factor.panels
    ]

    def shares(values: Tensor) -> Tensor:
        if len(values) > 1:
            return factor.solve(values.T).T
        # One row needs only products with a vector, at which NumPy is faster. Unlike @, einsum wakes
        # no BLAS threads, which would fight PyTorch's for the cores.
        size = float(values.abs().max()) or 1.0
        v = (values[0] / size).to(factor.panels[0][1].dtype).numpy()
        for columns, inverse, below in steps:
            v[columns] = np.einsum("ij,j", inverse, v[columns])
            v[columns.stop :] -= np.einsum("ij,j", below, v[columns])
        for columns, inverse, below in reversed(steps):
            v[columns] = np.einsum("i,ij", v[columns] - np.einsum("i,ij", v[columns.stop :], below), inverse)
        return torch.from_numpy(v).double()[None] * size

    return shares


def linear_smoother(z: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
    """For the kernel z·z': the map from new embedded rows to their hat rows, z (Zᵀ R⁻¹ Z + I)⁻¹ Zᵀ R⁻¹."""
    inverse = torch.linalg.inv(z.T @ (z / ridge[:, None]) + torch.eye(z.shape[1]))
    return lambda new: new @ inverse @ z.T / ridge


def local_row(kernel: Kernel, z: Tensor, ridge: Tensor, values: Tensor) -> Tensor:
    """One hat row, approximated by a solve on the neighbours `z` alone, given its kernel `values` at them."""
    return factor_of(kernel, z, ridge).solve(values[:, None])[:, 0]


def landmark_smoother(
    kernel: Kernel, landmarks: Tensor, data: Data, ridge: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """For Nyström: the training rows used, and the map from kernel values (n, landmarks) to hat rows.

    The row is R⁻¹ K (Kᵀ R⁻¹ K + G)⁻¹ k, with K the rows against the landmarks, G the landmarks' Gram matrix
    and R the ridge. On a large table a sample of rows stands for all of them.
    """
    rows = torch.randperm(len(data), generator=data.generator())[: _LANDMARK_CELLS // len(landmarks)]
    block = kernel.block(kernel.embed_all(data.x[rows]), landmarks)
    weighted = block / (ridge[rows, None].clamp(min=1e-12) * (len(rows) / len(data)))
    system = block.T @ weighted + kernel.block(landmarks, landmarks)
    system.diagonal().mul_(1 + 1e-12).add_(1e-300)
    mapping = torch.linalg.solve(system, weighted.T)
    return rows, lambda values: values @ mapping
