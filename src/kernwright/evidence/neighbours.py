"""Nearest rows, and how near a row lies to a model's centers."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernwright.expansions import KernelExpansion
from kernwright.kernels.base import TILE, Kernel, spans
from kernwright.kernels.radial import squared_distances
from kernwright.model import Model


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


@torch.no_grad()
def normalized(kernel: Kernel, block: Tensor, z: Tensor, diagonal: Tensor) -> Tensor:
    """k(x, c) / √(k(x, x) k(c, c)), for the `block` of rows `z` against centers with that `diagonal`."""
    return block / (kernel.diagonal(z)[:, None] * diagonal).clamp(min=1e-300).sqrt()


@torch.no_grad()
def closeness(model: Model, x: Tensor) -> Tensor:
    """Each row's largest normalized kernel value, (n,), over the machines whose centers have distances."""
    total = torch.zeros(len(x), dtype=torch.float64)
    for machine in model.machines:
        expansion = machine.solution.expansion
        if isinstance(expansion, KernelExpansion) and expansion.kernel.spatial:
            kernel, centers = expansion.kernel, expansion.embedded
            diagonal = kernel.diagonal(centers)
            for rows in spans(len(x), max(16, 8 * TILE // len(centers))):
                z = kernel.embed_all(x[rows])
                total[rows] += machine.weight * normalized(
                    kernel, kernel.block(z, centers), z, diagonal
                ).amax(1)
    return total
