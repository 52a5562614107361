"""The graph's outputs: predictions, intervals and abstention, each row's from the model of its kind.

They are traced from `uncertainty/`. Only the comparisons with stored rows are written here.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kernwright.expansions import KernelExpansion
from kernwright.export.graph import BOOL, INT64, Value
from kernwright.export.machines import centers_of, held_by, output, traceable
from kernwright.export.tracing import in_blocks, stored, traced, value_of
from kernwright.kernels.gram import normalized
from kernwright.linalg.neighbours import squared_distances
from kernwright.model import Model
from kernwright.model.outputs import decided
from kernwright.model.variants import LATER, NEW
from kernwright.uncertainty.conformal import calibrator_of, is_calibrated
from kernwright.uncertainty.familiarity import NEIGHBOURS, novelty_of, reference_size, remoteness_of
from kernwright.uncertainty.posterior import Posterior, posterior_of
from kernwright.uncertainty.scale import Signals, steepness

_HELD_BY_ALL = 64  # Low, for blocks of many rows: cells embed their centers again for each block.
_HELD = 4_096  # At least, so that a block has few rows: some kernels' diagonal takes their square.
_STEPS, _PRIME = 2.0**40, 2**31 - 1  # A key is cut into so many steps of its range, and hashed.


def answers_of(model: Model, x: Tensor, coverage: float | None, rate: float | None) -> dict[str, Tensor]:
    """Every output, by name. Those for which the model lacks the calibration are left out."""
    graph, targets, name = value_of(x).graph, len(model.baseline), model.schema.exposure_column
    exposure = traced(Value(graph, name))[:, None] if name else x.new_ones(len(x), 1)
    ranged = coverage is not None and model.classes is None and is_calibrated(model)
    has_novelty = model.training is not None or "gauge" in model.summaries
    doubted = rate is not None and has_novelty and novelty_of(model).reference is not None
    width = targets * (4 if ranged else 1) + doubted

    def side_by_side(each: Model, rows: Tensor) -> Tensor:
        """The raw prediction, any spreads and any familiarity, of features that end with the exposure."""
        own = each.encoder(rows[:, :-1])
        members = [output(machine, own) for machine in each.machines]
        raw = each.carried(own) + sum(m.weight * it for m, it in zip(each.machines, members, strict=True))
        ends = [_spreads(each, own, rows[:, -1:], raw, members, coverage or 0)] if ranged else []
        return torch.cat([raw, *ends, *([_familiarity(each, rows[:, :-1])] if doubted else [])], 1)

    def answer(each: Model, rows: Tensor) -> Tensor:
        return in_blocks(rows, partial(side_by_side, each), held=_HELD_BY_ALL, width=width)

    def shaped(values: Tensor) -> Tensor:
        return values[:, 0] if model.flat or model.loss.censored else values

    found = _by_kind(model, torch.cat([x, exposure], 1), answer)
    raw, *spreads = found.split(targets, 1)
    if model.classes is None:
        answers = {"prediction": shaped(model.loss.answer(raw) * exposure), "raw": raw}
    else:
        answers = {"prediction": decided(model, raw), "probabilities": model.loss.answer(raw), "raw": raw}
    if ranged:
        answers |= zip(("lower", "upper", "std"), map(shaped, spreads), strict=False)
    if doubted:
        answers["abstain"] = found[:, -1] <= float(rate or 0)
    return answers


def _spreads(
    model: Model, x: Tensor, exposure: Tensor, raw: Tensor, members: list[Tensor], coverage: float
) -> Tensor:
    """The lower ends for each target, then the upper ends, and then the standard deviations: (n, 3 t)."""
    calibrator, posterior = calibrator_of(model), posterior_of(model)
    remoteness = _posterior_std(posterior, x) if posterior else _distance_from_centers(model, x)
    signals = Signals.of(model, x, exposure, raw, members, remoteness[:, 0], calibrator.end)
    if model.edges is not None and (count := len(model.edges.features)):
        slopes = torch.stack([steepness(model, k) for k in range(count)])
        signals = replace(signals, leeway=model.edges.excess(x) @ slopes * exposure)
    targets = [calibrator.unsorted(signals, k) for k in range(raw.shape[1])]
    columns = [torch.cat([each.interval(coverage), each.std()[:, None]], 1) for each in targets]
    return torch.stack(columns, 2).flatten(1)


def _posterior_std(posterior: Posterior, x: Tensor) -> Tensor:
    graph, kernel, size = value_of(x).graph, traceable(posterior.kernel), len(posterior.z)
    inverse = torch.linalg.solve_triangular(posterior.lower, torch.eye(size).double(), upper=False)
    # Only the triangle is stored, after a 0 for the other half.
    triangle = torch.from_numpy(np.r_[0, inverse.numpy()[np.tril_indices(size)]])
    row, column = stored(graph, torch.arange(size)), torch.arange(size)[:, None]
    whitening = triangle[torch.where(row < column, 0, row * (row + 1) / 2 + column + 1).long()]
    known = kernel.embed(stored(graph, posterior.x))

    def std(rows: Tensor) -> Tensor:
        z = kernel.embed(rows)
        variance = kernel.diagonal(z) - (kernel(z, known) @ whitening).square().sum(1)
        return (variance.clamp(min=0) + posterior.noise).sqrt()[:, None]

    return in_blocks(x, std, held=max(_HELD, held_by(kernel, known)), width=1)


def _distance_from_centers(model: Model, x: Tensor) -> Tensor:
    """The root of 1 less `closeness`."""

    def distance(rows: Tensor) -> Tensor:
        left = torch.ones_like(rows[:, :1])
        for machine, kernel in model.kernels():
            if kernel.spatial and isinstance(expansion := machine.expansion, KernelExpansion):
                z, sizes = kernel.embed(rows), kernel.diagonal(expansion.embedded)
                alike = normalized(kernel, kernel(z, centers_of(expansion, x)), z, sizes)
                left = left - machine.weight * alike.amax(1, keepdim=True)
        return left.clamp(min=0).sqrt()

    return in_blocks(x, distance, held=_HELD, width=1)


def _familiarity(model: Model, x: Tensor) -> Tensor:
    """(n, 1), from the schema's features."""
    novelty, width = novelty_of(model), x.shape[1]
    reference = novelty.reference
    assert reference is not None
    if model.training is not None:  # The machines hold these rows already.
        known = stored(value_of(x).graph, model.training.solved.sample(reference_size(model)).x)
        reference = novelty.whitener(novelty.time_features(known[:, :width]))

    def rank(rows: Tensor) -> Tensor:
        values = novelty.time_features(rows)
        z = novelty.whitener(values)
        squared, _ = squared_distances(z, reference).topk(min(NEIGHBOURS, len(reference)), largest=False)
        remoteness = remoteness_of(z, squared.clamp(min=0).sqrt())
        return novelty.rank(remoteness, novelty.limits.surprise(values).amax(1))[:, None]

    return in_blocks(x, rank, held=max(len(reference), 16 * width), width=1)


def _by_kind(model: Model, x: Tensor, answer: Callable[[Model, Tensor], Tensor]) -> Tensor:
    """`answer(model, rows)`, (rows, k), for each kind of row, put back in order. See `model/variants.py`."""
    if not model.variants:
        return answer(model, x)
    graph, kinds = value_of(x).graph, _kinds(model, x)
    marks = [(it.model, kinds == it.kind) for it in model.variants]
    rest = torch.stack([marked for _, marked in marks]).sum(0) == 0
    places, parts = [], []
    for each, marked in [(model, rest), *marks]:
        places.append(value_of(marked).to(BOOL).then("NonZero").take(0, 0))
        parts.append(answer(each, traced(value_of(x).take(places[-1], 0), x.shape[1])))
    order = graph.join(places, 0)
    _, back = graph.several(2, "TopK", order, order.rows(), largest=0)
    return traced(value_of(torch.cat(parts)).take(back, 0), parts[0].shape[1])


def _kinds(model: Model, x: Tensor) -> Tensor:
    assert model.structure is not None
    known, time, features = model.kept.data.x, model.structure.time, model.schema.features
    kinds = x.new_zeros(len(x))
    # A date's cycles and a level's text follow from its other features.
    if keys := [j for j in model.structure.keys if features[j].role != "cycle" and not features[j].payload]:
        low, high = (np.nan_to_num(end.reduce(known[:, keys].numpy())) for end in (np.fmin, np.fmax))
        unit = _STEPS / np.where(high > low, high - low, 1)
        factors = np.random.default_rng(0).integers(1, 2**20, len(keys))

        def steps(rows: Tensor) -> Tensor:
            places = (rows[:, keys] - torch.from_numpy(low)) * torch.from_numpy(unit)
            return places.nan_to_num(-_STEPS).clamp(-2 * _STEPS, 2 * _STEPS).round()

        hashes = np.unique(steps(known).long().numpy() % _PRIME @ factors)
        hashed = value_of(steps(x)).to(INT64).then("Mod", _PRIME).then("MatMul", factors)
        kinds = traced(hashed.look_up(hashes, [0] * len(hashes), NEW))
    return kinds if time is None else kinds + LATER * ~(x[:, time] <= known[:, time].max())
