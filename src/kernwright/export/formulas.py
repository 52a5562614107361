"""The pieces of kernels' formulas, and the encodings that kernels share, in ONNX."""

import math

import numpy as np
import torch
from torch import Tensor

from kernwright.export.graph import Value
from kernwright.kernels.encodings.dense import ABSURD, Dense, Indicators
from kernwright.kernels.encodings.ramps import Ramps
from kernwright.kernels.radial.base import FAR, ZERO


def squared_distances(a: Value, b: Value, scale: float = 1.0, shift: float = 0.0) -> Value:
    """scale × |a_i - b_j|² + shift, with the norms carried inside one matrix product."""
    mine, theirs = (a * a).sum(keep=True), (b * b).sum(keep=True)
    right = a.graph.join([b * (-2 * scale), theirs * 0.0 + scale, theirs * scale + shift])
    return products(a.graph.join([a, mine, mine * 0.0 + 1.0]), right)


def totals(values: Value, slot: Tensor) -> Value:
    """The sum of the columns in each slot."""
    slots = np.arange(int(slot.max()) + 1)
    return values @ values.graph("Equal", slot[:, None], slots).to()


def count_below(table: np.ndarray | Tensor, values: Value, *, or_equal: bool = False) -> Value:
    """For each value (n, k), how many in its column's sorted row of the `table` (k, m) lie below it.

    It bisects, since ONNX has no sorted search.
    """
    (columns, length), graph = table.shape, values.graph
    stored, starts = graph.constant(table.reshape(-1)), np.arange(columns) * length - 1
    found = graph.constant(np.zeros(columns, np.int64))
    for power in reversed(range(length.bit_length())):
        tried = (found + 2**power).then("Min", length)
        passed = values.then("GreaterOrEqual" if or_equal else "Greater", stored.take(tried + starts, 0))
        found = graph("Where", passed, tried, found)
    return found


def products(a: Value, b: Value) -> Value:
    return a.then("Gemm", b, transB=1)


def apart(squared: Value) -> Value:
    return squared * (squared > ZERO[torch.float64]).to()


def raised(values: Value, power: float) -> Value:
    """Runtimes vectorize Exp and Log in float64, but not Pow."""
    return values if power == 1 else (values.at_least(1e-300).then("Log") * power).then("Exp")


def decay(r: Value) -> Value:
    return r.then("Min", FAR).then("Neg").then("Exp")


def matern(squared: Value, nu: float, length: float = 1.0) -> Value:
    if nu == math.inf:
        return decay(squared * (0.5 / length**2))
    r = (apart(squared) * (2 * nu / length**2)).then("Sqrt").then("Min", FAR)
    return decay(r) * (1.0 if nu == 0.5 else 1.0 + r if nu == 1.5 else 1.0 + r + r * r / 3.0)


def indicators_of(indicators: Indicators, x: Value) -> list[Value]:
    parts = [x.take(indicators.level_of).then("Equal", indicators.code).to()] if len(indicators.code) else []
    return parts + ([x.take(indicators.gap_of).gaps().to()] if len(indicators.gap_of) else [])


def dense_of(dense: Dense, x: Value, *, centred: bool = False) -> Value:
    """`Dense.__call__`."""
    z = x.take(dense.numbers).filled(dense.mean)
    if dense.scale:
        z = ((z - dense.mean) / dense.spread).then("Clip", -ABSURD, ABSURD)
    elif centred:
        z = z - dense.mean
    return x.graph.join([z, *indicators_of(dense.indicators, x)])


def ramps_of(ramps: Ramps, x: Value) -> Value:
    """`Ramps.__call__`."""
    rises = ((x.filled(ramps.median).take(ramps.ramp_of) - ramps.start) / ramps.run).then("Clip", 0.0, 1.0)
    return x.graph.join([rises, *indicators_of(ramps.indicators, x)])
