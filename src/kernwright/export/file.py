"""The ONNX file: its inputs, its outputs and its description."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, ValueInfoProto, helper

from kernwright import __version__
from kernwright.data.files import atomic_write
from kernwright.errors import InputError
from kernwright.export.check import require_agreement
from kernwright.export.columns import encode, inputs_of, with_added_columns
from kernwright.export.distribution import spreads
from kernwright.export.familiarity import familiarity, has_reference
from kernwright.export.graph import DOUBLE, INT64, ML, STRING, Graph, Value
from kernwright.export.machines import members_and_raw
from kernwright.export.variants import by_kind
from kernwright.model import Model
from kernwright.model.outputs import positive_class
from kernwright.runtime.memory import size_text
from kernwright.uncertainty.conformal import is_calibrated

_OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid(ML, 4)]
_IR_VERSION = 9
_LARGEST = 1_900_000_000  # Protocol buffers stop at 2 GiB, and the trees need some of that.

Output = tuple[Value, int, list[int]]  # With its type, and its shape after the rows.


@torch.no_grad()
def write_onnx(
    model: Model, path: str | os.PathLike[str], *, rows: bool, coverage: float | None, rate: float | None
) -> Path:
    """Write the model's graph, once onnxruntime has been seen to agree with it. `rows` allows it rows."""
    inputs = inputs_of(model)
    names = {each.name for each in inputs}
    graph = Graph(_free("_", names, as_prefix=True))
    answers = _answers(model, encode(graph, model), coverage, rate)
    outputs = [_output(_free(name, names), *found) for name, found in answers.items()]
    if graph.size > _LARGEST:
        raise InputError(
            f"This model takes {size_text(graph.size)}, but an ONNX file holds 2 GB. Compress it first."
        )
    if model.holds_rows and not rows:
        raise InputError(
            "This model holds its training rows, and its ONNX file would give them away. Compress it first "
            "(compress, or export --compress), or pass rows=True (--rows) to export it with them."
        )
    described = [
        helper.make_tensor_value_info(each.name, each.kind, ["rows"], each.meaning) for each in inputs
    ]
    proto = helper.make_model(
        helper.make_graph(
            [*(node for node, _ in graph.ahead.values()), *graph.nodes],
            "kernwright",
            described,
            outputs,
            list(graph.constants.values()),
        ),
        opset_imports=_OPSETS,
        ir_version=_IR_VERSION,
        producer_name="kernwright",
        producer_version=__version__,
        doc_string=f"Fitted on data whose SHA-256 starts {model.provenance['data_sha256'][:16]}.",
    )
    facts: dict[str, Any] = {"targets": model.target_names}
    facts |= {
        name: it
        for name, output, it in (("coverage", "lower", coverage), ("rate", "abstain", rate))
        if output in answers
    }
    if model.classes is not None:
        facts["classes"] = labels = _labels(model).tolist()
        facts |= {"positive": labels[positive_class(model)]} if len(labels) == 2 else {}
    helper.set_model_props(proto, {name: json.dumps(value) for name, value in facts.items()})
    content = proto.SerializeToString()
    with atomic_write(path, private=model.holds_rows) as temporary:
        require_agreement(content, model, inputs, list(answers), coverage)
        temporary.write_bytes(content)
    return Path(path)


def _free(name: str, taken: set[str], *, as_prefix: bool = False) -> str:
    """Inputs, outputs and inner values share one set of names, and the user's come first."""
    while any(other.startswith(name) for other in taken) if as_prefix else name in taken:
        name += "_"
    return name


def _output(name: str, value: Value, kind: int, shape: list[int]) -> ValueInfoProto:
    value.graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


def _answers(model: Model, x: Value, coverage: float | None, rate: float | None) -> dict[str, Output]:
    """Every output. Those for which the model lacks the calibration are left out."""
    graph, width, name = x.graph, len(model.baseline), model.schema.exposure_column
    exposure = Value(graph, name).with_axis() if name else x.take([0]).gaps().to() * 0.0 + 1.0
    spread = coverage is not None and model.classes is None and is_calibrated(model)
    doubted = rate is not None and has_reference(model)

    def packed(each: Model, pick: Callable[[Value], Value]) -> Value:
        members, raw = members_and_raw(each, rows := with_added_columns(each, own := pick(x)))
        ends = spreads(each, rows, members, raw, pick(exposure), coverage or 0) if spread else []
        return graph.join([raw, *ends, *([familiarity(each, own)] if doubted else [])])

    found = by_kind(model, x, packed)
    raw = found.take(np.arange(width))
    answers = _predictions(model, raw, exposure) | {"raw": (raw, DOUBLE, [width])}
    for k, output in enumerate(("lower", "upper", "std") if spread else (), 1):
        answers[output] = _numbers(model, found.take(np.arange(width) + k * width))
    if doubted:
        answers["abstain"] = found.take(-1).then("LessOrEqual", float(rate or 0)), TensorProto.BOOL, []
    return answers


def _numbers(model: Model, values: Value) -> Output:
    flat = model.flat or model.loss.censored
    return (values.take(0), DOUBLE, []) if flat else (values, DOUBLE, [len(model.baseline)])


def _predictions(model: Model, raw: Value, exposure: Value) -> dict[str, Output]:
    """What `predict` and `predict_proba` give."""
    graph, width = raw.graph, len(model.baseline)
    if model.classes is not None:
        chances, labels = raw.then("Softmax", axis=1), _labels(model)
        chosen = raw.then("ArgMax", axis=1, keepdims=0)
        if model.threshold is not None:
            positive = positive_class(model)
            chosen = chances.take(positive).then("GreaterOrEqual", float(model.threshold)).to(INT64)
            labels = labels[[1 - positive, positive]]
        kind = STRING if labels.dtype == object else helper.np_dtype_to_tensor_dtype(labels.dtype)
        prediction = graph.constant(labels).take(chosen, 0)
        return {"prediction": (prediction, kind, []), "probabilities": (chances, DOUBLE, [width])}
    answer = raw.then("Exp") if model.loss.logarithmic and not model.loss.censored else raw
    return {"prediction": _numbers(model, answer * exposure)}


def _labels(model: Model) -> np.ndarray:
    """The classes as booleans, whole numbers or floats if they are those, and else as text."""
    assert model.classes is not None
    kind = {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}.get(model.classes.dtype.kind)
    return (
        model.classes.astype(kind)
        if kind
        else np.array([str(label) for label in model.classes], dtype=object)
    )
