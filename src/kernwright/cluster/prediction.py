"""Predicting every row of a table on the cluster."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa
import ray
import ray.data
import torch
from torch import Tensor

from kernwright.cluster.evaluation import outputs
from kernwright.cluster.table import Table
from kernwright.cluster.tasks import plain_errors, submit
from kernwright.fit.stacking import Fusion
from kernwright.model import Model
from kernwright.model.outputs import answer_columns
from kernwright.model.variants import routed_raw


def predict(model: Model, table: Table, keep: list[str]) -> ray.data.Dataset:
    """The `keep` columns and the answers, in the table's order."""
    columns = list(dict.fromkeys([*model.schema.needed_in(table.names), *keep]))
    # Only what encodes rows, and turns raw predictions into answers, goes to every task.
    bare = ray.put(replace(model, machines=(), training=None, summaries={}, structure=None))
    encoded = [table.apply(k, 2, columns, _encode, bare, keep) for k in range(len(table.cuts))]
    if model.structure and model.structure.variants:  # One machine fitted it, so each worker can hold it.
        whole = ray.put(model)
        answers = [submit(_answer_by_kind, kept, x, whole) for x, kept in encoded]
    else:
        each = [outputs(machine.solution.expansion, [x for x, _ in encoded]) for machine in model.machines]
        weights = torch.tensor([machine.weight for machine in model.machines], dtype=torch.float64)
        fusion = Fusion(tuple(machine.calibration for machine in model.machines), weights)
        answers = [
            submit(answer_rows, kept, x, bare, fusion, *own)
            for (x, kept), *own in zip(encoded, *each, strict=True)
        ]
    with plain_errors():
        dataset = ray.data.from_arrow_refs(answers)
    dataset.context.execution_options.preserve_order = True
    return dataset


def _encode(frame: pd.DataFrame, model: Model, keep: list[str]) -> tuple[Tensor, pd.DataFrame]:
    return model.encoder(torch.from_numpy(model.schema.encode(frame))), frame[keep]


def answer_rows(kept: pd.DataFrame, x: Tensor, model: Model, fusion: Fusion, *values: Tensor) -> pa.Table:
    return _table(kept, model, fusion.mix(fusion.members(torch.stack(values))) + model.carried(x))


def _answer_by_kind(kept: pd.DataFrame, x: Tensor, model: Model) -> pa.Table:
    return _table(kept, model, routed_raw(model, x))


def _table(kept: pd.DataFrame, model: Model, raw: Tensor) -> pa.Table:
    answers = kept.assign(**answer_columns(model, raw))
    return pa.Table.from_pandas(answers, preserve_index=False).replace_schema_metadata()
