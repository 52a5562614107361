"""Predicting on the cluster. The model travels to the rows, but rows travel to the shards of a large one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
import ray
import ray.data
import torch
from torch import Tensor

from kernwright.cluster.table import Table
from kernwright.cluster.tasks import Ref, fetch, plain_errors, scatter, submit
from kernwright.data.columns.schema import Schema
from kernwright.expansions.shards import Routed, Shard, ShardedCells, Visits
from kernwright.losses import Calibration
from kernwright.model import Model
from kernwright.model.encoder import TargetEncoder
from kernwright.model.outputs import answer_columns
from kernwright.model.variants import routed_raw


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


def _visit(router: Routed, shard: Shard, columns: slice, *parts: Visits) -> list[tuple[Tensor, Tensor]]:
    """For each part, the rows that visit this shard, and its terms in their predictions."""
    joined = Visits(*map(torch.cat, zip(*parts, strict=True)))
    terms = shard.for_outputs(columns)(router.kernel, joined).split([len(part.rows) for part in parts])
    # A view would be pickled with all of its storage.
    return [(part.rows, own.clone()) for part, own in zip(parts, terms, strict=True)]


def _blend(intercept: Tensor, x: Tensor, *visited: tuple[Tensor, Tensor]) -> Tensor:
    rows, terms = map(torch.cat, zip(*visited, strict=True))
    return intercept.repeat(len(x), 1).index_add_(0, rows, terms)


def predict(model: Model, table: Table, keep: list[str]) -> ray.data.Dataset:
    """The `keep` columns and the answers, in the table's order."""
    columns = list(dict.fromkeys([*model.schema.needed_in(table.names), *keep]))
    encoding = ray.put(model.schema), ray.put(model.encoder)
    encoded = [scatter(2, *part.task(_encode, columns), *encoding, keep) for part in table.parts]
    whole, scales, outputs = [], [], []
    for machine in model.machines:
        if isinstance(cells := machine.solution.expansion, ShardedCells):
            scales.append((machine.weight, machine.calibration))
            outputs.append(RemoteCells.of(cells).outputs([x for x, _ in encoded]))
        else:
            whole.append(machine)
    if not (model.structure and model.structure.variants):  # Only variants need the training rows.
        model = replace(model, training=None, structure=None)
    shared = ray.put(replace(model, machines=tuple(whole), summaries={}))
    answers = [
        submit(_answer, shared, x, kept, scales, *own)
        for (x, kept), *own in zip(encoded, *outputs, strict=True)
    ]
    with plain_errors():
        dataset = ray.data.from_arrow_refs(answers)
    dataset.context.execution_options.preserve_order = True
    return dataset


def _encode(
    frame: pd.DataFrame, schema: Schema, encoder: TargetEncoder, keep: list[str]
) -> tuple[Tensor, pd.DataFrame]:
    return encoder(torch.from_numpy(schema.encode(frame))), frame[keep]


def _answer(
    model: Model, x: Tensor, kept: pd.DataFrame, scales: list[tuple[float, Calibration]], *outputs: Tensor
) -> pa.Table:
    """A part's answers. `model` lacks its sharded machines, whose `outputs` were computed elsewhere."""
    raw = routed_raw(model, x)
    for (weight, calibration), output in zip(scales, outputs, strict=True):
        raw += weight * calibration(output)
    answers = kept.assign(**answer_columns(model, raw))
    return pa.Table.from_pandas(answers, preserve_index=False).replace_schema_metadata()
