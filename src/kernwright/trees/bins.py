"""Rows as one byte per feature. Trees see only ranks, so a change of units cannot change them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernwright.runtime.records import record
from kernwright.trees.worker import MISSING_BIN

_EDGES = MISSING_BIN - 2


@record("bins")
@dataclass(frozen=True, eq=False)
class Bins:
    """A value's bin is the number of its feature's edges that lie below it."""

    edges: np.ndarray  # (d, 253), padded with infinity
    missing: np.ndarray  # (d,) the bin for missing values: their own if training had any, else the median's
    categorical: np.ndarray  # (d,) bool

    @classmethod
    def fit(cls, x: np.ndarray, categorical: Sequence[bool]) -> "Bins":
        edges = np.full((x.shape[1], _EDGES), np.inf)
        missing = np.full(x.shape[1], MISSING_BIN, np.uint8)
        # Every row counts: sorting is cheap beside boosting, and a stride can miss a whole series.
        for j, column in enumerate(x.T):
            values = np.sort(column[~np.isnan(column)])
            # Codes are sorted by frequency: bin 0 takes the unseen levels, and the last bin the rare ones.
            cuts = np.arange(_EDGES) - 0.5 if categorical[j] else _cuts(values)
            edges[j, : len(cuts)] = cuts
            if len(values) == len(column):
                missing[j] = 0 if categorical[j] else np.searchsorted(cuts, values[len(values) // 2])
        return cls(edges, missing, np.array(categorical, bool))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        bins = np.empty(x.shape, np.uint8)
        for j, edges in enumerate(self.edges):
            bins[:, j] = edges.searchsorted(x[:, j])
        np.copyto(bins, self.missing, where=np.isnan(x))
        return bins


def _cuts(values: np.ndarray) -> np.ndarray:
    """Points between neighbouring distinct values, thinned to the quantiles when there are too many."""
    distinct = np.unique(values)
    below = np.arange(len(distinct) - 1)
    if len(below) > _EDGES:
        marks = values[np.linspace(0, len(values) - 1, _EDGES + 2).astype(int)[1:-1]]
        below = np.unique(np.searchsorted(distinct, marks).clip(max=len(below) - 1))
    # Just off the midpoint: on a grid, a new value could equal it, and rounding would decide its bin.
    return distinct[below] * 0.4999 + distinct[below + 1] * 0.5001
