"""Trees as plain arrays over binned rows, and the walk that finds each row's leaves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernwright.runtime.records import record
from kernwright.trees.worker import MISSING_BIN

MAX_LEAVES = 64
_GROUP = 512  # Trees that share a lookup table.
_TILE = 1 << 17  # Table entries read at once: they stay in the cache.
_EDGES = MISSING_BIN - 2


@record("bins")
@dataclass(frozen=True, eq=False)
class Bins:
    """Rows as one byte per feature: the number of its edges below the value. So trees see only ranks."""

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


@record("forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """T trees of at most L leaves. A child c >= 0 is a node, and c < 0 is the leaf ~c."""

    bins: Bins
    feature: np.ndarray  # (T, L - 1), -1 for padding
    children: np.ndarray  # (T, L - 1, 2) left and right; a node comes before its children
    goes_left: np.ndarray  # (T, L - 1, 32) a bit for each of the 256 bins
    value: np.ndarray  # (T, L)
    output: np.ndarray  # (T,) the raw score that each tree adds to

    def __len__(self) -> int:
        return len(self.value)

    def take(self, trees: np.ndarray | slice) -> "Forest":
        """The forest of the chosen trees alone."""
        fields = ("feature", "children", "goes_left", "value", "output")
        return replace(self, **{name: getattr(self, name)[trees] for name in fields})

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """The leaf of each row in each tree, (n, T) uint8.

        Every split rules out the leaves on the side that a row does not take, and one leaf survives.
        Per feature and bin the survivors are a bit mask known in advance, so a walk is an AND of table
        rows with no branching (after QuickScorer; Lucchese et al. 2015).
        """
        bins = self.bins(x)
        leaves = np.empty((len(x), len(self)), np.uint8)
        for trees, used, row_of, table in self._tables:
            step = max(1, _TILE // (len(used) * table.shape[1]))
            columns = np.arange(len(used))
            for start in range(0, len(x), step):
                rows = slice(start, start + step)
                alive = np.bitwise_and.reduce(table[row_of[columns, bins[rows, used]].T], axis=0)
                leaves[rows, trees] = np.bitwise_count(~alive & (alive - 1))
        return leaves

    def slots(self, x: np.ndarray) -> np.ndarray:
        """`leaves`, numbered across all the trees: positions in the flattened `value`."""
        return self.leaves(x) + np.arange(len(self), dtype=np.int32) * self.value.shape[1]

    @cached_property
    def _tables(self) -> list[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        groups = [slice(start, start + _GROUP) for start in range(0, len(self), _GROUP)]
        return [(trees, *self.take(trees)._table()) for trees in groups]

    def _leaves_under(self) -> np.ndarray:
        """For each node, the bit masks of the leaves under its two children: (T, L - 1, 2)."""
        under = np.zeros(self.children.shape, np.min_scalar_type(2 ** self.value.shape[1] - 1))
        trees = np.arange(len(self))[:, None]
        for node in reversed(range(under.shape[1])):
            child = self.children[:, node]
            leaf = under.dtype.type(1) << (~child).clip(0).astype(under.dtype)
            subtree = np.bitwise_or.reduce(under[trees, child.clip(0)], axis=2)
            under[:, node] = np.where(child < 0, leaf, subtree)
        return under

    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features in use, each one's table row for each bin, and the table of surviving leaves."""
        under = self._leaves_under()
        used = np.union1d(self.feature[self.feature >= 0], [0]).astype(int)
        row_of = np.zeros((len(used), 256), np.intp)
        parts, n_rows = [], 0
        for slot, feature in enumerate(used):
            trees, nodes = np.nonzero(self.feature == feature)
            left = np.unpackbits(self.goes_left[trees, nodes], axis=1).view(bool)
            # Neighbouring bins that no split tells apart share a row.
            new = np.r_[True, (left[:, 1:] != left[:, :-1]).any(0)]
            ruled_out = np.where(left[:, new], under[trees, nodes, 1:], under[trees, nodes, :1])
            part = np.zeros((len(self), new.sum()), under.dtype)
            if len(trees):
                owners, starts = np.unique(trees, return_index=True)
                part[owners] = np.bitwise_or.reduceat(ruled_out, starts)
            row_of[slot] = n_rows + new.cumsum() - 1
            parts.append(~part.T)
            n_rows += part.shape[1]
        return used, row_of, np.ascontiguousarray(np.concatenate(parts))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}


def parse(models: list[str], bins: Bins, width: int) -> Forest:
    """Read LightGBM's text models, one per target or one for all classes, in the order of their rounds."""
    texts, places = [text[: text.index("end of trees")] for text in models], []
    for first_output, text in enumerate(texts):
        [per_round] = _numbers(text, "num_tree_per_iteration", int)
        rounds, outputs = np.divmod(_numbers(text, "Tree", int), per_round)
        places.append([first_output + outputs, rounds])
    text, (output, rounds) = "".join(texts), np.hstack(places)
    leaves = np.arange(width) < _numbers(text, "num_leaves", int)[:, None]
    nodes = leaves[:, 1:]  # A tree has one fewer.

    def padded(present: np.ndarray, values: np.ndarray, padding: int) -> np.ndarray:
        whole = np.full(present.shape + values.shape[1:], padding, values.dtype)
        whole[present] = values
        return whole

    children = np.stack([_numbers(text, side, np.int8) for side in ("left_child", "right_child")], 1)
    return Forest(
        bins,
        padded(nodes, _numbers(text, "split_feature", np.int32), -1),
        padded(nodes, children, -1),
        padded(nodes, np.packbits(_sides(text), axis=1), 0),
        padded(leaves, _numbers(text, "leaf_value", float), 0),
        output.astype(np.int32),
    ).take(np.lexsort([output, rounds]))


def _numbers(text: str, field: str, dtype: type) -> np.ndarray:
    """The numbers of a field, tree after tree."""
    return np.array(" ".join(re.findall(f"\n{field}=(.*)", text)).split(), dtype)


def _sides(text: str) -> np.ndarray:
    """Whether each bin goes left at each node: (nodes, 256)."""
    # LightGBM's tree.h: bit 0 marks a category split, bit 1 sends gaps left, bits 2-3 are 2 if it saw gaps.
    kind = _numbers(text, "decision_type", int)
    left = np.arange(256) <= _numbers(text, "threshold", float)[:, None]
    left[:, MISSING_BIN] = np.where(kind >> 2 == 2, kind & 2, left[:, 0])
    steps = np.diff(_numbers(text, "cat_boundaries", int))
    lengths = steps[steps > 0]  # Of each category split's set, in words. The bounds start again in each tree.
    words = np.zeros((len(lengths), 8), "<u4")
    words[np.arange(8) < lengths[:, None]] = _numbers(text, "cat_threshold", np.uint32)
    left[kind & 1 == 1] = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    return left


def _cuts(values: np.ndarray) -> np.ndarray:
    """Points between neighbouring distinct values, thinned to the quantiles when there are too many."""
    distinct = np.unique(values)
    below = np.arange(len(distinct) - 1)
    if len(below) > _EDGES:
        marks = values[np.linspace(0, len(values) - 1, _EDGES + 2).astype(int)[1:-1]]
        below = np.unique(np.searchsorted(distinct, marks).clip(max=len(below) - 1))
    # Just off the midpoint: on a grid, a new value could equal it, and rounding would decide its bin.
    return distinct[below] * 0.4999 + distinct[below + 1] * 0.5001
