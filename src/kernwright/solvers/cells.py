"""Local kernel ridge regression: exact solves on overlapping k-means cells in the kernel's embedding."""

from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular
from torch.nn.utils.rnn import pad_sequence

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import CellExpansion, Expansion
from kernwright.expansions.base import Solution
from kernwright.expansions.cells import route
from kernwright.expansions.shards import grouped
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.gram import Factor, Gram
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import TILE
from kernwright.runtime.device import HOST, fetched, sent, tile
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.runtime.threads import checkpoint, side_by_side
from kernwright.solvers.base import IRLS, Fitted, PrefixSolver, Shape, relative_residual
from kernwright.solvers.cholesky import Exact, HeldGram, nested_targets, solve_exactly
from kernwright.solvers.kmeans import kmeans

CANDIDATES = 8  # A row can join the cells of this many nearest centroids.
_MOST_GROWTH = 3  # A cell may grow to this multiple of `size` to hold the rows nearest to its centroid.
_BLENDED_ROWS = 20_000
_TILES_IN_STACK = 2
_TOL = 1e-2  # The relative residual allowed: far below the error of the local approximation itself.


class Cells(PrefixSolver, name="cells"):
    """k-means in the kernel's embedding, then an exact solve on the rows around each centroid.

    A new row blends its three nearest cells, continuously. O(n × overlap × size²) time, O(n) memory.

    Parameters
    ----------
    size : int
        Rows in a cell.
    overlap : float
        Cells that a row lands in, on average.
    """

    local = True

    def __init__(self, size: int = 1024, *, overlap: float = 2.0) -> None:
        self.size = size
        self.overlap = overlap

    def check(self, kernel: Kernel) -> None:
        require_count(self, "size", 2)
        require_positive(self, "overlap", CANDIDATES)
        if not kernel.spatial:
            raise InputError(
                f"The cells solver needs distances between rows, which the {kernel.name} kernel lacks. "
                "Use solver='cg' for it."
            )

    def memory(self, shape: Shape) -> int:
        largest = min(shape.rows, _MOST_GROWTH * self.size)
        per_row = 6 * shape.width + 48 * CANDIDATES + int(48 * self.overlap * shape.targets)
        return shape.rows * per_row + torch.get_num_threads() * largest * (5 * largest + 16 * shape.width)

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        twin, x = sent((kernel, data.x), device_for(kernel))
        centroids, cells = self.layout(twin.embed_all(x, torch.float32), data.generator())
        intercepts, rhs, within = nested_targets(data, sizes)
        members, bounds, found = solve_cells(twin, x, alpha / data.weights(), rhs, within, cells)
        parts = (part.contiguous() for part in found.coef.chunk(len(sizes), 1))
        return [
            _solution(CellExpansion(mean, kernel, data.x, centroids, members, bounds, part), found)
            for mean, part in zip(intercepts, parts, strict=True)
        ]

    def irls(self, kernel: Kernel, steps: IRLS, alpha: float) -> Fitted:
        """Run IRLS in each cell independently, so that its Gram matrix is computed once."""
        if device_for(kernel) != HOST:
            return super().irls(kernel, steps, alpha)
        data, intercept = steps.data, steps.loss.baseline(steps.data)
        centroids, cells = self.layout(kernel.embed_all(data.x, torch.float32), data.generator())

        def irls_in_cell(rows: Tensor) -> tuple[Exact, Tensor]:
            gram = HeldGram(kernel, kernel.embed_all(data.x[rows]), single=True)
            last, fitted = steps.on(rows).run(lambda problem: gram.solve(problem, alpha, intercept))
            return replace(gram.found, residual=last.residual, refinements=last.iterations), fitted

        answers, fitted = zip(*side_by_side(irls_in_cell, cells), strict=True)
        change = sum(cell.residual**2 / len(cells) for cell in answers) ** 0.5
        found = replace(joined(list(answers)), residual=change)
        expansion = CellExpansion(intercept, kernel, data.x, centroids, *_packed(cells), found.coef)
        return _solution(expansion, found), _blended(expansion, torch.cat(fitted), data.generator())

    def extend(self, kernel: Kernel, data: Data, alpha: float, known: Expansion) -> Solution:
        """Each new row joins its nearest cells, and only those are solved again."""
        old = cast(CellExpansion, known)
        n, count, sizes = len(old.centers), max(1, round(self.overlap)), old.bounds.diff().tolist()
        near = route(kernel, old.centroids, data.x[n:])[0][:, :count]
        cells, coef = list(old.members.split(sizes)), list(old.dual_coef.split(sizes))
        for k in (touched := near.unique().tolist()):
            cells[k] = torch.cat([cells[k], n + (near == k).any(1).nonzero()[:, 0]])
        if max(map(len, cells)) > _MOST_GROWTH * self.size * 1.25:  # The layout no longer suits the rows.
            return self.solve(kernel, data, alpha)
        rhs, chosen = data.y - old.intercept, [cells[k] for k in touched]
        within = torch.ones_like(rhs, dtype=torch.bool)
        *_, found = solve_cells(kernel, data.x, alpha / data.weights(), rhs, within, chosen)
        for k, own in zip(touched, found.coef.split([*map(len, chosen)]), strict=True):
            coef[k] = own
        grown = CellExpansion(old.intercept, kernel, data.x, old.centroids, *_packed(cells), torch.cat(coef))
        return _solution(grown, found)

    def layout(self, z: Tensor, generator: torch.Generator) -> tuple[Tensor, list[Tensor]]:
        """The centroids, and each cell's rows in ascending order, so that its support rows come first."""
        origin = z.mean(0)
        centroids = kmeans(z.sub_(origin), self.count(len(z)), generator)
        distances, near = fetched(nearest(z, centroids, CANDIDATES), z.device)
        centroids, origin = centroids.cpu(), origin.cpu()
        own = near[:, 0].bincount(minlength=len(centroids))
        taken = self.admit(near.ravel(), remoteness_of(distances, generator).ravel(), own)
        used = [k for k, offers in enumerate(taken) if len(offers)]
        return (centroids + origin)[used].double(), [(taken[k] // near.shape[1]).sort().values for k in used]

    def count(self, n: int) -> int:
        """How many cells `n` rows make."""
        return 1 if n <= self.size else min(n, max(1, round(n * self.overlap / self.size)))

    def admit(self, cells: Tensor, remoteness: Tensor, own: Tensor) -> list[Tensor]:
        """Fill each cell with its least remote candidates, and return their positions in `cells`.

        `cells` names each candidate's cell. `own` counts the rows whose nearest centroid is each cell's.
        """
        quotas = (1.25 * own).long().clamp(self.size, _MOST_GROWTH * self.size).tolist()
        return [
            offer[remoteness[offer].topk(min(quota, len(offer)), largest=False).indices]
            for offer, quota in zip(grouped(cells, len(own)), quotas, strict=True)
        ]


def remoteness_of(distances: Tensor, generator: torch.Generator) -> Tensor:
    """Each row's rank key for its nearest centroids' cells (lower is better), from sorted `distances`."""
    # A cell takes its own rows, in random order, and then those closest to its boundary.
    remoteness = distances - 0.9 * distances[:, :1]
    remoteness[:, 0] = -torch.rand(len(distances), generator=generator)
    return remoteness


def solve_cells(
    kernel: Kernel, x: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor, cells: list[Tensor]
) -> tuple[Tensor, Tensor, Exact]:
    """Solve on each cell's rows: the members and bounds of a `CellExpansion`, and the joined answers."""
    if x.is_cpu:
        found = side_by_side(partial(_solve_one, kernel, x, ridge, rhs, within), cells)
    else:
        found = solve_stacked(kernel, x, *sent((ridge, rhs, within), x.device), cells, _TOL)
    return *_packed(cells), joined(found)


def joined(found: list[Exact]) -> Exact:
    """The cells' coefficients concatenated, with the worst residual, refinement count and added ridge."""
    return Exact(
        torch.cat([cell.coef for cell in found]),
        max(cell.residual for cell in found),
        max(cell.refinements for cell in found),
        max(cell.added_ridge for cell in found),
    )


def cell_solution(expansion: Expansion, found: Exact, n_cells: int, left_out: int) -> Solution:
    """The solver's answer. `left_out` counts the rows that no cell took."""
    unused = f"; {left_out:,} rows of crowded cells unused" if left_out else ""
    return found.solution(expansion, f"{n_cells:,} cells{unused}")


def _solution(cells: CellExpansion, found: Exact) -> Solution:
    left_out = len(cells.centers) - int(cells.members.bincount().count_nonzero())
    return cell_solution(cells, found, len(cells.centroids), left_out)


def _packed(cells: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The `members` and `bounds` of a `CellExpansion`."""
    return torch.cat(cells), torch.tensor([0, *map(len, cells)]).cumsum(0)


def _blended(expansion: CellExpansion, values: Tensor, generator: torch.Generator) -> Tensor:
    """The blended predictions on the training rows (n, t), given each cell's `values` at its members.

    Exact on a sample. The other rows take the plain mean of their cells, corrected by its bias on the sample.
    """
    members, n = expansion.members, len(expansion.centers)
    sums = values.new_zeros(n, values.shape[1]).index_add_(0, members, values - expansion.intercept)
    means = sums / members.bincount(minlength=n).clamp(min=1)[:, None]
    some = torch.randperm(n, generator=generator)[:_BLENDED_ROWS]
    exact = expansion(expansion.centers[some])
    return (means + (exact - means[some]).mean(0)).index_copy_(0, some, exact)


def _solve_one(kernel: Kernel, x: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor, rows: Tensor) -> Exact:
    """Solve one cell by float32 Cholesky, checked on a sample of rows, or else by `solve_exactly`."""
    z = kernel.embed_all(x[rows])
    ridge, rhs, within = ridge[rows], rhs[rows], within[rows]
    if factor := Factor.build(kernel, z, ridge, torch.float32):
        coef, some = factor.solve(rhs, within), slice(None, None, 1 + len(z) // 32)
        fitted = Gram.of(kernel, z).times(coef)(z[some]) + ridge[some, None] * coef[some]
        residual = float(relative_residual((rhs[some] - fitted) * within[some], rhs[some]))
        if residual <= _TOL:
            return Exact(coef, residual)
    return solve_exactly(kernel, z, ridge, rhs, within, _TOL)


@torch.no_grad()
def solve_stacked(
    kernel: Kernel, x: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor, cells: list[Tensor], tol: float
) -> list[Exact]:
    """`_solve_one` for batches of cells of similar size, since one cell is too little work for a GPU.

    `cells` and the results are on the host, and the other operands on the device.
    """
    found: dict[int, Exact] = {}
    waiting = sorted(range(len(cells)), key=lambda k: -len(cells[k]))
    while waiting:
        checkpoint()
        count = max(1, _TILES_IN_STACK * tile(x, TILE) // len(cells[waiting[0]]) ** 2)
        stack, waiting = waiting[:count], waiting[count:]
        sizes = [len(cells[k]) for k in stack]
        places = pad_sequence([cells[k] for k in stack], batch_first=True, padding_value=-1).to(x.device)
        z = kernel.embed_all(x[places.ravel()]).unflatten(0, places.shape)
        # Padding with an identity block and zero targets leaves each cell's solution unchanged.
        system, real = x.new_zeros(len(stack), sizes[0], sizes[0]), places >= 0
        for square, rows, size in zip(system, z, sizes, strict=True):
            square[:size, :size] = kernel.block(rows[:size], rows[:size])
        system.diagonal(0, 1, 2).add_(torch.where(real, ridge[places], 1.0))
        coef, residuals = _solve_stack(system, rhs[places] * real[..., None], within[places])
        del system
        for at, (k, size, own, residual) in enumerate(zip(stack, sizes, coef, residuals, strict=True)):
            if residual <= tol:
                found[k] = Exact(own[:size], residual)
            else:
                rows = places[at, :size]
                careful = solve_exactly(kernel, z[at, :size], ridge[rows], rhs[rows], within[rows], tol)
                found[k] = fetched(careful, x.device)
    return [found[k] for k in range(len(cells))]


def _solve_stack(system: Tensor, rhs: Tensor, within: Tensor) -> tuple[Tensor, list[float]]:
    """`Factor.solve` for a stack, in float32. Returns the coefficients on the host, and float64 residuals."""
    factor, failed = cholesky_ex(system.float())
    size = rhs.abs().amax(1, keepdim=True).clamp(min=1e-300)
    half = solve_triangular(factor, (rhs / size).float(), upper=False) * within
    coef = solve_triangular(factor.mT, half, upper=True) * size
    residuals = relative_residual((rhs - system @ coef) * within, rhs)
    return coef.cpu(), residuals.masked_fill(failed != 0, torch.inf).tolist()
