"""Which training rows share a booster's leaves."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array

from kernwright.data.rows.data import Data
from kernwright.trees.forest import Forest

_MOST_VISITS = 48_000_000  # Rows × trees in a booster's index, at five bytes each.
_FEWEST_ROWS = 2_000


@dataclass(frozen=True)
class LeafRows:
    """For the trees of one output, the training rows in each leaf. On a large table, a sample of them."""

    forest: Forest
    rows: np.ndarray  # (m,) positions in the training rows
    weight: np.ndarray  # (m,)
    members: csr_array  # (trees × leaves, m) of 0 and 1
    mass: np.ndarray  # (trees × leaves,) the weight of each leaf's rows

    @classmethod
    def build(cls, whole: Forest, output: int, data: Data) -> "LeafRows":
        forest = whole.take(np.flatnonzero(whole.output == output))
        size = max(_FEWEST_ROWS, _MOST_VISITS // len(whole))
        rows = torch.randperm(len(data), generator=data.generator())[:size].sort().values
        weight = data.weights()[rows].numpy()
        leaves = np.ascontiguousarray(forest.leaves(data.x[rows].numpy()).T)
        width = forest.value.shape[1]
        order = np.empty(leaves.shape, np.int32)
        counts, mass = np.empty((2, len(forest), width))
        for tree, own in enumerate(leaves):
            order[tree] = own.argsort(kind="stable")
            counts[tree], mass[tree] = np.bincount(own, None, width), np.bincount(own, weight, width)
        starts = np.r_[0, counts.cumsum()].astype(np.int32)
        members = csr_array((np.ones(order.size, np.int8), order.ravel(), starts), (counts.size, len(rows)))
        return cls(forest, rows.numpy(), weight, members, mass.ravel())

    def votes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each training row's term, share and similarity, (3, n, m); and the empty leaves' terms, (n,).

        A leaf's value, and its tree's part of the vote, are divided among the leaf's rows by their weights.
        """
        value, trees = self.forest.value.ravel(), len(self.forest)
        slots = self.forest.leaves(x) + np.arange(trees) * self.forest.value.shape[1]
        filled = self.mass[slots] > 0
        per_weight = filled / np.where(filled, self.mass[slots], 1)
        even = np.full(slots.shape, 1 / trees)
        amounts = np.stack([value[slots] * per_weight, even * per_weight, even], 2)
        found = np.stack(
            [(self.members[own].T @ amount).T for own, amount in zip(slots, amounts, strict=True)], 1
        )
        found[:2] *= self.weight
        return found, (value[slots] * ~filled).sum(1)
