"""Matrix-free preconditioned conjugate gradients: the Gram matrix is never stored."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.gram import Gram
from kernwright.linalg.neighbours import squared_distances
from kernwright.linalg.tiles import spans
from kernwright.runtime.device import sent, sent_together
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.base import Shape, Solver, relative_residual
from kernwright.solvers.nystrom import whitener

Operator = Callable[[Tensor], Tensor]

# A window is a block of rows and its earlier neighbours. The block is at most 1/4 of it.
_BLOCKS_IN_WINDOW = 4
_CANDIDATES = 8  # Rows shortlisted by distance to a block's centroid, per neighbour wanted.


def conjugate_gradients(
    product: Operator, precondition: Operator, rhs: Tensor, tol: float, max_iter: int
) -> tuple[Tensor, float, int]:
    """Solve product(x) = rhs for all columns at once. Returns x, its worst relative residual, the steps."""
    scale = rhs.abs().amax(0).clamp(min=1e-300)
    rhs = rhs / scale
    x, residual, direction = torch.zeros_like(rhs), rhs.clone(), torch.zeros_like(rhs)
    last, steps = torch.ones_like(scale), 0
    while (size := float(relative_residual(residual, rhs))) > tol and steps < max_iter:
        checkpoint()
        guess = precondition(residual)
        agreement = (residual * guess).sum(0)
        direction = guess + direction * (agreement / last)
        image = product(direction)
        curvature = (direction * image).sum(0)
        if not (curvature >= -1e-9 * direction.norm(dim=0) * image.norm(dim=0)).all():
            raise InputError(
                "Conjugate gradients found a Gram matrix that is not finite and positive semi-definite. "
                "Check the kernel's formula, or raise alpha."
            )
        step = agreement / curvature.clamp(min=1e-300)
        x.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        last, steps = agreement.clamp(min=1e-300), steps + 1
    return x * scale, size, steps


class ConjugateGradient(Solver, name="cg"):
    """Solves the same system as `Cholesky`, by products with the kernel. O(n²) time a step, O(n) memory.

    Parameters
    ----------
    tol : float
        The relative residual to reach.
    max_iter : int
    rank : int
        The preconditioner's landmarks, and the rows in each of its neighbourhoods. It takes 24 × rank bytes
        a row. 0 turns it off, and it is always off for a kernel of trees, whose products cost less than it.
    """

    def __init__(self, *, tol: float = 1e-5, max_iter: int = 500, rank: int = 512) -> None:
        self.tol = tol
        self.max_iter = max_iter
        self.rank = rank

    def check(self, kernel: Kernel) -> None:
        require_positive(self, "tol")
        require_count(self, "max_iter")
        require_count(self, "rank", 0)

    def memory(self, shape: Shape) -> int:
        rank = min(self.rank, shape.rows)
        # The preconditioner's U, V and G, the matrices and candidates of one window, and the rows in order.
        matrices = 8 * rank * (3 * shape.rows + 8 * rank + 2 * _CANDIDATES * shape.width)
        return shape.embedded_bytes() + matrices + (12 * shape.rows * shape.width if rank else 0)

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        operands = (kernel, data.x, (alpha / data.weights())[:, None], data.y - data.mean())
        twin, x, ridge, rhs = sent(operands, device_for(kernel))
        z = twin.embed_all(x)
        gram = Gram.of(twin, z).product()
        precondition: Operator = partial(torch.mul, 1 / (1 + ridge))
        if self.rank and not kernel.tags.grows_trees:
            precondition = _Preconditioner(twin, z, ridge[:, 0], self.rank, data.generator())
        coef, residual, steps = conjugate_gradients(
            lambda v: gram(v).addcmul_(ridge, v), precondition, rhs, self.tol, self.max_iter
        )
        expansion = KernelExpansion(data.mean(), kernel, data.x, coef.cpu())
        if residual <= self.tol:
            return Solution(expansion, residual=residual, iterations=steps)
        advice = (
            f"CG stopped after {steps} steps at residual {residual:.1e} (tol={self.tol:g}). "
            "Raise max_iter or alpha."
        )
        return Solution(expansion, "stopped early", residual, steps, warning=advice)


class _Preconditioner:
    """(U Uᵀ + R)⁻¹, where U Uᵀ is the Nyström approximation of K, and R is what that leaves, with the ridge.

    R⁻¹ is taken as Gᵀ G, with G sparse: each spatial block of rows is conditioned on its nearest earlier rows
    (Vecchia's approximation). With V = G U, Woodbury's identity makes the whole
    Gᵀ (I - V (I + Vᵀ V)⁻¹ Vᵀ) G.
    """

    def __init__(self, kernel: Kernel, z: Tensor, ridge: Tensor, rank: int, generator: torch.Generator):
        """Use `rank` landmarks, and windows of `rank` rows. O(n rank²) time."""
        landmarks = z[torch.randperm(len(z), generator=generator)[:rank]]
        basis = whitener(kernel, landmarks)
        smooth = basis.new_empty(len(z), basis.shape[1])
        for rows in spans(len(z), 1024):
            torch.mm(kernel.block(z[rows], landmarks), basis, out=smooth[rows])
        self.blocks: list[tuple[Tensor, Tensor]] = []  # The rows that each reads (w,), and its G (b, w).
        self.low_rank = torch.empty_like(smooth)  # V
        windows, sizes = zip(*_windows(z.cpu(), rank, generator, spatial=kernel.spatial), strict=True)
        for window, own in zip(sent_together(windows, z.device), self.low_rank.split(sizes), strict=True):
            part = smooth[window]
            factor = _factor_of_rest(kernel, z[window], part, ridge[window])
            last = torch.eye(len(window), dtype=torch.float64, device=z.device)[-len(own) :]
            self.blocks.append((window, solve_triangular(factor, last, upper=False, left=False)))
            torch.mm(self.blocks[-1][1], part, out=own)
        core = self.low_rank.T @ self.low_rank
        core.diagonal().mul_(1 + 1e-12).add_(1)
        self.core = torch.linalg.cholesky(core)  # Of I + Vᵀ V.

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
