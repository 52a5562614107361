"""Familiarity in ONNX. Each function mirrors one of `uncertainty/familiarity.py` or `novelty.py`."""

import numpy as np
from torch import Tensor

from kernwright.export.formulas import count_below, indicators_of, squared_distances
from kernwright.export.graph import INT64, Value
from kernwright.model import Model
from kernwright.model.time_features import TimeFeatures
from kernwright.uncertainty.familiarity import NEIGHBOURS, novelty_of, reference_size
from kernwright.uncertainty.novelty import ALARM, FLAG, KNOTS, Limits, RankWhitener


def has_reference(model: Model) -> bool:
    """Whether the model has rows, or means of rows, to compare new ones with."""
    return (model.training is not None or "gauge" in model.summaries) and novelty_of(
        model
    ).reference is not None


def familiarity(model: Model, x: Value) -> Value:
    """(n, 1), from the schema's features."""
    graph, novelty, width = x.graph, novelty_of(model), len(model.schema.features)
    assert novelty.reference is not None
    if model.training is None:
        reference = graph.constant(novelty.reference)
    else:  # The machines hold these rows already.
        rows = graph.constant(model.training.solved.sample(reference_size(model)).x).take(np.arange(width))
        reference = _whitened(novelty.whitener, _stopped(novelty.time_features, rows, width))
    count = min(NEIGHBOURS, len(novelty.reference))

    def rank(rows: Value) -> Value:
        z = _whitened(novelty.whitener, values := _stopped(novelty.time_features, rows, width))
        squared, _ = graph.several(2, "TopK", squared_distances(z, reference), [count], largest=0)
        near = _rounded(squared.at_least(0.0).then("Sqrt").then("ReduceMean", [1]), 1e5)
        distance = _rounded(near + (z * z).sum(keep=True).then("Sqrt") * 0.01, 1e9)
        score = _surprise(novelty.limits, values) - _rank(novelty.remoteness, distance).then("Log")
        return _rank(novelty.surprise, score)

    return graph.in_blocks(x, rank, held=max(len(novelty.reference), 16 * width), width=1)


def _rounded(values: Value, unit: float) -> Value:
    return (values * unit).then("Round") / unit


def _stopped(times: TimeFeatures, x: Value, width: int) -> Value:
    if not len(times.features):
        return x
    values, order = x.take(times.features), np.arange(width)
    wild = x.graph("Or", values.then("Less", times.low), values > times.high)
    order[times.features.numpy()] = width + np.arange(len(times.features))
    return x.graph.join([x, x.graph("Where", wild, values, times.latest)]).take(order)


def _whitened(whitener: RankWhitener, x: Value) -> Value:
    graph, knots, parts = x.graph, whitener.knots, [it * FLAG for it in indicators_of(whitener.indicators, x)]
    if len(knots):
        values = (
            x.take(whitener.numbers).filled(knots[:, KNOTS // 2]).at_least(knots[:, 0]).at_most(knots[:, -1])
        )
        above, past = count_below(knots, values), count_below(knots, values, or_equal=True)
        stored, starts = graph.constant(knots.reshape(-1)), np.arange(len(knots)) * KNOTS
        low, high = stored.take((above - 1).at_least(0) + starts, 0), stored.take(above + starts, 0)
        between = above.to() - (high - values) / (high - low)
        parts.insert(0, graph("Where", past > above, (above + past - 1).to() / 2.0, between) / (KNOTS - 1.0))
    u = graph.join(parts) - whitener.mean
    return u if whitener.whitening is None else u @ whitener.whitening


def _surprise(limits: Limits, x: Value) -> Value:
    """That of each row's worst value, (n, 1)."""
    graph, span, codes = x.graph, limits.high - limits.low, limits.categories
    span = span.where(span > 0, limits.high.abs().clamp(min=1)).index_fill(0, codes, np.nan)
    excess = ((x - limits.high).at_least((x - limits.low).then("Neg")) / span).filled(0.0).at_least(0.0)
    parts = [
        graph("Where", x.gaps(), (ALARM / 2 * ~limits.gaps).double(), (excess + 1.0).then("Log") * ALARM)
    ]
    for j, seen, alarm in zip(codes.tolist(), limits.seen, limits.alarm.tolist(), strict=True):
        table = graph.constant(np.r_[0, alarm * ~seen.numpy()])
        parts.append(table.take((x.take([j]) + 2.0).filled(0.0).to(INT64), 0))
    return graph.join(parts).then("ReduceMax", [1])


def _rank(ordered: Tensor, values: Value) -> Value:
    at_least = len(ordered) + 1.0 - count_below(ordered[None], values).to()
    beyond = ((values - ordered[-1]) / ordered.mean().clamp(min=1e-9)).then("Clip", 0.0, 50.0)
    return at_least / (1.0 + len(ordered)) * beyond.then("Neg").then("Exp")
