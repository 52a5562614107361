"""Converting any solver's solution to a form that stores no training row, for `keep_rows=False`."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kernwright.data.parsing.words import COMMON
from kernwright.data.rows.anonymity import without_copies
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion, LearnedCenters, TermExpansion, TreeExpansion
from kernwright.kernels import Additive, Kernel, Leaf
from kernwright.kernels.text.joined import Joined
from kernwright.linalg.tiles import spans
from kernwright.solvers.base import Shape, Solution
from kernwright.solvers.distillation import distil, distilling_bytes
from kernwright.solvers.kmeans import group_means

_MOST_CENTERS = 2048


def restatable(kernel: Kernel) -> Kernel:
    """The kernel, configured so that `restated` can convert its solutions. One that cannot be is refused."""
    if isinstance(kernel, Joined):
        return kernel.without_rows()
    if isinstance(kernel, Leaf):
        return copy.deepcopy(kernel).set_params(min_rows=max(kernel.booster().min_rows, COMMON))
    if not kernel.spatial and not isinstance(kernel, Additive):
        raise InputError(
            f"keep_rows=False needs centers that can lie between rows, which the {kernel.name} kernel "
            "lacks. Use another kernel, or compress the fitted model."
        )
    return kernel


def restating_bytes(shape: Shape, budget: int) -> int:
    """The most that `restated` allocates. More than the `budget` is refused."""
    return distilling_bytes(shape, min(shape.rows // COMMON, _MOST_CENTERS), budget, moving=False)


def restated(solution: Solution, data: Data) -> Solution:
    """The solution on `data`, converted so that no part of it depends on fewer than five of those rows.

    A kernel that is linear in its terms goes exactly to primal weights, and the leaf kernel to leaf values.
    Any other is distilled into centers that are each a mean of five rows.
    """
    old: Any = solution.expansion
    if isinstance(old, TreeExpansion):
        return replace(solution, expansion=_without_small_leaves(old, data))
    if not old.holds_rows() and not isinstance(old, LearnedCenters):
        return solution
    kernel, form = old.kernel, "a weight for each term"
    if isinstance(kernel, Joined):
        new: Any = TermExpansion(old.intercept, kernel, kernel.slopes(old.embedded, old.dual_coef))
    elif isinstance(kernel, Additive):
        identity = torch.eye(len(old.intercept), dtype=torch.float64)
        new = KernelExpansion(old.intercept, kernel, old.dual_coef.T @ old.embedded, identity, free=True)
    elif isinstance(kernel, Leaf):
        new, form = _without_small_leaves(_as_trees(old), data), "trees"
    else:
        rows = without_copies(data).sample(COMMON * _MOST_CENTERS)
        own = isinstance(old, LearnedCenters) and COMMON * len(old.centers) <= len(rows)
        centers = old.centers if own else group_means(kernel.embed_all(rows.x), data.generator())
        new, form = distil(old, kernel, centers, data).expansion, f"{len(centers):,} centers"
    return replace(solution, expansion=new, status=f"{solution.status}; kept as {form}")


def _as_trees(expansion: KernelExpansion) -> TreeExpansion:
    """Each leaf's value is the sum of its rows' coefficients, over the number of trees."""
    forest = getattr(expansion.kernel, "compared_")  # noqa: B009 (a module's attributes are typed as tensors)
    (trees, width), coef = forest.value.shape, expansion.dual_coef
    values = coef.new_zeros(trees, width, coef.shape[1])
    for sums, leaves in zip(values, expansion.embedded.T, strict=True):
        sums.index_add_(0, leaves.long(), coef / trees)
    outputs = np.arange(coef.shape[1], dtype=np.int32)
    copies = forest.take(np.arange(trees).repeat(len(outputs)))  # A tree adds to one output only.
    value = values.transpose(1, 2).reshape(-1, width).contiguous().numpy()
    return TreeExpansion(expansion.intercept, replace(copies, value=value, output=np.tile(outputs, trees)))


def _without_small_leaves(expansion: TreeExpansion, data: Data) -> TreeExpansion:
    """Prune each split that has under five rows on a side, by sending every row to the other side.

    LightGBM only estimates a leaf's row count, from the Hessian. Pruning keeps a tree monotone.
    """
    forest, x = expansion.forest, without_copies(data).x.numpy()
    (n_trees, width), goes_left = forest.value.shape, forest.goes_left.copy()
    sizes = np.zeros(n_trees * width)
    for rows in spans(len(x), 4096):
        sizes += np.bincount((forest.leaves(x[rows]) + np.arange(n_trees) * width).ravel(), None, len(sizes))
    # Nodes, then leaves in reverse, so that a child's number (negative for a leaf) is its index. For a node
    # with few rows, `leaf` holds the one leaf left under it.
    size, value = (
        np.hstack([np.zeros_like(it), it[:, ::-1]]) for it in (sizes.reshape(-1, width), forest.value)
    )
    leaf = np.tile(np.arange(2 * width), (n_trees, 1))
    for node in reversed(range(width - 1)):
        trees = np.flatnonzero(forest.feature[:, node] >= 0)
        left, right = forest.children[trees, node].T
        to_left = size[trees, left] >= size[trees, right]
        sides = np.where(to_left, [left, right], [right, left])
        (large, small), (kept, lost) = size[trees, sides], leaf[trees, sides]
        mean = (large * value[trees, kept] + small * value[trees, lost]) / (large + small).clip(min=1)
        value[trees, kept] = np.where(large < COMMON, mean, value[trees, kept])
        cut = small < COMMON
        value[trees[cut], lost[cut]], goes_left[trees[cut], node] = 0, 255 * to_left[cut, None]
        size[trees, node], leaf[trees, node] = large + small, kept
    pruned = replace(forest, goes_left=goes_left, value=value[:, : width - 1 : -1].copy())
    return replace(expansion, forest=pruned)
