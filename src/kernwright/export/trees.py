"""Forests in ONNX.

The standard tree operator works in float32, so it is given bins and asked only for leaf numbers, both
of which that type holds exactly. The leaves' values are then looked up in float64.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.export.graph import FLOAT, INT64, ML
from kernwright.export.tracing import traced, value_of
from kernwright.trees.forest import Forest
from kernwright.trees.worker import MISSING_BIN


def leaves(forest: Forest, x: Tensor) -> Tensor:
    """`Forest.leaves`, (n, T)."""
    binned = torch.searchsorted(torch.from_numpy(forest.bins.edges), x.T).T
    bins = value_of(torch.where(x.isnan(), torch.from_numpy(forest.bins.missing), binned)).to(INT64)
    graph = bins.graph
    trees, nodes = np.nonzero(forest.feature >= 0)
    feature = forest.feature[trees, nodes]
    left = np.unpackbits(forest.goes_left[trees, nodes], axis=1).view(bool)
    threshold, gap_left = left[:, :MISSING_BIN].sum(1) - 0.5, left[:, MISSING_BIN].copy()
    columns = [graph("Where", bins.then("Equal", MISSING_BIN), np.float32("nan"), bins.to(FLOAT))]
    # A split on a set of levels is no threshold, so each distinct set gets a 0/1 column of its own.
    if (sets := (left[:, 1:MISSING_BIN] > left[:, : MISSING_BIN - 1]).any(1)).any():
        distinct, which = np.unique(np.column_stack([feature[sets], left[sets]]), axis=0, return_inverse=True)
        starts = np.arange(len(distinct)) * left.shape[1]
        slots = bins.take(distinct[:, 0].astype(np.int64)).then("Add", starts)
        columns.append(graph.constant((distinct[:, 1:] == 0).ravel()).take(slots, 0).to(FLOAT))
        feature[sets], threshold[sets] = len(forest.bins.edges) + which.ravel(), 0.5
    attributes = _ensemble(forest, trees, nodes, feature, threshold, gap_left)
    reached = graph("TreeEnsembleRegressor", graph.join(columns), domain=ML, **attributes)
    return traced(reached.to(), len(forest), rows=len(x))


def _ensemble(
    forest: Forest,
    trees: np.ndarray,
    nodes: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    gap_left: np.ndarray,
) -> dict[str, Any]:
    """The operator's attributes, from those of each split. Every tree has an output of its own."""
    splits = np.bincount(trees, minlength=len(forest))
    leaf_tree, leaf = np.nonzero(np.arange(forest.value.shape[1]) <= splits[:, None])
    children = forest.children[trees, nodes].astype(np.int64)
    children = np.where(children < 0, splits[trees, None] + ~children, children)  # Leaves follow the splits.
    owners, numbers = np.r_[trees, leaf_tree], np.r_[nodes, splits[leaf_tree] + leaf]
    order = np.lexsort((numbers, owners))

    def listed(of_splits: np.ndarray, of_leaves: Any = 0) -> list[Any]:
        return np.concatenate([of_splits, np.full(len(leaf), of_leaves)])[order].tolist()

    return {
        "n_targets": len(forest),
        "nodes_treeids": owners[order].tolist(),
        "nodes_nodeids": numbers[order].tolist(),
        "nodes_modes": listed(np.full(len(trees), "BRANCH_LEQ"), "LEAF"),
        "nodes_featureids": listed(feature),
        "nodes_values": listed(threshold),
        "nodes_missing_value_tracks_true": listed(gap_left),
        "nodes_truenodeids": listed(children[:, 0]),
        "nodes_falsenodeids": listed(children[:, 1]),
        "target_treeids": leaf_tree.tolist(),
        "target_nodeids": (splits[leaf_tree] + leaf).tolist(),
        "target_ids": leaf_tree.tolist(),
        "target_weights": leaf.astype(float).tolist(),
    }
