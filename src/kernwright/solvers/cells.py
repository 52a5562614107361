"""Overlapping exact solves on neighbourhoods in the kernel's own embedding."""

from functools import partial

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansion import CellExpansion
from kernwright.kernels.base import Kernel
from kernwright.kernels.data import Data
from kernwright.runtime.threads import run_tasks
from kernwright.solvers.base import Shape, Solution, Solver
from kernwright.solvers.cholesky import nested_targets
from kernwright.solvers.factor import Exact, Factor, relative_size, solve_exactly
from kernwright.solvers.kmeans import kmeans, nearest

_CANDIDATES = 8  # A row can join the cells of this many nearest centroids.
_STRETCH = 3  # How far past its size a cell may grow to hold the rows that are nearest to it.
_TOL = 1e-2  # Far below the error of solving locally at all.


class Cells(Solver, name="cells"):
    """k-means in the kernel's embedding, then an exact solve on the rows around each centroid.

    A new row blends its three nearest cells, continuously. O(n × overlap × size²) time, O(n) memory.

    Parameters
    ----------
    size : int
        Rows in a cell.
    overlap : float
        Cells that a row lands in, on average.
    """

    nests = True

    def __init__(self, size: int = 1024, *, overlap: float = 2.0) -> None:
        self.size = size
        self.overlap = overlap

    def check(self, kernel: Kernel) -> None:
        self.require_count("size", 2)
        self.require_positive("overlap", _CANDIDATES)
        if not kernel.spatial:
            raise InputError(
                f"The cells solver needs distances between rows, which the {kernel.name} kernel lacks. "
                "Use solver='cg' for it."
            )

    def memory(self, shape: Shape) -> int:
        largest = min(shape.rows, _STRETCH * self.size)
        per_row = 6 * shape.width + 48 * _CANDIDATES + int(48 * self.overlap * shape.targets)
        return shape.rows * per_row + torch.get_num_threads() * largest * (5 * largest + 16 * shape.width)

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        return self._solve(kernel, data, alpha, (len(data),))[0]

    def solve_nested(
        self, kernel: Kernel, data: Data, alpha: float, n_support: int
    ) -> tuple[Solution, Solution]:
        support, whole = self._solve(kernel, data, alpha, (n_support, len(data)))
        return support, whole

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        centroids, cells = self.layout(kernel.embed_all(data.x, torch.float32), data.generator())
        intercepts, rhs, within = nested_targets(data, sizes)
        ridge = alpha / data.weights()

        def solve_one(rows: Tensor) -> Exact:
            return solve_cell(kernel, data.x[rows], ridge[rows], rhs[rows], within[rows])

        found = run_tasks([partial(solve_one, rows) for rows in cells])
        members, coef = torch.cat(cells), torch.cat([cell.coef for cell in found])
        bounds = torch.tensor([0, *map(len, cells)]).cumsum(0)
        worst = max(found, key=lambda cell: cell.added_ridge)
        left_out = len(data) - int(members.bincount().count_nonzero())
        status = f"{len(cells):,} cells" + (
            f"; {left_out:,} rows of crowded cells unused" if left_out else ""
        )
        return [
            Solution(
                CellExpansion(intercept, kernel, data.x, centroids, members, bounds, part.contiguous()),
                status=status,
                residual=max(cell.residual for cell in found),
                iterations=max(cell.refinements for cell in found),
                added_ridge=worst.added_ridge,
                warning=worst.warning(),
            )
            for intercept, part in zip(intercepts, coef.chunk(len(sizes), 1), strict=True)
        ]

    def layout(self, z: Tensor, generator: torch.Generator) -> tuple[Tensor, list[Tensor]]:
        """The centroids, and each cell's rows in rising order, so that its support rows come first."""
        wanted = 1 if len(z) <= self.size else min(len(z), max(1, round(len(z) * self.overlap / self.size)))
        origin = z.mean(0)
        centroids = kmeans(z.sub_(origin), wanted, generator)
        distances, near = nearest(z, centroids, min(_CANDIDATES, len(centroids)))
        # A cell takes its own rows, and then those for which it is most nearly the nearest.
        remoteness = distances - 0.9 * distances[:, :1]
        remoteness[:, 0] = -torch.rand(len(z), generator=generator)
        own = near[:, 0].bincount(minlength=len(centroids))
        quotas = (1.25 * own).long().clamp(self.size, _STRETCH * self.size).tolist()
        offers = (
            near.ravel().int().argsort(stable=True).split(near.ravel().bincount(minlength=len(own)).tolist())
        )
        cells = [
            (
                offer[remoteness.ravel()[offer].topk(min(quota, len(offer)), largest=False).indices]
                // near.shape[1]
            )
            for offer, quota in zip(offers, quotas, strict=True)
        ]
        used = [k for k, rows in enumerate(cells) if len(rows)]
        return (centroids + origin)[used].double(), [cells[k].sort().values for k in used]


def solve_cell(kernel: Kernel, x: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor) -> Exact:
    """One cell's solve: a float32 factor checked on a sample of rows, or the careful solve if that fails."""
    z = kernel.embed_all(x)
    if factor := Factor.build(kernel, z, ridge, torch.float32):
        coef, some = factor.solve(rhs, within), slice(None, None, 1 + len(z) // 32)
        fitted = kernel.bind(z, coef)(z[some]) + ridge[some, None] * coef[some]
        residual = relative_size((rhs[some] - fitted) * within[some], rhs[some])
        if residual <= _TOL:
            return Exact(coef, residual)
    return solve_exactly(kernel, z, ridge, rhs, within, _TOL)
