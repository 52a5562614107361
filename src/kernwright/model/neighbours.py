"""Nearest rows, and how near a row lies to a model's centers."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernwright.kernels.base import TILE, Kernel, spans
from kernwright.kernels.radial.base import squared_distances
from kernwright.model import Model


def spatial_kernel(model: Model) -> Kernel:
    """The weightiest kernel that has distances, or else the plain embedding of the training rows."""
    if spatial := [pair for pair in model.kernels() if pair[1].spatial]:
        return max(spatial, key=lambda pair: pair[0].weight)[1]
    plain = Kernel()
    plain.prepare(model.kept.data)
    return plain


def nearest(
    z: Tensor, reference: Tensor, count: int, hidden: Callable[[slice], Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The distances to each row's `count` nearest reference rows, and their positions: (n, count) each.

    `hidden(rows)` marks the pairs that must not meet. They come last, at an infinite distance.
    """
    count = min(count, len(reference))
    distances, positions = z.new_empty(len(z), count), torch.empty(len(z), count, dtype=torch.int64)
    for rows in spans(len(z), max(16, 8 * TILE // max(1, len(reference)))):
        block = squared_distances(z[rows], reference)
        if hidden is not None:
            block.masked_fill_(hidden(rows), torch.inf)
        distances[rows], positions[rows] = block.topk(count, largest=False)
    return distances.clamp_(min=0).sqrt_(), positions


def closeness(model: Model, x: Tensor) -> Tensor:
    """Each row's largest normalized kernel value, (n,), over the machines whose centers have distances."""
    return torch.stack([m.weight * m.solution.expansion.closeness(x) for m in model.machines]).sum(0)
