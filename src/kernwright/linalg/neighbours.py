"""Euclidean distances, and nearest neighbours by them."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernwright.linalg.tiles import TILE, shared_out, spans
from kernwright.runtime.device import tile


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """|a_i - b_j|², (n, m), by one matrix product. Rows should be centred; the result may dip below 0."""
    norms = torch.linalg.vector_norm(b, dim=1).square()
    return torch.addmm(norms, a, b.T, alpha=-2).add_(
        torch.linalg.vector_norm(a, dim=1, keepdim=True).square()
    )


def nearest(
    z: Tensor, reference: Tensor, count: int, hidden: Callable[[slice], Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The squared distances to each row's `count` nearest reference rows, and their positions: (n, count).

    `hidden(rows)` masks the pairs to exclude. They come last, at an infinite distance.
    """
    count = min(count, len(reference))
    distances, positions = z.new_empty(len(z), count), z.new_empty(len(z), count, dtype=torch.int64)

    def fill(rows: slice) -> None:
        block = squared_distances(z[rows], reference)
        if hidden is not None:
            block.masked_fill_(hidden(rows), torch.inf)
        found = block.min(1, keepdim=True) if count == 1 else block.topk(count, largest=False)
        distances[rows], positions[rows] = found

    shared_out(fill, spans(len(z), max(128, tile(z, 4 * TILE) // max(1, len(reference)))), z, reference)
    return distances.clamp_(min=0), positions
