"""Each kernel's `forward`, in ONNX."""

import math
import operator
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from kernwright.export.embeddings import built_in, refusal
from kernwright.export.graph import Value
from kernwright.kernels.radial import Radial

_ZERO = 1e-11  # As in `Radial`: rounding leaves equal rows a squared distance below this.
_FAR = 60.0
_MEMORY = 0.1


def block(kernel: Any, a: Value, b: Value) -> Value:
    """k(a_i, b_j), (n, m), of embedded rows."""
    match built_in(kernel):
        case "matern":
            return _matern(squared_distances(a, b), kernel.nu)
        case "bank":
            squared, lengths = squared_distances(a, b), kernel.log_length_scales_.exp().tolist()
            pairs = zip(kernel.log_weights_.softmax(0).tolist(), lengths, strict=True)
            return a.graph("Sum", *(weight * _matern(squared, kernel.nu, length) for weight, length in pairs))
        case "yat":
            top = _products(a, b) + kernel.log_bias_.exp()
            return top * top / (squared_distances(a, b).then("Max", 0.0) + kernel.log_eps_.exp())
        case "linear":
            return _products(a, b) + float(kernel.bias)
        case "additive":
            return _products(a, b)
        case "spectral":
            return _spectral(kernel, a, b)
        case "leaf":
            return a.with_axis(1).then("Equal", b).to().then("ReduceMean", [2], keepdims=0)
        case "sum" | "mixture":
            pairs = zip(kernel.coefficients().tolist(), _part_blocks(kernel, a, b), strict=True)
            return a.graph("Sum", *(weight * values for weight, values in pairs))
        case "product" | "columns":
            return reduce(operator.mul, _part_blocks(kernel, a, b))
    if isinstance(kernel, Radial):
        return _decay(_apart(squared_distances(a, b)) ** (float(kernel.exponent()) / 2))
    raise refusal(kernel)


def squared_distances(a: Value, b: Value) -> Value:
    return (a * a).sum(keep=True) + (b * b).sum() + a.then("Gemm", b, alpha=-2.0, transB=1)


def part_columns(kernel: Any) -> list[np.ndarray]:
    """Where each part of a composite lies in its embedding."""
    return [np.arange(start, stop) for start, stop in pairwise(accumulate(kernel.widths_, initial=0))]


def _part_blocks(kernel: Any, a: Value, b: Value) -> list[Value]:
    return [
        block(part, a.take(own), b.take(own))
        for part, own in zip(kernel.parts(), part_columns(kernel), strict=True)
    ]


def _products(a: Value, b: Value) -> Value:
    return a.then("Gemm", b, transB=1)


def _apart(squared: Value) -> Value:
    return squared * (squared > _ZERO).to()


def _decay(r: Value) -> Value:
    return r.then("Min", _FAR).then("Neg").then("Exp")


def _matern(squared: Value, nu: float, length: float = 1.0) -> Value:
    if nu == math.inf:
        return _decay(squared * (0.5 / length**2))
    r = (_apart(squared) * (2 * nu / length**2)).then("Sqrt").then("Min", _FAR)
    return _decay(r) * (1.0 if nu == 0.5 else 1.0 + r if nu == 1.5 else 1.0 + r + r * r / 3.0)


def _spectral(kernel: Any, a: Value, b: Value) -> Value:
    waves, axes = 2 * len(kernel.peak_), len(kernel.axes_)
    season, rest, both, line, bend, drift = kernel.log_amplitude_.exp().tolist()
    others = (side.then("Slice", [waves + axes], [np.iinfo(np.int64).max], [1]) for side in (a, b))
    k = block(kernel.rest_, *others)
    seasons = _products(a.take(np.arange(waves)), b.take(np.arange(waves))) if waves else 0.0
    k = k * (rest + both * seasons) + season * seasons
    for axis, memory in enumerate((_MEMORY * kernel.log_memory_.exp()).tolist(), waves):
        s, t = a.take([axis]), b.take(axis)
        product, near = s * t, s.then("Abs").then("Min", t.then("Abs"))
        spline = near * (3.0 * product - near * near) * (product > 0.0).to()
        k = (
            k
            + line * (1.0 + 12.0 * product)
            + bend * spline
            + drift * memory * _decay((s - t).then("Abs") / memory)
        )
    return k
