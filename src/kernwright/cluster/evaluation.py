"""Evaluating machines on rows that lie on the cluster. For sharded cells, rows travel to their shards."""

import operator
from dataclasses import dataclass, replace

import ray
import torch
from torch import Tensor

from kernwright.cluster.tasks import Ref, fetch, scatter, submit
from kernwright.expansions import Expansion
from kernwright.expansions.shards import Routed, Shard, ShardedCells, Visits


@dataclass(frozen=True, eq=False)
class RemoteCells(Routed):
    """Cells whose shards are in the object store."""

    shards: list[Ref]
    columns: slice  # Of the shards' coefficients.

    def __call__(self, x: Tensor) -> Tensor:
        return fetch(self.outputs([ray.put(x.clone())])[0]) if len(x) else self.intercept.repeat(0, 1)

    def outputs(self, parts: list[Ref]) -> list[Ref]:
        """The function's values on each part's encoded rows. Every shard is visited once for them all."""
        router = ray.put(Routed(self.intercept, self.kernel, self.centroids, self.starts))
        routed = [scatter(1 + len(self.shards), route_rows, router, x) for x in parts]
        visits, *pieces = zip(*routed, strict=True)
        values = [
            scatter(len(parts), visit_shard, router, shard, self.columns, *own)
            for shard, own in zip(self.shards, pieces, strict=True)
        ]
        return [submit(blend_cells, self.intercept, *own) for own in zip(visits, *values, strict=True)]


def outputs(expansion: Expansion, parts: list[Ref]) -> list[Ref]:
    """Any expansion's values on each part's encoded rows."""
    if not isinstance(expansion, ShardedCells):
        shared = ray.put(expansion)
        return [submit(operator.call, shared, x) for x in parts]
    # The workers need not see the model's folder.
    shards = [ray.put(expansion.read(k)) for k in range(len(expansion.digests))]
    routing = (expansion.intercept, expansion.kernel, expansion.centroids, expansion.starts)
    return RemoteCells(*routing, shards, slice(None)).outputs(parts)


def route_rows(router: Routed, x: Tensor) -> list[object]:
    visits = router.visits(x)
    pieces = [(x[rows], cells.clone()) for rows, cells in visits.by_shard()]
    return [(replace(visits, cells=visits.cells.new_empty(0)), len(x)), *pieces]


def visit_shard(router: Routed, shard: Shard, columns: slice, *pieces: tuple[Tensor, Tensor]) -> list[Tensor]:
    x, cells = (torch.cat(side) for side in zip(*pieces, strict=True))
    values = replace(shard, dual_coef=shard.dual_coef[:, columns])(router.kernel, x, cells)
    # A view would be pickled with all of its storage.
    return [own.clone() for own in values.split([len(piece) for piece, _ in pieces])]


def blend_cells(intercept: Tensor, routed: tuple[Visits, int], *values: Tensor) -> Tensor:
    visits, n = routed
    return intercept + visits.blend(list(values), n)
