"""The ONNX file and its description. One that disagrees with its model is never written."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
from onnx import ValueInfoProto, helper
from torch import Tensor

from kernwright import __version__
from kernwright.data.files import atomic_write
from kernwright.errors import InputError, one_warning
from kernwright.export.answers import answers_of
from kernwright.export.columns import encode, inputs_of, is_text
from kernwright.export.graph import BOOL, DOUBLE, INT64, ML, Graph
from kernwright.export.tracing import value_of
from kernwright.model import Model
from kernwright.model.outline import typical_rows
from kernwright.model.outputs import positive_class
from kernwright.model.variants import routed_raw
from kernwright.runtime.memory import size_text
from kernwright.uncertainty.conformal import ask, encoded_with_exposure

_OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid(ML, 4)]
_IR_VERSION = 9
_LARGEST = 1_900_000_000  # Protocol buffers stop at 2 GiB, and the trees need some of that.
_CHECKED_ROWS = 64
_TOLERANCE = {"raw": 1e-5, "upper": 1e-3}  # Of their spread. A posterior variance is a small difference.


@torch.no_grad()
def write_onnx(
    model: Model, path: str | os.PathLike[str], *, rows: bool, coverage: float | None, rate: float | None
) -> Path:
    """Write the model's graph, once onnxruntime has been seen to agree with it. `rows` allows it rows."""
    inputs = inputs_of(model)
    names = {each.name for each in inputs}
    graph = Graph(_free("_", names, as_prefix=True))
    answers = answers_of(model, encode(graph, model), coverage, rate)
    outputs = [_output(model, _free(name, names), found) for name, found in answers.items()]
    if graph.size > _LARGEST:
        raise InputError(
            f"This model takes {size_text(graph.size)}, but an ONNX file holds 2 GB. Compress it first."
        )
    if model.holds_rows and not rows:
        raise InputError(
            "This model holds its training rows, and its ONNX file would give them away. Compress it first "
            "(compress, or export --compress), or pass rows=True (--rows) to export it with them."
        )
    nodes = [*(node for node, _ in graph.ahead.values()), *graph.nodes]
    proto = helper.make_model(
        helper.make_graph(nodes, "kernwright", inputs, outputs, list(graph.constants.values())),
        opset_imports=_OPSETS,
        ir_version=_IR_VERSION,
        producer_name="kernwright",
        producer_version=__version__,
        doc_string=f"Fitted on data whose SHA-256 starts {model.provenance['data_sha256'][:16]}.",
    )
    facts: dict[str, Any] = {"targets": model.target_names}
    facts |= {"coverage": coverage} if "lower" in answers else {}
    facts |= {"rate": rate} if "abstain" in answers else {}
    if model.classes is not None:
        facts["classes"] = labels = _labels(model).tolist()
        facts |= {"positive": labels[positive_class(model)]} if len(labels) == 2 else {}
    helper.set_model_props(proto, {name: json.dumps(value) for name, value in facts.items()})
    content = proto.SerializeToString()
    with atomic_write(path, private=model.holds_rows) as temporary:
        _require_agreement(content, model, list(answers), coverage)
        temporary.write_bytes(content)
    return Path(path)


def _free(name: str, taken: set[str], *, as_prefix: bool = False) -> str:
    """Inputs, outputs and inner values share one set of names, and the user's come first."""
    while any(other.startswith(name) for other in taken) if as_prefix else name in taken:
        name += "_"
    return name


def _output(model: Model, name: str, values: Tensor) -> ValueInfoProto:
    """Give out float64 or booleans as they are, and the positions of classes as their labels."""
    value, kind = value_of(values), DOUBLE
    if values.dtype == torch.bool:
        value, kind = value.to(BOOL), BOOL
    elif values.dtype == torch.int64:
        value = value.graph.constant(labels := _labels(model)).take(value.to(INT64), 0)
        kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    value.graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
    return helper.make_tensor_value_info(name, kind, ["rows", *values.shape[1:]])


def _labels(model: Model) -> np.ndarray:
    """The classes as booleans, whole numbers or floats if they are those, and else as text."""
    assert model.classes is not None
    kind = {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}.get(model.classes.dtype.kind)
    return model.classes.astype(kind) if kind else np.array(list(map(str, model.classes)), dtype=object)


def _require_agreement(content: bytes, model: Model, outputs: list[str], coverage: float | None) -> None:
    """Run the graph beside the model on typical rows: its raw predictions, and any intervals' upper ends."""
    table = model.schema.decode(typical_rows(model)[:_CHECKED_ROWS].numpy())
    if exposure := model.schema.exposure_column:
        table[exposure] = 1.0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    cells = {it.name: _cells(table[it.name], is_text(it)) for it in model.schema.needed}
    found = dict(zip(outputs, session.run(None, cells), strict=True))
    unused = {name: np.nan for name in model.schema.columns if name not in table}
    with one_warning(silent=True):  # These rows are our own.
        x, ones = encoded_with_exposure(model, table.assign(**unused)[list(model.schema.columns)])
    expected = {"raw": routed_raw(model, x)}
    if "upper" in found:
        expected["upper"] = ask(model, x, ones, lambda it, *_: it.interval(coverage or 0)[:, 1])
    for name, each in expected.items():
        values = each.numpy()
        miss = np.abs(found[name].reshape(values.shape) - values)
        if not (miss <= _TOLERANCE[name] * values.std(0) + 1e-9 * np.abs(values).max(0) + 1e-12).all():
            raise InputError(
                f"This model cannot be exported to ONNX: under onnxruntime {onnxruntime.__version__} its "
                f"output {name!r} would be off by up to {miss.max():.2g}. Nothing was written."
            )


def _cells(column: pd.Series, as_text: bool) -> np.ndarray:
    """A decoded column in the form that the input describes."""
    if as_text:
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], dtype=object)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64)
    return np.array([_number(cell) for cell in column])


def _number(cell: Any) -> float:
    if hasattr(cell, "hour") and not pd.isna(cell):
        return (3600 * cell.hour + 60 * cell.minute + cell.second) / 3600
    return np.nan if pd.isna(cell) else float(cell)
