"""The Nyström approximation: kernel ridge regression with centers on a sample of the rows."""

from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel, device_for
from kernwright.runtime.device import sent
from kernwright.runtime.parameters import require_count
from kernwright.solvers.base import PrefixSolver, Shape
from kernwright.solvers.primal import NEGLIGIBLE, Readout, stream_ridge, streaming_bytes

_BLOCK = 64  # Landmarks that pivoted Cholesky draws at once.
_POOL = 4  # It draws them from a pool of this many rows per landmark.
_ROUNDING = 1e-4  # The error allowed in the normal equations, relative to alpha.


class Nystrom(PrefixSolver, name="nystrom"):
    """Minimizes the exact solve's objective over expansions on m random rows, the landmarks.

    It serves any kernel, and streams the rows: O(n m²) time, O(m²) memory.

    Parameters
    ----------
    n_centers : int
        m. With as many as there are rows, the answer is that of `Cholesky`.
    pivoted : bool
        Draw the landmarks by randomly pivoted Cholesky, which needs fewer of them than uniform sampling.
    """

    def __init__(self, n_centers: int = 1024, *, pivoted: bool = False) -> None:
        self.n_centers = n_centers
        self.pivoted = pivoted

    def check(self, kernel: Kernel) -> None:
        require_count(self, "n_centers")

    def memory(self, shape: Shape) -> int:
        return streaming_bytes(shape, min(shape.rows, self.n_centers))

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        # Landmarks from a short prefix would represent the whole table poorly.
        if len(sizes) > 1 and sizes[0] < 2 * self.n_centers:
            return [self.solve(kernel, data.take(slice(size)), alpha) for size in sizes]
        return self.solve_runs(kernel, data, alpha, sizes)

    def solve_runs(
        self,
        kernel: Kernel,
        data: Data,
        alpha: float,
        sizes: tuple[int, ...],
        stream: Callable[..., Iterator[Readout]] | None = None,
    ) -> list[Solution]:
        """A solution for each prefix of the rows in `sizes`. A cluster gives its own `stream_ridge`."""
        rows = torch.randperm(sizes[0], generator=data.generator())
        if self.pivoted:
            steps = _pivots(kernel, data.x[rows[: _POOL * self.n_centers]], data.generator())
            rows = rows[torch.cat([pivots for pivots, _ in islice(steps, -(-self.n_centers // _BLOCK))])]
        rows = rows[: self.n_centers].sort().values
        centers, device = data.x[rows], device_for(kernel)
        twin = sent(kernel, device)
        landmarks = twin.embed_all(sent(centers, device))
        basis = whitener(twin, landmarks)

        def block(x: Tensor) -> Tensor:
            return twin.block(twin.embed_all(x), landmarks)

        if self.pivoted and not stream and _rounding(twin, landmarks, basis, data) < _ROUNDING * alpha:
            readouts = stream_ridge(block, len(rows), data, alpha, sizes, device, basis)
        else:  # Whitening each block takes thrice the flops, but does not square the condition number.
            stream = stream or stream_ridge
            readouts = stream(lambda x: block(x) @ basis, basis.shape[1], data, alpha, sizes, device)
        return [
            Solution(
                KernelExpansion(found.intercept, kernel, centers, basis.cpu() @ found.coef, rows),
                status=f"{len(rows):,} landmarks of rank {basis.shape[1]:,}",
                residual=found.residual,
                iterations=1,
            )
            for found in readouts
        ]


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
    kept = values > 10 * NEGLIGIBLE * values[-1]
    return vectors[:, kept].div_(values[kept].sqrt()).div_(size).mul_(size > 1e-100)


def enough_landmarks(kernel: Kernel, data: Data, most: int, tolerance: float) -> int | None:
    """The number of pivoted landmarks that leave a residual variance of `tolerance`; None if over `most`."""
    steps = _pivots(kernel, data.sample(_POOL * most).x, data.generator())
    for count, (_, unexplained) in zip(range(_BLOCK, most + 1, _BLOCK), steps, strict=False):
        if unexplained <= tolerance:
            return count
        if unexplained * count / most > 2 * tolerance:  # It seldom falls faster than 1 / count.
            break
    return None


def _rounding(kernel: Kernel, landmarks: Tensor, basis: Tensor, data: Data) -> float:
    """An estimate of the rounding error of Kᵀ W K, once the `basis` has magnified it."""
    diagonal = kernel.diagonal(landmarks).detach()
    magnified = float(diagonal.mean() * (diagonal @ basis.square().sum(1)))
    return torch.finfo(torch.float64).eps * float(data.weights().sum()) * magnified


def _pivots(kernel: Kernel, x: Tensor, generator: torch.Generator) -> Iterator[tuple[Tensor, float]]:
    """Randomly pivoted Cholesky (Chen and others, 2022): each block of pivots, and the mean variance left."""
    z = kernel.embed_all(x)
    left, factor = kernel.diagonal(z).detach().clone(), z.new_zeros(len(z), 0, dtype=torch.float64)
    floor, free = 1e-9 * float(left.mean()) + 1e-300, torch.ones(len(z), dtype=torch.bool)
    while count := min(_BLOCK, int(free.sum())):
        pivots = torch.multinomial((left.clamp(min=0) + floor) * free, count, generator=generator)
        columns = kernel.block(z, z[pivots]).addmm_(factor, factor[pivots].T, alpha=-1)
        values, vectors = torch.linalg.eigh(columns[pivots])
        columns = columns @ (vectors[:, values > floor] / values[values > floor].sqrt())
        factor, free[pivots] = torch.cat([factor, columns], 1), False
        left -= columns.square().sum(1)
        yield pivots, float(left[free].mean().nan_to_num())
