"""The pieces of kernels' formulas, in ONNX."""

import math

import torch

from kernwright.export.graph import Value
from kernwright.kernels.radial.base import FAR, ZERO


def squared_distances(a: Value, b: Value) -> Value:
    return (a * a).sum(keep=True) + (b * b).sum() + a.then("Gemm", b, alpha=-2.0, transB=1)


def products(a: Value, b: Value) -> Value:
    return a.then("Gemm", b, transB=1)


def apart(squared: Value) -> Value:
    return squared * (squared > ZERO[torch.float64]).to()


def decay(r: Value) -> Value:
    return r.then("Min", FAR).then("Neg").then("Exp")


def matern(squared: Value, nu: float, length: float = 1.0) -> Value:
    if nu == math.inf:
        return decay(squared * (0.5 / length**2))
    r = (apart(squared) * (2 * nu / length**2)).then("Sqrt").then("Min", FAR)
    return decay(r) * (1.0 if nu == 0.5 else 1.0 + r if nu == 1.5 else 1.0 + r + r * r / 3.0)
