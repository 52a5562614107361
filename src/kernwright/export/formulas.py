"""The pieces of the kernel on words, for `words.py`."""

from kernwright.export.graph import Value
from kernwright.export.tracing import traced, value_of
from kernwright.kernels.encodings.ramps import Ramps
from kernwright.kernels.radial.base import FAR


def products(a: Value, b: Value) -> Value:
    return a.then("Gemm", b, transB=1)


def squared_distances(a: Value, b: Value) -> Value:
    return products(a, b * -2.0) + (a * a).sum(keep=True) + (b * b).sum()


def raised(values: Value, power: float) -> Value:
    return (values.then("Log") * power).then("Exp")


def decay(r: Value) -> Value:
    return r.then("Min", FAR).then("Neg").then("Exp")


def ramps_of(ramps: Ramps, x: Value) -> Value:
    return value_of(ramps(traced(x, len(ramps.median))))
