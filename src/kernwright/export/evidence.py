"""A regressor's interval and standard deviation, and any model's familiarity, in ONNX.

They are traced from `uncertainty/`. Only the comparisons with stored rows are written here.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kernwright.expansions import KernelExpansion
from kernwright.export.machines import block, centers_of, diagonal, embed, held_by
from kernwright.export.tracing import in_blocks, stored, value_of
from kernwright.kernels.gram import normalized
from kernwright.linalg.neighbours import squared_distances
from kernwright.model import Model
from kernwright.uncertainty.conformal import calibrator_of
from kernwright.uncertainty.familiarity import NEIGHBOURS, novelty_of, reference_size, remoteness_of
from kernwright.uncertainty.posterior import Posterior, posterior_of
from kernwright.uncertainty.scale import Signals, steepness

_HELD = 4_096  # At least, so that a block has few rows: some kernels' diagonal takes their square.


def spreads(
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
    graph, kernel, size = value_of(x).graph, posterior.kernel, len(posterior.z)
    inverse = torch.linalg.solve_triangular(posterior.lower, torch.eye(size).double(), upper=False)
    # Only the triangle is stored, after a 0 for the other half.
    triangle = torch.from_numpy(np.r_[0, inverse.numpy()[np.tril_indices(size)]])
    row, column = stored(graph, torch.arange(size)), torch.arange(size)[:, None]
    whitening = triangle[torch.where(row < column, 0, row * (row + 1) / 2 + column + 1).long()]
    known = embed(kernel, stored(graph, posterior.x))

    def std(rows: Tensor) -> Tensor:
        z = embed(kernel, rows)
        variance = diagonal(kernel, z) - (block(kernel, z, known) @ whitening).square().sum(1)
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


def has_reference(model: Model) -> bool:
    """Whether the model has rows, or means of rows, to compare new ones with."""
    has_score = model.training is not None or "gauge" in model.summaries
    return has_score and novelty_of(model).reference is not None


def familiarity(model: Model, x: Tensor) -> Tensor:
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
