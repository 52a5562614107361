"""A preconditioner for K + diag(ridge): Nyström's low-rank part, and Vecchia's approximation of the rest."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.linalg.neighbours import squared_distances
from kernwright.linalg.tiles import spans
from kernwright.runtime.device import sent_together
from kernwright.solvers.base import Shape
from kernwright.solvers.streaming import whitener

# A window is a block of rows and its earlier neighbours. The block is at most 1/4 of it.
_BLOCKS_IN_WINDOW = 4
_CANDIDATES = 8  # Rows shortlisted by distance to a block's centroid, per neighbour wanted.


@dataclass(frozen=True)
class Preconditioner:
    """(U Uᵀ + R)⁻¹, where U Uᵀ is the Nyström approximation of K, and R is what that leaves, with the ridge.

    R⁻¹ is taken as Gᵀ G, with G sparse: each spatial block of rows is conditioned on its nearest earlier rows
    (Vecchia's approximation). With V = G U, Woodbury's identity makes the whole
    Gᵀ (I - V (I + Vᵀ V)⁻¹ Vᵀ) G.
    """

    blocks: list[tuple[Tensor, Tensor]]  # The rows that each block reads (w,), and its part of G (b, w).
    low_rank: Tensor  # (n, r) V
    core: Tensor  # (r, r) the Cholesky factor of I + Vᵀ V

    @staticmethod
    def memory(shape: Shape, rank: int) -> int:
        """U, V and G, and the matrices and candidates of one window."""
        rank = min(rank, shape.rows)
        return 8 * rank * (
            3 * shape.rows + 8 * rank + 2 * _CANDIDATES * shape.width
        ) + 12 * shape.rows * shape.width * bool(rank)

    @classmethod
    def build(
        cls, kernel: Kernel, z: Tensor, ridge: Tensor, rank: int, generator: torch.Generator
    ) -> "Preconditioner":
        """Use `rank` landmarks, and windows of `rank` rows. O(n rank²) time."""
        landmarks = z[torch.randperm(len(z), generator=generator)[:rank]]
        basis = whitener(kernel, landmarks)
        smooth = basis.new_empty(len(z), basis.shape[1])
        for rows in spans(len(z), 1024):
            torch.mm(kernel.block(z[rows], landmarks), basis, out=smooth[rows])
        blocks, low_rank, done = [], torch.empty_like(smooth), 0
        windows, sizes = zip(*_windows(z.cpu(), rank, generator, spatial=kernel.spatial), strict=True)
        for window, size in zip(sent_together(windows, z.device), sizes, strict=True):
            part = smooth[window]
            factor = _factor_of_rest(kernel, z[window], part, ridge[window])
            last = torch.eye(len(window), dtype=torch.float64, device=z.device)[-size:]
            blocks.append((window, solve_triangular(factor, last, upper=False, left=False)))
            torch.mm(blocks[-1][1], part, out=low_rank[done : done + size])
            done += size
        core = low_rank.T @ low_rank
        core.diagonal().mul_(1 + 1e-12).add_(1)
        return cls(blocks, low_rank, torch.linalg.cholesky(core))

    def __call__(self, v: Tensor) -> Tensor:
        white = torch.cat([part @ v[window] for window, part in self.blocks])
        white -= self.low_rank @ torch.cholesky_solve(self.low_rank.T @ white, self.core)
        out = torch.zeros_like(v)
        pieces = white.split([len(part) for _, part in self.blocks])
        for (window, part), piece in zip(self.blocks, pieces, strict=True):
            out.index_add_(0, window, part.T @ piece)
        return out


def _factor_of_rest(kernel: Kernel, z: Tensor, smooth: Tensor, ridge: Tensor) -> Tensor:
    rest = kernel.block(z, z)
    size = rest.diagonal() + 1e-6 * (float(rest.diagonal().mean()) or 1.0)
    rest.addmm_(smooth, smooth.T, alpha=-1).diagonal().add_(ridge)
    # Jitter in a preconditioner changes the number of steps, and not the answer.
    for jitter in (1e-9, 1e-6, 1e-3):
        rest.diagonal().add_(size, alpha=jitter)
        factor, failed = cholesky_ex(rest)
        if not failed:
            return factor
    raise InputError(
        f"The {kernel.name} kernel's Gram matrix cannot be factored. "
        "A kernel must be finite, symmetric and positive semi-definite."
    )


def _windows(
    z: Tensor, width: int, generator: torch.Generator, *, spatial: bool
) -> Iterator[tuple[Tensor, int]]:
    """For each block of rows: its nearest rows in earlier blocks followed by its own, and its size."""
    if not spatial or len(z) <= width:
        yield from ((rows, len(rows)) for rows in torch.arange(len(z)).split(width))
        return
    points = z.float() - z.mean(0).float()
    blocks = list(_bisect(points, torch.arange(len(z)), max(1, width // _BLOCKS_IN_WINDOW)))
    blocks = [blocks[k] for k in torch.randperm(len(blocks), generator=generator).tolist()]
    order, done = torch.cat(blocks), 0
    points = points[order]
    norms = points.square().sum(1)
    for rows in blocks:
        own, wanted = points[done : done + len(rows)], min(done, width - len(rows))
        away = torch.addmv(norms[:done], points[:done], own.mean(0), alpha=-2)
        near = away.topk(min(done, _CANDIDATES * wanted), largest=False, sorted=False).indices
        near = near[squared_distances(points[near], own).amin(1).topk(wanted, largest=False).indices]
        yield torch.cat([order[near], rows]), len(rows)
        done += len(rows)


def _bisect(points: Tensor, rows: Tensor, size: int) -> Iterator[Tensor]:
    """Split the rows at the median of their first principal component, until each part fits in `size`."""
    if len(rows) <= size:
        yield rows
        return
    sample = points[rows[:: 1 + len(rows) // 512]]
    sample -= sample.mean(0)
    direction = sample[sample.square().sum(1).argmax()]
    for _ in range(4):
        direction = torch.nn.functional.normalize(sample.T @ (sample @ direction), dim=0)
    for half in rows[(points[rows] @ direction).argsort()].chunk(2):
        yield from _bisect(points, half, size)
