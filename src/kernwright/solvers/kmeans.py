"""Centers for embedded rows: k-means, and microaggregation into means of five rows, for privacy.

It is written in PyTorch, since scikit-learn's brings a second OpenMP runtime, which crashes on macOS.
"""

import torch
from torch import Tensor

from kernwright.data.columns.levels import COMMON
from kernwright.linalg.neighbours import nearest

_SEARCHED_WIDTH = 64
# A center discloses its nearest row if that lies within this fraction of its distance to the fifth nearest.
_SINGLING = 0.5


def kmeans(z: Tensor, k: int, generator: torch.Generator, *, rounds: int = 5, rows_each: int = 64) -> Tensor:
    """At most `k` distinct centroids, by Lloyd's algorithm on a sample of `rows_each` rows per centroid."""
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


def starting_centers(z: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Centers from k-means on embedded rows, no more than there are rows."""
    centers = away_from_rows(kmeans(z, count, generator, rounds=8), z, generator)
    # Repeated rows can leave k-means short of centroids. The jitter separates the duplicates.
    centers = centers[torch.arange(min(count, len(z))) % len(centers)]
    return centers + 0.05 * spread_of(z) * torch.randn(centers.shape, generator=generator, dtype=z.dtype)


def spread_of(z: Tensor) -> Tensor:
    """Each dimension's standard deviation, (e,), or the mean of those for a constant one."""
    spread = z.std(0, correction=0)
    return torch.where(spread > 0, spread, spread.mean()).clamp(min=1e-12)


def neighbours(z: Tensor, count: int) -> Tensor:
    """The positions of each row's `count` nearest rows, itself among them."""
    points = (z - z.mean(0)).float()
    if _SEARCHED_WIDTH < z.shape[1] <= len(z):  # Search in the leading principal components.
        points = points @ torch.linalg.eigh(points.T @ points)[1][:, -_SEARCHED_WIDTH:]
    return nearest(points, points, count)[1]


def group_means(z: Tensor, generator: torch.Generator) -> Tensor:
    """Means of separate groups of five neighbouring rows: nearly n / 5 of them (microaggregation).

    A point that five or more rows share is a group by itself. Too few rows for any group give their one mean.
    """
    distinct, copies = z.unique(dim=0, return_counts=True)
    rare, taken, groups = distinct[copies < COMMON], set[int](), []
    if len(rare) >= COMMON:
        near = neighbours(rare, 8 * COMMON).tolist()
        for row in torch.randperm(len(rare), generator=generator).tolist():
            if row not in taken and len(group := [k for k in near[row] if k not in taken][:COMMON]) == COMMON:
                taken.update(group)
                groups.append(group)
    means = _uneven_means(rare[torch.tensor(groups, dtype=torch.int64).view(-1, COMMON)], generator)
    centers = torch.cat([distinct[copies >= COMMON], means])
    return centers if len(centers) else _uneven_means(z[None], generator)


def away_from_rows(centers: Tensor, z: Tensor, generator: torch.Generator) -> Tensor:
    """The centers, with each that is close enough to disclose a row moved to the mean of its nearest five."""
    squared, near = nearest(centers - z.mean(0), z - z.mean(0), COMMON)
    singling = squared[:, :1] < _SINGLING**2 * squared[:, -1:]
    return torch.where(singling, _uneven_means(z[near], generator), centers)


def _uneven_means(groups: Tensor, generator: torch.Generator) -> Tensor:
    """Randomly weighted means of groups (m, rows, e). On a grid, a plain mean can equal the middle row."""
    weights = 1 + 0.5 * torch.rand(*groups.shape[:2], 1, generator=generator, dtype=groups.dtype)
    return (groups * weights).sum(1) / weights.sum(1)
