"""The encodings that kernels share, in ONNX."""

from kernwright.export.graph import Value
from kernwright.kernels.encodings.dense import ABSURD, Dense, Indicators
from kernwright.kernels.encodings.ramps import Ramps


def _indicators(indicators: Indicators, x: Value) -> list[Value]:
    parts = [x.take(indicators.level_of).then("Equal", indicators.code).to()] if len(indicators.code) else []
    return parts + ([x.take(indicators.gap_of).gaps().to()] if len(indicators.gap_of) else [])


def dense_of(dense: Dense, x: Value, *, centred: bool = False) -> Value:
    """`Dense.__call__`."""
    z = x.take(dense.numbers).filled(dense.mean)
    if dense.scale:
        z = ((z - dense.mean) / dense.spread).then("Clip", -ABSURD, ABSURD)
    elif centred:
        z = z - dense.mean
    return x.graph.join([z, *_indicators(dense.indicators, x)])


def ramps_of(ramps: Ramps, x: Value) -> Value:
    """`Ramps.__call__`."""
    rises = ((x.filled(ramps.median).take(ramps.ramp_of) - ramps.start) / ramps.run).then("Clip", 0.0, 1.0)
    return x.graph.join([rises, *_indicators(ramps.indicators, x)])
