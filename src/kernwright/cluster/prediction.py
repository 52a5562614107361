"""Predicting every row of a table on the cluster."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa
import ray
import ray.data
import torch
from torch import Tensor

from kernwright.cluster.evaluation import outputs
from kernwright.cluster.table import Table
from kernwright.cluster.tasks import plain_errors, submit
from kernwright.fitting.fusion import Fusion
from kernwright.model import Model
from kernwright.model.edges import Edges
from kernwright.model.level_means import LevelMeans
from kernwright.tables import Schema

#: From raw predictions (n, t) to the output's columns.
Answer = Callable[[Tensor], dict[str, Any]]


def predict(model: Model, table: Table, keep: list[str], answer: Answer) -> ray.data.Dataset:
    """The `keep` columns and the answers, in the table's order."""
    columns = list(dict.fromkeys([*model.schema.needed_in(table.names), *keep]))
    setting = (ray.put(model.schema), ray.put(model.level_means), keep)
    encoded = [table.apply(k, 2, columns, _encode, *setting) for k in range(len(table.cuts))]
    each = [outputs(machine.solution.expansion, [x for x, _ in encoded]) for machine in model.machines]
    weights = torch.tensor([machine.weight for machine in model.machines], dtype=torch.float64)
    fusion = Fusion(tuple(machine.calibration for machine in model.machines), weights)
    answers = [
        submit(answer_rows, kept, x, model.edges, fusion, answer, *own)
        for (x, kept), *own in zip(encoded, *each, strict=True)
    ]
    with plain_errors():
        dataset = ray.data.from_arrow_refs(answers)
    dataset.context.execution_options.preserve_order = True
    return dataset


def _encode(
    frame: pd.DataFrame, schema: Schema, level_means: LevelMeans, keep: list[str]
) -> tuple[Tensor, pd.DataFrame]:
    return level_means(torch.from_numpy(schema.encode(frame))), frame[keep]


def answer_rows(
    kept: pd.DataFrame, x: Tensor, edges: Edges | None, fusion: Fusion, answer: Answer, *values: Tensor
) -> pa.Table:
    columns = answer(fusion.mix(fusion.members(torch.stack(values))) + (edges(x) if edges else 0))
    return pa.Table.from_pandas(kept.assign(**columns), preserve_index=False).replace_schema_metadata()
