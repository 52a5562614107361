"""The fitted function f(x) = c + Σ_j a_j k(x, z_j), in the forms that solvers return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from kernwright.kernels.base import TILE, Kernel, device_for, spans
from kernwright.kernels.radial import squared_distances
from kernwright.runtime.device import HOST, sent, tile
from kernwright.runtime.records import record
from kernwright.runtime.threads import run_tasks
from kernwright.trees.forest import Forest

_ROWS_AT_ONCE = 2048
_LEAVES_AT_ONCE = 1 << 20
_BLENDED = 3  # Cells that share a row's prediction.
_SHARPNESS = 4


@dataclass(frozen=True, eq=False)
class Expansion:
    """A function from encoded rows (n, d) to outputs (n, t), in float64 so that batches cannot matter."""

    intercept: Tensor  # (t,)

    def __call__(self, x: Tensor) -> Tensor:
        # On a GPU a copy does the work, so its caches go with it and this record stays on the host.
        twin, x = sent((self, x), self.device())
        return twin._evaluate(x).cpu()

    def device(self) -> torch.device:
        """Where it computes in the current fit or prediction."""
        return HOST

    def _evaluate(self, x: Tensor) -> Tensor:
        out = self.intercept.repeat(len(x), 1)
        for rows in spans(len(x), _ROWS_AT_ONCE):
            out[rows] += self._sum(x[rows])
        return out

    def _sum(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # Without the caches.


@record("kernel_expansion")
@dataclass(frozen=True, eq=False)
class KernelExpansion(Expansion):
    """One term per center. Centers are training rows, or points that moved freely in the embedding."""

    kernel: Kernel
    centers: Tensor  # (m, d) encoded rows, or (m, e) embedded points if `free`
    dual_coef: Tensor  # (m, t)
    rows: Tensor | None = None  # (m,) each center's position in the training rows, if it is not simply 0..m
    free: bool = False

    def device(self) -> torch.device:
        return device_for(self.kernel)

    @cached_property
    def embedded(self) -> Tensor:
        """The centers as the kernel compares them, (m, e)."""
        return self.centers if self.free else self.kernel.embed_all(self.centers)

    @cached_property
    def _bound(self) -> Callable[[Tensor], Tensor]:
        return self.kernel.bind(self.embedded, self.dual_coef)

    def _sum(self, x: Tensor) -> Tensor:
        return self._bound(self.kernel.embed_all(x))


@record("cell_expansion")
@dataclass(frozen=True, eq=False)
class CellExpansion(Expansion):
    """Overlapping local expansions. A row blends the cells whose centroids are nearest to it."""

    kernel: Kernel
    centers: Tensor  # (m, d) encoded training rows
    centroids: Tensor  # (k, e)
    members: Tensor  # (s,) positions in `centers`, cell after cell
    bounds: Tensor  # (k + 1,) where each cell's run of `members` starts
    dual_coef: Tensor  # (s, t)

    def device(self) -> torch.device:
        return device_for(self.kernel)

    def _evaluate(self, x: Tensor) -> Tensor:
        def visit(run: slice, rows: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
            values = evaluate_cell(self.kernel, self.centers[self.members[run]], self.dual_coef[run], x, rows)
            return rows, share[:, None] * values

        out, tasks = self.intercept.repeat(len(x), 1), [partial(visit, *each) for each in self.visits(x)]
        threaded = x.is_cpu and len(tasks) > 2 * _BLENDED
        for rows, values in run_tasks(tasks) if threaded else (task() for task in tasks):
            out.index_add_(0, rows, values)
        return out

    def visits(self, x: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each cell in use: its run of `members`, the rows routed to it, and their shares."""
        if not len(x):
            return
        cells, shares = route(self.kernel, self.centroids, x)
        for run, picks in runs_of(cells.ravel(), self.bounds):
            yield run, picks // cells.shape[1], shares.ravel()[picks]


def route(kernel: Kernel, centroids: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's cells, and its shares in them, (n, 3) each, or fewer if the cells are."""
    step = max(64, tile(x, 8 * TILE) // len(centroids))
    routes = [_route(kernel.embed_all(x[rows]), centroids) for rows in spans(len(x), step)]
    return torch.cat([cells for cells, _ in routes]), torch.cat([shares for _, shares in routes])


def _route(z: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    distances = squared_distances(z, centroids).clamp_(min=1e-30)
    near, cells = distances.topk(min(_BLENDED + 1, len(centroids)), largest=False)
    pull = (near[:, :1] / near) ** _SHARPNESS
    if cells.shape[1] > _BLENDED:
        # A share reaches 0 just as the next centroid takes its place, so the blend has no jumps.
        pull, cells = pull[:, :-1] - pull[:, -1:] + 1e-12, cells[:, :-1]
    return cells, pull / pull.sum(1, keepdim=True)


def runs_of(cells: Tensor, bounds: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """For each cell that `cells` names: its run within `bounds`, and where it is named."""
    order, bounds = cells.argsort(stable=True), bounds.cpu()
    used, counts = cells[order].unique_consecutive(return_counts=True)
    for cell, picks in zip(used.tolist(), order.split(counts.tolist()), strict=True):
        yield slice(*bounds[cell : cell + 2].tolist()), picks


def evaluate_cell(kernel: Kernel, centers: Tensor, coef: Tensor, x: Tensor, rows: Tensor) -> Tensor:
    """K(x[rows], centers) @ coef, for encoded rows and centers."""
    cell = kernel.bind(kernel.embed_all(centers), coef)
    return torch.cat([cell(kernel.embed_all(x[part])) for part in rows.split(_ROWS_AT_ONCE)])


@record("tree_expansion")
@dataclass(frozen=True, eq=False)
class TreeExpansion(Expansion):
    """A booster's own output: a center per leaf, whose kernel is 1 inside the leaf and 0 outside."""

    forest: Forest
    rate: float = 0.1  # The booster's step and the penalty on its leaves, for refitting them.
    l2: float = 3.0

    def _sum(self, x: Tensor) -> Tensor:
        value, sums = self.forest.value, x.new_empty(len(x), len(self.intercept))
        offsets = np.arange(len(value), dtype=np.int32) * value.shape[1]  # Into the flattened values.
        outputs = torch.eye(len(self.intercept), dtype=torch.float64)[self.forest.output]
        for rows in spans(len(x), _LEAVES_AT_ONCE // max(1, len(value))):
            terms = value.ravel().take(self.forest.leaves(x[rows].numpy()) + offsets)
            sums[rows] = torch.from_numpy(terms) @ outputs
        return sums
