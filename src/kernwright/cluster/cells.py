"""Cells on a cluster: rows are shuffled to regions of cells, and each region is solved by a task as a shard.

On one machine every row is compared with every centroid. Here a row is compared only with those of its
nearest regions, as in an inverted-file index, which keeps the cost linear. `Cells.admit` fills the cells.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import ray
import torch
from torch import Tensor

from kernwright.cluster.rows import Part, Rows, stream
from kernwright.cluster.tasks import Ref, fetch, gather, scatter, submit
from kernwright.data.rows.data import Data
from kernwright.expansions import CellExpansion
from kernwright.expansions.base import Solution
from kernwright.expansions.shards import Folder, Routed, Shard, ShardedCells, Visits, grouped
from kernwright.kernels.base import Kernel
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.solvers.cells import CANDIDATES, Cells, cell_solution, joined, remoteness_of, solve_cells
from kernwright.solvers.cholesky import Exact
from kernwright.solvers.kmeans import kmeans

log = logging.getLogger("kernwright")

_REGION_CELLS = 64
_MOST_REGIONS = 512  # The shuffle has a piece for each pair of a part and a region.
_PROBES = 8  # Regions in which a row looks for its nearest centroids.
_ROWS_EACH = 64  # Sampled rows per centroid, for k-means.


def solve(solver: Cells, kernel: Kernel, sample: Data, alpha: float, rows: Rows) -> list[Solution]:
    """A solution for each run of the `rows` (see `Rows`), left on the cluster."""
    layout = _place_centroids(solver, kernel, sample, rows)
    shared, count = ray.put(layout), len(layout.regions)
    log.info("Shuffling %s rows to %s cells", f"{rows.count:,}", f"{int(layout.starts()[-1]):,}")
    offers = [scatter(count, _candidate_rows, part, shared, k) for k, part in enumerate(rows.parts)]
    solved = [
        scatter(3, _solve_region, solver, shared, region, alpha, rows.intercepts, *pieces)
        for region, pieces in enumerate(zip(*offers, strict=True))
    ]
    filled = [(shard, positions, account) for shard, positions, account in solved if fetch(account)]
    shards, positions, accounts = zip(*filled, strict=True)
    centroids, found = zip(*gather(list(accounts)), strict=True)
    starts = torch.tensor([0, *map(len, centroids)]).cumsum(0)
    placed = (torch.cat(centroids) + layout.origin).double()
    used = torch.zeros(rows.table_rows, dtype=torch.bool)
    for ref in positions:
        used[fetch(ref)] = True
    left_out = rows.count - int(used.count_nonzero())
    solutions = []
    for run, intercept in enumerate(rows.intercepts):
        columns = slice(run * len(intercept), (run + 1) * len(intercept))
        cells = RemoteCells(intercept.clone(), kernel, placed, starts, shards, columns, positions)
        solutions.append(cell_solution(cells, joined(list(found)), len(placed), left_out))
    return solutions


@dataclass(frozen=True, eq=False)
class RemoteCells(Routed):
    """Cells whose shards are in Ray's object store."""

    shards: Sequence[Ref]
    columns: slice  # Of the shards' coefficients.
    positions: Sequence[Ref] = ()  # During a fit: for each shard, its centers' positions in the table.

    @classmethod
    def of(cls, cells: ShardedCells) -> "RemoteCells":
        """Upload the shards, since the workers need not see the model's folder."""
        shards = [ray.put(cells.read(k)) for k in range(len(cells.digests))]
        return cls(cells.intercept, cells.kernel, cells.centroids, cells.starts, shards, slice(None))

    def __call__(self, x: Tensor) -> Tensor:
        return fetch(self.outputs([ray.put(x.clone())])[0]) if len(x) else self.intercept.repeat(0, 1)

    def outputs(self, parts: list[Ref]) -> list[Ref]:
        """The function's values on each part's encoded rows. Every shard is visited once for them all."""
        router = ray.put(Routed(self.intercept, self.kernel, self.centroids, self.starts))
        routed = [scatter(len(self.shards), Routed.visits, router, x) for x in parts]
        terms = [
            scatter(len(parts), _visit, router, shard, self.columns, *visits)
            for shard, *visits in zip(self.shards, *routed, strict=True)
        ]
        return [submit(_blend, self.intercept, x, *own) for x, *own in zip(parts, *terms, strict=True)]

    def in_memory(self, x: Tensor, place: Tensor) -> CellExpansion:
        """The cells on the rows `x`, given the `place` among them of each position in the table."""
        members, sizes, coef = [], [], []
        for ref, positions in zip(self.shards, self.positions, strict=True):
            shard = fetch(ref).for_outputs(self.columns)
            members.append(place[fetch(positions)][shard.members])
            sizes.append(shard.bounds.diff())
            coef.append(shard.dual_coef)
        bounds = torch.cat([torch.tensor([0]), *sizes]).cumsum(0)
        parts = (self.centroids, torch.cat(members), bounds, torch.cat(coef))
        return CellExpansion(self.intercept, self.kernel, x, *parts)

    def on_disk(self) -> ShardedCells:
        """The cells in a temporary folder. Only one shard at a time passes through memory."""
        folder = Folder()
        digests = tuple(folder.write(fetch(ref).for_outputs(self.columns)) for ref in self.shards)
        return ShardedCells(self.intercept, self.kernel, self.centroids, self.starts, digests, folder)


def _visit(router: Routed, shard: Shard, columns: slice, *parts: Visits) -> list[tuple[Tensor, Tensor]]:
    """For each part, the rows that visit this shard, and its terms in their predictions."""
    joined = Visits(*map(torch.cat, zip(*parts, strict=True)))
    terms = shard.for_outputs(columns)(router.kernel, joined).split([len(part.rows) for part in parts])
    # A view would be pickled with all of its storage.
    return [(part.rows, own.clone()) for part, own in zip(parts, terms, strict=True)]


def _blend(intercept: Tensor, x: Tensor, *visited: tuple[Tensor, Tensor]) -> Tensor:
    rows, terms = map(torch.cat, zip(*visited, strict=True))
    return intercept.repeat(len(x), 1).index_add_(0, rows, terms)


@dataclass(frozen=True)
class _Layout:
    """The centroids of regions and cells, in the kernel's embedding centred at `origin` for float32."""

    kernel: Kernel
    origin: Tensor  # (e,)
    regions: Tensor  # (r, e)
    centroids: tuple[Tensor, ...] = ()  # Of each region's cells.

    def embed(self, x: Tensor) -> Tensor:
        return self.kernel.embed_all(x, torch.float32).sub_(self.origin)

    def starts(self) -> Tensor:
        return torch.tensor([0, *map(len, self.centroids)]).cumsum(0)

    def nearest(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's candidate cells and its squared distances to them, which are infinite for none."""
        starts = self.starts().tolist()
        probes = min(_PROBES, len(self.regions))
        probed = nearest(z, self.regions, probes)[1].ravel()
        distances = z.new_full((len(probed), CANDIDATES), torch.inf)
        cells = torch.zeros(len(probed), CANDIDATES, dtype=torch.int64)
        for region, picks in enumerate(grouped(probed, len(self.regions))):
            count = min(CANDIDATES, len(self.centroids[region]))
            away, near = nearest(z[picks // probes], self.centroids[region], count)
            distances[picks, :count], cells[picks, :count] = away, near + starts[region]
        distances, best = distances.view(len(z), -1).topk(CANDIDATES, largest=False)
        return distances, cells.view(len(z), -1).gather(1, best)


class _Candidates(NamedTuple):
    """One part's candidate rows for one region's cells. NumPy arrays, which Ray passes without a copy."""

    x: np.ndarray  # (m, d)
    y: np.ndarray  # (m, t)
    weight: np.ndarray  # (m,)
    positions: np.ndarray  # (m,)
    query: np.ndarray  # (m,)
    counts: np.ndarray  # (m,) each row's number of candidate cells; the (o,) arrays list them row by row
    cells: np.ndarray  # (o,)
    remoteness: np.ndarray  # (o,)
    own: np.ndarray  # (o,) whether the cell is the row's nearest


def _place_centroids(solver: Cells, kernel: Kernel, sample: Data, rows: Rows) -> _Layout:
    """Two-level k-means: regions on the driver's sample, then each one's centroids on a larger sample."""
    wanted = solver.count(rows.count)
    count = min(-(-wanted // _REGION_CELLS), _MOST_REGIONS)
    z = kernel.embed_all(sample.sample(count * 256).x, torch.float32)
    origin = z.mean(0)
    layout = _Layout(kernel, origin, kmeans(z.sub_(origin), count, sample.generator(), rows_each=256))
    shared, share = ray.put(layout), min(1.0, wanted * _ROWS_EACH / rows.count)
    drawn = [submit(_sample_rows, part, shared, share, k) for k, part in enumerate(rows.parts)]
    density = wanted / (share * rows.count)
    placed = gather(
        [submit(_place_cells, k, density, sample.task.seed, *drawn) for k in range(len(layout.regions))]
    )
    filled = [k for k, centroids in enumerate(placed) if len(centroids)]
    return replace(layout, regions=layout.regions[filled], centroids=tuple(placed[k] for k in filled))


def _sample_rows(part: Part, layout: _Layout, share: float, k: int) -> list[np.ndarray]:
    """A random `share` of the part, embedded, for each region."""
    order = torch.randperm(len(part.data), generator=stream(part.data.task.seed, 0, k))
    z = layout.embed(part.data.x[order[: max(1, round(share * len(order)))]])
    return [z[own].numpy() for own in grouped(nearest(z, layout.regions, 1)[1][:, 0], len(layout.regions))]


def _place_cells(region: int, density: float, seed: int, *drawn: list[np.ndarray]) -> Tensor:
    """A region's centroids: `density` for each of its sampled rows."""
    z = torch.from_numpy(np.concatenate([each[region] for each in drawn]))
    return kmeans(z, max(1, round(density * len(z))), stream(seed, 1, region)) if len(z) else z


def _candidate_rows(part: Part, layout: _Layout, k: int) -> list[_Candidates]:
    """The part's candidate rows for each region."""
    data, starts = part.data, layout.starts()
    found = [layout.nearest(layout.embed(data.x[rows])) for rows in spans(len(data), 65_536)]
    distances, near = (torch.cat(side) for side in zip(*found, strict=True))
    remoteness, cells = remoteness_of(distances, stream(data.task.seed, 2, k)).ravel(), near.ravel()
    regions = torch.searchsorted(starts, cells, right=True) - 1
    regions[remoteness.isinf()] = len(starts)  # No region takes these.
    offers = []
    for start, picks in zip(starts[:-1], grouped(regions, len(starts)), strict=False):
        rows, counts = (picks // near.shape[1]).unique_consecutive(return_counts=True)
        each_row = (values[rows] for values in (data.x, data.y, data.weights(), part.positions, part.query))
        each_offer = ((cells[picks] - start).int(), remoteness[picks], picks % near.shape[1] == 0)
        offers.append(_Candidates(*(values.numpy() for values in (*each_row, counts.byte(), *each_offer))))
    return offers


def _solve_region(
    solver: Cells, layout: _Layout, region: int, alpha: float, intercepts: Tensor, *pieces: _Candidates
) -> tuple[Shard | None, Tensor | None, tuple[Tensor, Exact] | None]:
    """The region's shard, with columns for each run; its rows' positions; its centroids and diagnostics."""
    fields = (torch.from_numpy(np.concatenate(field)) for field in zip(*pieces, strict=True))
    x, y, weight, positions, query, counts, to, remoteness, own = fields
    centroids, row_of = layout.centroids[region], torch.repeat_interleave(counts.long())
    taken = solver.admit(to, remoteness, to[own].bincount(minlength=len(centroids)))
    if not (used := [k for k, offers in enumerate(taken) if len(offers)]):
        return None, None, None
    kept = row_of[torch.cat(taken)].unique()
    kept = kept[query[kept].int().argsort(stable=True)]  # A nested solve needs the support rows first.
    place = torch.empty(len(x), dtype=torch.int64).index_copy_(0, kept, torch.arange(len(kept)))
    cells = [place[row_of[taken[k]]].sort().values for k in used]
    x, y = x[kept], y[kept]
    runs = torch.arange(len(intercepts)).repeat_interleave(y.shape[1])
    within = ~query[kept, None] | (runs > 0)
    rhs = (y.repeat(1, len(intercepts)) - intercepts.ravel()) * within
    members, bounds, found = solve_cells(layout.kernel, x, alpha / weight[kept], rhs, within, cells)
    account = (centroids[used], replace(found, coef=torch.empty(0)))
    return Shard(x, members, bounds, found.coef), positions[kept], account
