"""Batched Cholesky solves of many cells, since one cell is too little work for a GPU."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular
from torch.nn.utils.rnn import pad_sequence

from kernwright.kernels.base import Kernel
from kernwright.linalg.tiles import TILE
from kernwright.runtime.device import fetched, tile
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.factor import Exact, relative_sizes, solve_exactly

_TILES_IN_STACK = 2


@torch.no_grad()
def solve_stacked(
    kernel: Kernel, x: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor, cells: list[Tensor], tol: float
) -> list[Exact]:
    """Solve (K + diag(ridge)) coef = rhs on each cell's rows, on the operands' device.

    `cells` and the results are on the host. A cell whose float32 solve misses `tol` goes to `solve_exactly`.
    """
    found: dict[int, Exact] = {}
    for stack in _stacks([len(rows) for rows in cells], _TILES_IN_STACK * tile(x, TILE)):
        checkpoint()
        sizes = [len(cells[k]) for k in stack]
        places = pad_sequence([cells[k] for k in stack], batch_first=True, padding_value=-1).to(x.device)
        z = kernel.embed_all(x[places.ravel()]).unflatten(0, places.shape)
        # Padding with an identity block and zero targets leaves each cell's solution unchanged.
        system, real = x.new_zeros(len(stack), sizes[0], sizes[0]), places >= 0
        for square, rows, size in zip(system, z, sizes, strict=True):
            square[:size, :size] = kernel.block(rows[:size], rows[:size])
        system.diagonal(0, 1, 2).add_(torch.where(real, ridge[places], 1.0))
        coef, residuals = _solve(system, rhs[places] * real[..., None], within[places])
        del system
        for at, (k, size, own, residual) in enumerate(zip(stack, sizes, coef, residuals, strict=True)):
            if residual <= tol:
                found[k] = Exact(own[:size], residual)
            else:
                rows = places[at, :size]
                careful = solve_exactly(kernel, z[at, :size], ridge[rows], rhs[rows], within[rows], tol)
                found[k] = fetched(careful, x.device)
    return [found[k] for k in range(len(cells))]


def _stacks(sizes: list[int], room: int) -> Iterator[list[int]]:
    """Batches of cells of similar size, largest first, each of at most `room` values once padded."""
    order = sorted(range(len(sizes)), key=lambda k: -sizes[k])
    while order:
        count = max(1, room // sizes[order[0]] ** 2)
        yield order[:count]
        order = order[count:]


def _solve(system: Tensor, rhs: Tensor, within: Tensor) -> tuple[Tensor, list[float]]:
    """`Factor.solve` for a stack, in float32. Returns the coefficients on the host, and float64 residuals."""
    factor, failed = cholesky_ex(system.float())
    size = rhs.abs().amax(1, keepdim=True).clamp(min=1e-300)
    half = solve_triangular(factor, (rhs / size).float(), upper=False) * within
    coef = solve_triangular(factor.mT, half, upper=True) * size
    residuals = relative_sizes((rhs - system @ coef) * within, rhs).amax(1)
    return coef.cpu(), residuals.masked_fill(failed != 0, torch.inf).tolist()
