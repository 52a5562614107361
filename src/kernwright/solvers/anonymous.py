"""Stand-ins for training rows: blurred columns, means of groups, and made-up rows between neighbours."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.solvers.kmeans import nearest

GROUP = 4  # The fewest rows behind a center or a knot.
_FEW_VALUES = 12  # A number with no more values than this is a code, with nothing in between.


def blurred(data: Data) -> Data:
    """The rows with each rare number replaced by the mean of four or more that are next to it in its column.

    Knots, limits and split points that are taken from these rows quote no single row's value.
    """
    x = data.x.numpy().copy()
    for column, feature in zip(x.T, data.features, strict=True):
        known = ~np.isnan(column)
        if feature.levels or not known.any():
            continue
        values, slots, counts = np.unique(column[known], return_inverse=True, return_counts=True)
        if counts.sum() < GROUP:
            column[known] = 0
            continue
        block = (np.arange(counts.sum()) // GROUP).clip(max=counts.sum() // GROUP - 1)
        means = np.bincount(block, values.repeat(counts)) / np.bincount(block)
        column[known] = np.where(counts >= GROUP, values, means[block[counts.cumsum() - counts]])[slots]
    return replace(data, x=torch.from_numpy(x))


def group_means(z: Tensor, generator: torch.Generator) -> Tensor:
    """Means of separate groups of four distinct neighbours among embedded rows: nearly n / 4 of them.

    A row that four or more share is a group by itself. Too few rows for any group give their one mean.
    """
    distinct, copies = z.unique(dim=0, return_counts=True)
    shared, rare = distinct[copies >= GROUP], distinct[copies < GROUP]
    centers = shared
    if len(rare) >= GROUP:
        means = _grouped(rare, generator)
        # On a grid, such as whole years, the mean of four rows can be a fifth.
        misses = means - rare[nearest(means - z.mean(0), rare - z.mean(0), 1)[1][:, 0]]
        centers = torch.cat([shared, means[misses.norm(dim=1) > 1e-6 * z.norm(dim=1).median()]])
    return centers if len(centers) else z.mean(0, keepdim=True)


def _grouped(z: Tensor, generator: torch.Generator) -> Tensor:
    near, taken, groups = _neighbours(z, 6 * GROUP).tolist(), set[int](), []
    for row in torch.randperm(len(z), generator=generator).tolist():
        group = [other for other in near[row] if other not in taken][:GROUP]
        if row not in taken and len(group) == GROUP:
            taken.update(group)
            groups.append(group)
    return z[torch.tensor(groups)].mean(1)


def with_neighbours_mixed(data: Data, z: Tensor, count: int, neighbours: int = 9) -> tuple[Tensor, Tensor]:
    """The encoded rows, then `count` made-up ones, each part of the way from a row to one near it in `z`.

    A machine has spikes at its own rows, and these show what it says between them. With them comes the
    position of the row that each started from.
    """
    generator = data.generator()
    near = _neighbours(z, 1 + neighbours)
    rows = torch.randperm(len(z), generator=generator)[torch.arange(count) % len(z)]
    ranks = torch.randint(min(1, len(z) - 1), near.shape[1], (count,), generator=generator)
    own, other = data.x[rows], data.x[near[rows, ranks]]
    share = 0.5 * torch.rand(count, 1, generator=generator, dtype=own.dtype)
    swapped = torch.where(torch.rand(own.shape, generator=generator) < share, other, own)
    few = [len(column[~column.isnan()].unique()) <= _FEW_VALUES for column in data.x[:4096].T]
    coded = torch.tensor([bool(feature.levels) for feature in data.features]) | torch.tensor(few)
    between = own.lerp(other, share)
    made = torch.where(coded | between.isnan(), swapped, between)
    return torch.cat([data.x, made]), torch.cat([torch.arange(len(z)), rows])


def away_from_rows(centers: Tensor, z: Tensor) -> Tensor:
    """The centers, each that stands for under four of the rows moved to the mean of its nearest four."""
    origin = z.mean(0)
    rows, points = (z - origin).unique(dim=0), centers - origin
    lonely = nearest(z - origin, points, 1)[1][:, 0].bincount(minlength=len(points)) < GROUP
    if lonely.any():
        points[lonely] = rows[nearest(points[lonely], rows, min(GROUP, len(rows)))[1]].mean(1)
    return points + origin


def _neighbours(z: Tensor, count: int) -> Tensor:
    points = (z - z.mean(0)).float()
    return nearest(points, points, min(count, len(z)))[1]
