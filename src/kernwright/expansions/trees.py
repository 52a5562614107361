"""Gradient-boosted trees as an expansion."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from kernwright.data.columns.levels import COMMON
from kernwright.data.rows.anonymity import without_copies
from kernwright.data.rows.data import Data
from kernwright.expansions.base import Attribution, Expansion, Solution, Votes
from kernwright.expansions.centers import KernelExpansion
from kernwright.kernels.base import Kernel
from kernwright.kernels.leaf import Leaf
from kernwright.linalg.tiles import spans
from kernwright.losses import loss_for
from kernwright.runtime.records import record
from kernwright.trees.forest import Forest

_LEAVES_AT_ONCE = 1 << 20
_VISITS_AT_ONCE = 1 << 25
_MOST_INDEXED = 48_000_000  # Rows × trees in the index of each leaf's rows, at five bytes each.
_FEWEST_ROWS = 2_000


@record("tree_expansion")
@dataclass(frozen=True, eq=False)
class TreeExpansion(Expansion):
    """A booster's own output: a center per leaf, whose kernel is 1 inside the leaf and 0 outside."""

    forest: Forest
    rate: float = 0.1  # The learning rate and the L2 penalty on leaves, kept for refitting them.
    l2: float = 3.0

    def _sum(self, x: Tensor) -> Tensor:
        value, sums = self.forest.value, x.new_empty(len(x), len(self.intercept))
        outputs = torch.eye(len(self.intercept), dtype=torch.float64)[self.forest.output]
        for rows in spans(len(x), _LEAVES_AT_ONCE // max(1, len(value))):
            terms = value.ravel().take(self.forest.slots(x[rows].numpy()))
            sums[rows] = torch.from_numpy(terms) @ outputs
        return sums

    def votes_by_rows(self) -> bool:
        return True

    def row_attribution(self, rows: Data, ridge: Tensor, *, linked: bool) -> Attribution:
        rows_in_leaves = cache(partial(_LeafRows, self.forest, rows))
        grown = torch.from_numpy(np.unique(self.forest.output)).long()

        def attribute(x: Tensor, gain: Tensor) -> Votes:
            votes, remainder = Votes.none(len(x), len(rows)), x.new_zeros(len(x))
            counting = gain[:, grown] != 0
            for output in grown[counting.any(0)].tolist():
                asked, leaves = gain[:, output].nonzero()[:, 0], rows_in_leaves(output)
                own, pairs = leaves.votes(x[asked].numpy()), (asked[:, None], leaves.rows)
                count = counting[asked].sum(1, keepdim=True)
                votes.terms[pairs] += own.terms * gain[asked, output, None]
                votes.shares[pairs] += own.shares / count
                votes.similarities[pairs] += own.similarities / count
                remainder[asked] += own.remainder * gain[asked, output]
            return replace(votes, remainder=remainder)

        return attribute

    def refitted(self, data: Data, solve: Callable[[Kernel], Solution]) -> Solution:
        """Refit the leaf values with the splits fixed: each takes a shrunken Newton step on its new rows."""
        data = loss_for(data).for_trees(data)
        forest, loss = self.forest, loss_for(data)
        start = loss.baseline(data)
        if data.labels is not None and len(start) == 2:
            start = start - start[0]  # Two classes share one logit.
        raw, weight = start.repeat(len(data), 1), (data.weights() / data.weights().mean()).numpy()
        value, width, stale = np.zeros_like(forest.value), forest.value.shape[1], set(forest.output.tolist())
        for trees in spans(len(forest), max(8, _VISITS_AT_ONCE // len(data))):
            reached = np.ascontiguousarray(forest.take(trees).leaves(data.x.numpy()).T)
            for tree, leaves in enumerate(reached, trees.start):
                output = int(forest.output[tree])
                if output in stale:  # All trees of one boosting round share the same gradients.
                    gradient, curvature = (it.T.numpy() * weight for it in loss.tree_derivatives(raw, data))
                    stale.clear()
                mass = np.bincount(leaves, curvature[output], width) + self.l2
                newton = -np.bincount(leaves, gradient[output], width) / mass
                step = loss.leaf_steps(newton, leaves, raw, data)
                if any(data.task.monotone):
                    _constrain(step, mass, forest, tree, data.task.monotone)
                value[tree] = self.rate * step
                raw[:, output] += torch.from_numpy(value[tree].take(leaves))
                stale.add(output)
        refit = replace(self, intercept=start, forest=replace(forest, value=value))
        return Solution(refit, iterations=len(forest), linked=True)


def as_trees(expansion: KernelExpansion, kernel: Leaf) -> TreeExpansion:
    """A solve of the leaf kernel, as leaf values: the sum of a leaf's coefficients, over the tree count."""
    forest, (trees, width) = kernel.compared_, kernel.compared_.value.shape
    values = kernel.incidence(expansion.embedded).T @ expansion.dual_coef.numpy() / trees
    outputs = np.arange(values.shape[1], dtype=np.int32)
    copies = forest.take(np.arange(trees).repeat(len(outputs)))  # A tree adds to one output only.
    value = values.reshape(trees, width, -1).transpose(0, 2, 1).reshape(-1, width)
    return TreeExpansion(expansion.intercept, replace(copies, value=value, output=np.tile(outputs, trees)))


def without_small_leaves(expansion: TreeExpansion, data: Data) -> TreeExpansion:
    """Prune each split that has under five rows on a side, by sending every row to the other side.

    LightGBM only estimates a leaf's row count, from the Hessian. Pruning keeps a tree monotone.
    """
    forest, x = expansion.forest, without_copies(data).x.numpy()
    (n_trees, width), goes_left = forest.value.shape, forest.goes_left.copy()
    sizes = np.zeros(n_trees * width)
    for rows in spans(len(x), 4096):
        sizes += np.bincount(forest.slots(x[rows]).ravel(), minlength=len(sizes))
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


class _LeafRows:
    """For the trees of one output, the training rows in each leaf. On a large table, a sample of them."""

    def __init__(self, whole: Forest, data: Data, output: int) -> None:
        self.forest = whole.take(np.flatnonzero(whole.output == output))
        size = max(_FEWEST_ROWS, _MOST_INDEXED // len(whole))
        self.rows = torch.randperm(len(data), generator=data.generator())[:size].sort().values
        self.weight = data.weights()[self.rows].numpy()
        leaves = np.ascontiguousarray(self.forest.leaves(data.x[self.rows].numpy()).T)
        width, order = whole.value.shape[1], np.empty(leaves.shape, np.int32)
        for tree, own in enumerate(leaves):
            order[tree] = own.argsort(kind="stable")
        starts = np.r_[0, np.cumsum([np.bincount(own, None, width) for own in leaves])].astype(np.int32)
        self.members = csr_array((np.ones(order.size, np.int8), order.ravel(), starts))  # Leaves by rows.
        self.mass = np.concatenate([np.bincount(own, self.weight, width) for own in leaves])

    def votes(self, x: np.ndarray) -> Votes:
        """Divide each leaf's value and vote among its rows, by weight. Empty leaves are the remainder."""
        value, trees = self.forest.value.ravel(), len(self.forest)
        slots = self.forest.slots(x)
        filled = self.mass[slots] > 0
        per_weight = filled / np.where(filled, self.mass[slots], 1)
        even = np.full(slots.shape, 1 / trees)
        amounts = np.stack([value[slots] * per_weight, even * per_weight, even], 2)
        sums = [(self.members[own].T @ amount).T for own, amount in zip(slots, amounts, strict=True)]
        terms, shares, similarities = np.stack(sums, 1)
        parts = (terms * self.weight, shares * self.weight, similarities, (value[slots] * ~filled).sum(1))
        return Votes(*map(torch.from_numpy, parts))


def _constrain(step: np.ndarray, mass: np.ndarray, forest: Forest, tree: int, signs: tuple[int, ...]) -> None:
    """Enforce monotone constraints: clip leaf values so that each such split has one side below the other.

    Parents go first. A child's threshold lies among values that its parent has clipped, so it undoes nothing.
    """
    features, children = forest.feature[tree].tolist(), forest.children[tree].tolist()

    def under(child: int) -> list[int]:
        return [~child] if child < 0 else [leaf for side in children[child] for leaf in under(side)]

    for feature, sides in zip(features, children, strict=True):
        if feature >= 0 and signs[feature]:
            low, high = map(under, sides[:: signs[feature]])
            if (top := step[low].max()) > (bottom := step[high].min()):
                cut = np.clip(np.average(step[low + high], weights=mass[low + high]), bottom, top)
                step[low], step[high] = np.minimum(step[low], cut), np.maximum(step[high], cut)
