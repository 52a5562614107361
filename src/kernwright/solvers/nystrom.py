"""The best expansion on a random sample of the rows."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions import KernelExpansion
from kernwright.kernels.base import Kernel, device_for
from kernwright.runtime.device import sent
from kernwright.runtime.parameters import require_count
from kernwright.solvers.base import Shape, Solution, Solver
from kernwright.solvers.streaming import Readout, stream_ridge, streaming_bytes, whitener


class Nystrom(Solver, name="nystrom"):
    """Minimizes the exact solve's objective over expansions on m random rows, the landmarks.

    It serves any kernel, and streams the rows: O(n m²) time, O(m²) memory.

    Parameters
    ----------
    n_centers : int
        m. With as many as there are rows, the answer is that of `Cholesky`.
    """

    nests = True

    def __init__(self, n_centers: int = 1024) -> None:
        self.n_centers = n_centers

    def check(self, kernel: Kernel) -> None:
        require_count(self, "n_centers")

    def memory(self, shape: Shape) -> int:
        return streaming_bytes(shape, min(shape.rows, self.n_centers))

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        return self.solve_runs(kernel, data, alpha, (len(data),))[0]

    def solve_nested(
        self, kernel: Kernel, data: Data, alpha: float, n_support: int
    ) -> tuple[Solution, Solution]:
        if n_support < 2 * self.n_centers:  # The later rows would be missed as landmarks.
            return super().solve_nested(kernel, data, alpha, n_support)
        support, whole = self.solve_runs(kernel, data, alpha, (n_support, len(data)))
        return support, whole

    def solve_runs(
        self,
        kernel: Kernel,
        data: Data,
        alpha: float,
        sizes: tuple[int, ...],
        stream: Callable[..., Iterable[Readout]] = stream_ridge,
    ) -> list[Solution]:
        """A solution on each leading run of rows in `sizes`, with `stream` passing over the rows."""
        rows = torch.randperm(sizes[0], generator=data.generator())[: self.n_centers].sort().values
        centers, device = data.x[rows], device_for(kernel)
        twin = sent(kernel, device)
        landmarks = twin.embed_all(sent(centers, device))
        # Whitening each block, before its product with itself, keeps the condition number from being squared.
        basis = whitener(twin, landmarks)

        def features(x: Tensor) -> Tensor:
            return twin.block(twin.embed_all(x), landmarks) @ basis

        readouts = stream(features, basis.shape[1], data, alpha, sizes, device)
        return [
            Solution(
                KernelExpansion(found.intercept, kernel, centers, basis.cpu() @ found.coef, rows),
                status=f"{len(rows):,} landmarks of rank {basis.shape[1]:,}",
                residual=found.residual,
                iterations=1,
            )
            for found in readouts
        ]
