"""k-means in PyTorch. scikit-learn's brings a second OpenMP runtime, which crashes beside it on macOS."""

import torch
from torch import Tensor

from kernwright.linalg.neighbours import squared_distances
from kernwright.linalg.tiles import TILE, shared_out, spans
from kernwright.runtime.device import tile


def nearest(z: Tensor, centroids: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The squared distances to each row's `count` nearest centroids, and their indices: (n, count) each."""
    distances, indices = z.new_empty(len(z), count), z.new_empty(len(z), count, dtype=torch.int64)

    def fill(rows: slice) -> None:
        block = squared_distances(z[rows], centroids)
        distances[rows], indices[rows] = (
            block.min(1, keepdim=True) if count == 1 else block.topk(count, largest=False)
        )

    shared_out(fill, spans(len(z), max(128, tile(z, 4 * TILE) // len(centroids))), z, centroids)
    return distances.clamp_(min=0), indices


def kmeans(z: Tensor, k: int, generator: torch.Generator, *, rounds: int = 5, rows_each: int = 64) -> Tensor:
    """At most `k` distinct centroids, by Lloyd's rounds on a sample of `rows_each` rows per centroid."""
    sample = z[torch.randperm(len(z), generator=generator)[: k * rows_each]]
    origin = sample.mean(0)
    sample = sample - origin
    centroids = sample[:k].unique(dim=0)
    for _ in range(rounds):
        owner = nearest(sample, centroids, 1)[1][:, 0]
        counts = owner.bincount(minlength=len(centroids))[:, None]
        means = torch.zeros_like(centroids).index_add_(0, owner, sample) / counts
        centroids = torch.where(counts > 0, means, centroids)
    return centroids + origin
