"""Giving each row the model of its kind, in ONNX. See `model/variants.py`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from kernwright.export.graph import INT64, ML, Value
from kernwright.export.tracing import traced, value_of
from kernwright.model import Model
from kernwright.model.variants import LATER, NEW

_STEPS, _PRIME = 2.0**40, 2**31 - 1  # A key is cut into so many steps of its range, and hashed.


def by_kind(model: Model, x: Tensor, answer: Callable[[Model, Tensor], Tensor]) -> Tensor:
    """`answer(model, rows)`, (rows, k), for each kind of row, put back in the rows' order."""
    if model.structure is None or not model.structure.variants:
        return answer(model, x)
    graph, kinds = value_of(x).graph, _kinds(model, value_of(x))
    marks = [(it.model, kinds.then("Equal", it.kind)) for it in model.structure.variants]
    rest = graph("Sum", *(marked.to() for _, marked in marks)).then("Equal", 0.0)
    places, parts = [], []
    for each, marked in [(model, rest), *marks]:
        places.append(marked.then("NonZero").take(0, 0))
        parts.append(answer(each, traced(value_of(x).take(places[-1], 0), x.shape[1])))
    order = graph.join(places, 0)
    _, back = graph.several(2, "TopK", order, order.rows(), largest=0)
    return traced(value_of(torch.cat(parts)).take(back, 0), parts[0].shape[1])


def _kinds(model: Model, x: Value) -> Value:
    assert model.structure is not None
    known, time, features = model.kept.data.x.numpy(), model.structure.time, model.schema.features
    kinds = x.take(0).gaps().to(INT64) * 0
    # A date's cycles and a level's text follow from its other features.
    if keys := [j for j in model.structure.keys if features[j].role != "cycle" and not features[j].payload]:
        low, high = (np.nan_to_num(end.reduce(known[:, keys])) for end in (np.fmin, np.fmax))
        unit = _STEPS / np.where(high > low, high - low, 1)
        factors = np.random.default_rng(0).integers(1, 2**20, len(keys))
        steps = np.nan_to_num((known[:, keys] - low) * unit, nan=-_STEPS).round().astype(np.int64)
        hashes = np.unique(steps % _PRIME @ factors)
        own = ((x.take(keys) - low) * unit).filled(-_STEPS).then("Clip", -2 * _STEPS, 2 * _STEPS)
        listed = {"keys_int64s": hashes.tolist(), "values_int64s": [0] * len(hashes), "default_int64": NEW}
        hashed = own.then("Round").to(INT64).then("Mod", _PRIME) @ factors
        kinds = hashed.then("LabelEncoder", domain=ML, **listed)
    if time is not None:
        kinds = kinds + x.take(time).then("LessOrEqual", known[:, time].max()).then("Not").to(INT64) * LATER
    return kinds
