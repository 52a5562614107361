"""A mixture of local experts: one expansion per k-means cell, blended by distance to the centroids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions import smoother
from kernwright.expansions.base import ROWS_AT_ONCE, Attribution, KernelBased, Votes
from kernwright.kernels.base import Kernel
from kernwright.kernels.gram import Gram, normalized
from kernwright.linalg.neighbours import squared_distances
from kernwright.linalg.tiles import TILE, spans
from kernwright.runtime.device import tile
from kernwright.runtime.records import record
from kernwright.runtime.threads import side_by_side

BLENDED = 3  # Cells that share a row's prediction.
SHARPNESS = 4


@record("cell_expansion")
@dataclass(frozen=True, eq=False)
class CellExpansion(KernelBased):
    """Overlapping local expansions. A row blends the cells whose centroids are nearest to it."""

    centers: Tensor  # (m, d) encoded training rows
    centroids: Tensor  # (k, e)
    members: Tensor  # (s,) positions in `centers`, cell after cell
    bounds: Tensor  # (k + 1,) where each cell's run of `members` starts
    dual_coef: Tensor  # (s, t)

    def _evaluate(self, x: Tensor) -> Tensor:
        def visit(cell: tuple[slice, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            run, rows, share = cell
            values = evaluate_cell(self.kernel, self.centers[self.members[run]], self.dual_coef[run], x, rows)
            return rows, share[:, None] * values

        out, cells = self.intercept.repeat(len(x), 1), list(self.visits(x))
        threaded = x.is_cpu and len(cells) > 2 * BLENDED
        for rows, values in side_by_side(visit, cells) if threaded else map(visit, cells):
            out.index_add_(0, rows, values)
        return out

    def visits(self, x: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each cell in use: its slice of `members`, the rows routed to it, and their blending weights."""
        if not len(x):
            return
        cells, shares = route(self.kernel, self.centroids, x)
        for run, picks in runs_of(cells.ravel(), self.bounds):
            yield run, picks // cells.shape[1], shares.ravel()[picks]

    def costly_to_call(self) -> bool:
        return True  # Each call embeds the cells anew.

    def holds_rows(self) -> bool:
        return True

    def row_attribution(self, rows: Data, ridge: Tensor, *, linked: bool) -> Attribution:
        return partial(self._votes, ridge)

    def _votes(self, ridge: Tensor, x: Tensor, gain: Tensor) -> Votes:
        kernel, z, votes = self.kernel, self.kernel.embed_all(x), Votes.none(len(x), len(self.centers))
        values, reached = torch.zeros_like(votes.terms), torch.zeros_like(votes.terms, dtype=torch.bool)
        for run, rows, share in self.visits(x):
            centers = kernel.embed_all(self.centers[self.members[run]])
            block, pairs = kernel.block(z[rows], centers), (rows[:, None], self.members[run])
            votes.terms[pairs] += share[:, None] * block * (gain[rows] @ self.dual_coef[run].T)
            votes.similarities[pairs] = normalized(kernel, block, z[rows], kernel.diagonal(centers))
            values[pairs], reached[pairs] = block, True
        for row, marks in enumerate(reached):
            members = marks.nonzero()[:, 0]
            near = members[smoother.most_similar(votes.similarities[row, members])]
            centers = kernel.embed_all(self.centers[near])
            votes.shares[row, near] = smoother.exact(kernel, centers, ridge[near])(values[None, row, near])
        return votes


def route(kernel: Kernel, centroids: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's nearest cells and their inverse-distance weights: (n, 3) each, or fewer with fewer cells."""
    step = max(64, tile(x, 8 * TILE) // len(centroids))
    routes = [_route(kernel.embed_all(x[rows]), centroids) for rows in spans(len(x), step)]
    return torch.cat([cells for cells, _ in routes]), torch.cat([shares for _, shares in routes])


def _route(z: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    distances = squared_distances(z, centroids).clamp_(min=1e-30)
    near, cells = distances.topk(min(BLENDED + 1, len(centroids)), largest=False)
    weights = (near[:, :1] / near) ** SHARPNESS
    if cells.shape[1] > BLENDED:
        # A weight reaches 0 just as the next centroid takes its place, so the blend is continuous.
        weights, cells = weights[:, :-1] - weights[:, -1:] + 1e-12, cells[:, :-1]
    return cells, weights / weights.sum(1, keepdim=True)


def runs_of(cells: Tensor, bounds: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """For each distinct cell in `cells`: its slice from `bounds`, and its positions in `cells`."""
    order, bounds = cells.argsort(stable=True), bounds.cpu()
    used, counts = cells[order].unique_consecutive(return_counts=True)
    for cell, picks in zip(used.tolist(), order.split(counts.tolist()), strict=True):
        yield slice(*bounds[cell : cell + 2].tolist()), picks


def evaluate_cell(kernel: Kernel, centers: Tensor, coef: Tensor, x: Tensor, rows: Tensor) -> Tensor:
    """K(x[rows], centers) @ coef, for encoded rows and centers."""
    cell = Gram.of(kernel, kernel.embed_all(centers)).times(coef)
    return torch.cat([cell(kernel.embed_all(x[part])) for part in rows.split(ROWS_AT_ONCE)])
