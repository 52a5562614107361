"""A regressor's interval and standard deviation in ONNX. Each function mirrors one of `uncertainty/`."""

import numpy as np
import torch

from kernwright.expansions import KernelExpansion
from kernwright.export.graph import Value
from kernwright.export.kernels import block, diagonal, embed, held_by
from kernwright.export.machines import excess, stored_centers
from kernwright.model import Model
from kernwright.uncertainty.conformal import calibrator_of
from kernwright.uncertainty.distribution import LEEWAY, LEVELS, NODE_WEIGHTS, NODES, between
from kernwright.uncertainty.posterior import Posterior
from kernwright.uncertainty.scale import LEAST, REMOTENESS, SHRINKAGE, Scale, rising
from kernwright.uncertainty.signals import posterior_of, steepness, time_feature

_HELD = 4_096  # At least, so that a block has few rows: some kernels' diagonal takes their square.


def spreads(
    model: Model, x: Value, members: list[Value], raw: Value, exposure: Value, coverage: float
) -> list[Value]:
    """The lower ends, the upper ends and the standard deviations: (n, t) each."""
    graph, calibrator, time = x.graph, calibrator_of(model), time_feature(model)
    rate, *own = (each.then("Exp") if model.loss.logarithmic else each for each in (raw, *members))
    strays = (
        (each - rate).then("Abs") * float(m.weight) for m, each in zip(model.machines, own, strict=True)
    )
    predictions, disagreement = rate * exposure, graph("Sum", *strays) * exposure
    remoteness = _posterior_std(found, x) if (found := posterior_of(model)) else _distance(model, x)
    ahead = remoteness * 0.0 if time is None else (x.take([time]) - calibrator.end).filled(0.0).at_least(0.0)
    leeway = rate * 0.0
    if model.edges is not None and (count := len(model.edges.features)):
        leeway = excess(model.edges, x) @ torch.stack([steepness(model, k) for k in range(count)]) * exposure
    below, share = between(LEVELS, torch.cat([NODES.new_tensor([1 - coverage, 1 + coverage]) / 2, NODES]))
    columns = []
    for k, (scale, middles) in enumerate(zip(calibrator.scales, calibrator.middles, strict=True)):
        table, predicted = torch.cat([calibrator.shapes[k], LEEWAY[None]]), predictions.take([k])
        *shapes, by_leeway = table[:, below].lerp(table[:, below + 1], share)
        shape = graph.constant(shapes[0])
        if len(shapes) > 1:
            blend = ((predicted - middles[:-1]) / middles.diff()).then("Clip", 0.0, 1.0)
            shape = shape + blend @ torch.stack(shapes).diff(dim=0)
        size = _scale(scale, x, predicted, disagreement.take([k]), remoteness, ahead)
        values = predicted + size * shape + leeway.take([k]) * by_leeway
        low, high, whole = (each[k].item() for each in vars(calibrator.bounds).values())
        values = (values.then("Round") if whole else values).at_least(low).at_most(high)
        nodes = values.take(np.arange(len(NODES)) + 2) - values.take([2 + len(NODES) // 2])
        away = nodes - nodes @ NODE_WEIGHTS[:, None]
        columns.append(
            [values.take([0]), values.take([1]), ((away * away) @ NODE_WEIGHTS[:, None]).then("Sqrt")]
        )
    return [graph.join(list(each)) for each in zip(*columns, strict=True)]


def _scale(
    scale: Scale, x: Value, predicted: Value, disagreement: Value, remoteness: Value, ahead: Value
) -> Value:
    graph, law, knots = x.graph, scale.law, scale.knots
    powered = (graph.join([predicted.at_least(0.0), remoteness, ahead]) + law.shift) / law.typical
    columns = [x.take(scale.columns)] if len(scale.columns) else []
    inputs = graph.join([predicted, disagreement, remoteness, *columns]).with_axis(2)
    ramps = ((inputs - knots[:, :-1]) / knots.diff()).filled(0.5).then("Clip", 0.0, 1.0) - 0.5
    constant, own, trends = scale.coef.split([1, knots[:, 1:].numel(), len(knots)])
    coef = (own.view(len(knots), -1) + trends[:, None]) * rising(knots)
    logarithm = (ramps * coef).sum(2).sum(keep=True) + constant
    size = ((logarithm.then("Exp") - 1.0).at_least(0.0) + LEAST) ** SHRINKAGE * scale.unit
    size = size * (powered.then("Log") @ law.power[:, None]).then("Exp")
    stretch = (remoteness / knots[REMOTENESS, -1]).filled(1.0).at_most(1e300) ** float(1 - law.power[1])
    return size.at_least((size * stretch).at_most(scale.most))


def _posterior_std(posterior: Posterior, x: Value) -> Value:
    graph, kernel, size = x.graph, posterior.kernel, len(posterior.z)
    inverse = torch.linalg.solve_triangular(posterior.lower, torch.eye(size).double(), upper=False)
    row, column = graph.constant(np.arange(size)), np.arange(size)[:, None]
    places = graph("Where", row.then("Less", column), 0, row * (row + 1) / 2 + column + 1)
    triangle = graph.constant(np.r_[0, inverse.numpy()[np.tril_indices(size)]])  # The other half is 0.
    whitening = triangle.take(places, 0)

    def variance(rows: Value) -> Value:
        z = embed(kernel, rows)
        explained = block(kernel, z, embed(kernel, graph.constant(posterior.x))) @ whitening
        return diagonal(kernel, z) - (explained * explained).sum(keep=True)

    held = max(_HELD, held_by(kernel, posterior.z, x))
    return (graph.in_blocks(x, variance, held=held, width=1).at_least(0.0) + posterior.noise).then("Sqrt")


def _distance(model: Model, x: Value) -> Value:
    """The root of 1 less `closeness`."""

    def squared(rows: Value) -> Value:
        left = rows.take([0]).gaps().to() * 0.0 + 1.0
        for machine, kernel in model.kernels():
            if kernel.spatial and isinstance(expansion := machine.solution.expansion, KernelExpansion):
                z, sizes = embed(kernel, rows), kernel.diagonal(expansion.embedded).clamp(min=1e-150).sqrt()
                nearest = (block(kernel, z, stored_centers(expansion, x.graph)) / sizes).then(
                    "ReduceMax", [1]
                )
                left = left - nearest / diagonal(kernel, z).at_least(1e-150).then("Sqrt") * float(
                    machine.weight
                )
        return left

    return x.graph.in_blocks(x, squared, held=_HELD, width=1).at_least(0.0).then("Sqrt")
