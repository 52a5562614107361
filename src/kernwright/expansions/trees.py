"""Gradient-boosted trees as an expansion."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions.base import Attribution, Expansion, Solution, Votes
from kernwright.expansions.leaves import LeafRows
from kernwright.kernels.base import Kernel
from kernwright.linalg.tiles import spans
from kernwright.losses import loss_for
from kernwright.runtime.records import record
from kernwright.trees.forest import Forest

_LEAVES_AT_ONCE = 1 << 20
_VISITS_AT_ONCE = 1 << 25


@record("tree_expansion")
@dataclass(frozen=True, eq=False)
class TreeExpansion(Expansion):
    """A booster's own output: a center per leaf, whose kernel is 1 inside the leaf and 0 outside."""

    forest: Forest
    rate: float = 0.1  # The learning rate and the L2 penalty on leaves, kept for refitting them.
    l2: float = 3.0
    no_witnesses = ""

    def _sum(self, x: Tensor) -> Tensor:
        value, sums = self.forest.value, x.new_empty(len(x), len(self.intercept))
        offsets = np.arange(len(value), dtype=np.int32) * value.shape[1]  # Into the flattened values.
        outputs = torch.eye(len(self.intercept), dtype=torch.float64)[self.forest.output]
        for rows in spans(len(x), _LEAVES_AT_ONCE // max(1, len(value))):
            terms = value.ravel().take(self.forest.leaves(x[rows].numpy()) + offsets)
            sums[rows] = torch.from_numpy(terms) @ outputs
        return sums

    def votes_by_rows(self) -> bool:
        return True

    def row_attribution(self, rows: Data, ridge: Tensor, *, linked: bool) -> Attribution:
        rows_in_leaves = cache(partial(LeafRows.build, self.forest, data=rows))
        grown = torch.from_numpy(np.unique(self.forest.output)).long()

        def attribute(x: Tensor, gain: Tensor) -> Votes:
            votes, remainder = Votes.none(len(x), len(rows)), x.new_zeros(len(x))
            counting = gain[:, grown] != 0
            for output, used in zip(grown.tolist(), counting.T, strict=True):
                if used.any():
                    asked, leaves = used.nonzero()[:, 0], rows_in_leaves(output)
                    found, rest = (torch.from_numpy(part) for part in leaves.votes(x[asked].numpy()))
                    pairs = (asked[:, None], torch.from_numpy(leaves.rows))
                    count = counting[asked].sum(1, keepdim=True)
                    votes.terms[pairs] += found[0] * gain[asked, output, None]
                    votes.shares[pairs] += found[1] / count
                    votes.similarities[pairs] += found[2] / count
                    remainder[asked] += rest * gain[asked, output]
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
