"""The ONNX file: its inputs, its outputs and its description."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ValueInfoProto, helper
from torch import Tensor

from kernwright import __version__
from kernwright.data.files import atomic_write
from kernwright.errors import InputError
from kernwright.export.check import require_agreement
from kernwright.export.columns import encode, inputs_of
from kernwright.export.evidence import familiarity, has_reference, spreads
from kernwright.export.graph import BOOL, DOUBLE, INT64, ML, STRING, Graph, Value
from kernwright.export.machines import output
from kernwright.export.tracing import in_blocks, traced, value_of
from kernwright.export.variants import by_kind
from kernwright.model import Model
from kernwright.model.outputs import decided, positive_class
from kernwright.runtime.memory import size_text
from kernwright.uncertainty.conformal import is_calibrated

_OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid(ML, 4)]
_IR_VERSION = 9
_LARGEST = 1_900_000_000  # Protocol buffers stop at 2 GiB, and the trees need some of that.
_HELD = 64  # Low, for blocks of many rows: cells embed their centers again for each block.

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
    nodes = [*(node for node, _ in graph.ahead.values()), *graph.nodes]
    proto = helper.make_model(
        helper.make_graph(nodes, "kernwright", described, outputs, list(graph.constants.values())),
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


def _answers(model: Model, x: Tensor, coverage: float | None, rate: float | None) -> dict[str, Output]:
    """Every output. Those for which the model lacks the calibration are left out."""
    graph, targets, name = value_of(x).graph, len(model.baseline), model.schema.exposure_column
    exposure = traced(Value(graph, name))[:, None] if name else x.new_ones(len(x), 1)
    ranged = coverage is not None and model.classes is None and is_calibrated(model)
    doubted = rate is not None and has_reference(model)
    width = targets * (4 if ranged else 1) + doubted

    def side_by_side(each: Model, rows: Tensor) -> Tensor:
        """The raw prediction, any spreads and any familiarity, of features that end with the exposure."""
        own = each.encoder(rows[:, :-1])
        members = [output(machine, own) for machine in each.machines]
        raw = each.carried(own) + sum(m.weight * it for m, it in zip(each.machines, members, strict=True))
        ends = [spreads(each, own, rows[:, -1:], raw, members, coverage or 0)] if ranged else []
        return torch.cat([raw, *ends, *([familiarity(each, rows[:, :-1])] if doubted else [])], 1)

    def answer(each: Model, rows: Tensor) -> Tensor:
        return in_blocks(rows, partial(side_by_side, each), held=_HELD, width=width)

    found = by_kind(model, torch.cat([x, exposure], 1), answer)
    raw, *spread = found.split(targets, 1)
    answers = _predictions(model, raw, exposure) | {"raw": (value_of(raw), DOUBLE, [targets])}
    for name, values in zip(("lower", "upper", "std") if ranged else (), spread, strict=False):
        answers[name] = _numbers(model, values)
    if doubted:
        answers["abstain"] = value_of(found[:, -1] <= float(rate or 0)).to(BOOL), BOOL, []
    return answers


def _numbers(model: Model, values: Tensor) -> Output:
    shown = values[:, 0] if model.flat or model.loss.censored else values
    return value_of(shown), DOUBLE, list(shown.shape[1:])


def _predictions(model: Model, raw: Tensor, exposure: Tensor) -> dict[str, Output]:
    """What `predict` and `predict_proba` give."""
    answer = model.loss.answer(raw)
    if model.classes is None:
        return {"prediction": _numbers(model, answer * exposure)}
    labels, chosen = _labels(model), value_of(decided(model, raw)).to(INT64)
    kind = STRING if labels.dtype == object else helper.np_dtype_to_tensor_dtype(labels.dtype)
    prediction = chosen.graph.constant(labels).take(chosen, 0)
    return {"prediction": (prediction, kind, []), "probabilities": (value_of(answer), DOUBLE, [len(labels)])}


def _labels(model: Model) -> np.ndarray:
    """The classes as booleans, whole numbers or floats if they are those, and else as text."""
    assert model.classes is not None
    kind = {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}.get(model.classes.dtype.kind)
    return model.classes.astype(kind) if kind else np.array(list(map(str, model.classes)), dtype=object)
