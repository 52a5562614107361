"""Each kernel's `embed`, in ONNX."""

import math
from typing import Any

import torch
from torch import Tensor

from kernwright import kernels
from kernwright.errors import InputError
from kernwright.export.graph import Value
from kernwright.export.trees import leaves
from kernwright.kernels.dense import Dense, Indicators
from kernwright.kernels.ramps import Ramps

_ABSURD = 1e3
_FAR = 1e3


def built_in(kernel: Any) -> str:
    """The name of one of our own kernels. A subclass may compute anything, so it is refused."""
    if not type(kernel).__module__.startswith(f"{kernels.__name__}."):
        raise refusal(kernel)
    return kernel.name


def refusal(kernel: Any) -> InputError:
    return InputError(
        f"The kernel {type(kernel).__name__} cannot be exported to ONNX. Fit with a built-in kernel."
    )


def embed(kernel: Any, x: Value) -> Value:
    """Encoded rows (n, d) to embedded ones (n, e), in float64."""
    match built_in(kernel):
        case "metric":
            return _ramps(kernel.ramps_, x) @ _metric_map(kernel)
        case "split":
            return _ramps(kernel.ramps_, x) * (0.4 * kernel.gains() * kernel.ramps_.heights.sqrt())
        case "additive":
            return _additive(kernel, x)
        case "rbf":
            return _dense(kernel.dense_, x, centred=True) / (math.sqrt(2) * kernel.log_length_scale_.exp())
        case "ard":
            lengths = kernel.log_length_scale_.exp()[kernel.dense_.feature]
            return _dense(kernel.dense_, x, centred=True) / (math.sqrt(2) * lengths)
        case "laplace" | "matern":
            return _dense(kernel.dense_, x, centred=True) / kernel.log_length_scale_.exp()
        case "bank":
            return _dense(kernel.dense_, x, centred=True)
        case "yat" | "linear":
            return _dense(kernel.dense_, x)
        case "spectral":
            return _spectral(kernel, x)
        case "leaf":
            return leaves(kernel.compared_, x).to()
        case "columns":
            return embed(kernel.parts()[0], x.take(kernel.features_))
        case "sum" | "mixture" | "product":
            return x.graph.join([embed(part, x) for part in kernel.parts()])
    raise refusal(kernel)


def _indicators(indicators: Indicators, x: Value) -> list[Value]:
    parts = [x.take(indicators.level_of).then("Equal", indicators.code).to()] if len(indicators.code) else []
    return parts + ([x.take(indicators.gap_of).gaps().to()] if len(indicators.gap_of) else [])


def _dense(dense: Dense, x: Value, *, centred: bool = False) -> Value:
    z = x.take(dense.numbers).filled(dense.mean)
    if dense.scale:
        z = ((z - dense.mean) / dense.spread).then("Clip", -_ABSURD, _ABSURD)
    elif centred:
        z = z - dense.mean
    return x.graph.join([z, *_indicators(dense.indicators, x)])


def _ramps(ramps: Ramps, x: Value) -> Value:
    rises = ((x.filled(ramps.median).take(ramps.ramp_of) - ramps.start) / ramps.run).then("Clip", 0.0, 1.0)
    return x.graph.join([rises, *_indicators(ramps.indicators, x)])


def _metric_map(kernel: Any) -> Tensor:
    """From the ramps to the embedding: their weights, their sums by feature, and the mixing."""
    width = len(kernel.mix_)
    mix = kernel.mix_ * (0.5 / max(1, width) ** 0.5)
    mix = torch.eye(width, dtype=torch.float64) + (mix if kernel.basis_ is None else mix @ kernel.basis_)
    return (0.3 * kernel.gains() * kernel.ramps_.heights)[:, None] * mix[kernel.slot_]


def _additive(kernel: Any, x: Value) -> Value:
    ramps, heights = _ramps(kernel.ramps_, x), kernel.ramps_.heights
    trends = heights.new_zeros(len(heights), len(kernel.feature_) - len(heights))
    trends[torch.arange(len(kernel.slot_)), kernel.slot_] = kernel.ramps_.height
    terms = [ramps * heights.sqrt(), *([ramps @ trends] if trends.numel() else [])]
    return (x.graph.join(terms) - kernel.centre_) * kernel.gain_


def _spectral(kernel: Any, x: Value) -> Value:
    t = x.take(kernel.axes_)
    known, peak, axis = 1.0 - t.gaps().to(), kernel.peak_, kernel.axis_[kernel.peak_]
    t = ((t.filled(kernel.middle_) - kernel.middle_) / kernel.range_).then("Clip", -_FAR, _FAR)
    weight, centre, spread = kernel.density()
    angle = t.take(axis) * (
        2 * math.pi * (centre[peak] + spread[peak] * kernel.quantile_) * kernel.range_[axis]
    )
    height = known.take(axis) * (weight[peak] / kernel.siblings_).sqrt()
    return x.graph.join([height * angle.cos(), height * angle.then("Sin"), t, embed(kernel.rest_, x)])
