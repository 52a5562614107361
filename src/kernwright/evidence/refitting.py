"""Solving a fitted machine again on other rows, with its kernel or its trees' splits as they are."""

from dataclasses import replace

import numpy as np
import torch

from kernwright.expansions import TreeExpansion
from kernwright.kernels.base import spans
from kernwright.losses import loss_for
from kernwright.model import Machine, Model
from kernwright.solvers.base import Solution
from kernwright.tables.data import Data
from kernwright.trees.forest import Forest

_VISITS_AT_ONCE = 1 << 25


def solve_again(model: Model, machine: Machine, data: Data) -> Solution:
    """The machine's solution on `data`."""
    expansion = machine.solution.expansion
    if isinstance(expansion, TreeExpansion):
        return replace(machine.solution, expansion=refit_leaves(expansion, model.loss.for_trees(data)))
    return machine.solver.solve(vars(expansion)["kernel"], data, machine.alpha)


def refit_leaves(expansion: TreeExpansion, data: Data) -> TreeExpansion:
    """Boost again through the same trees: each leaf takes a damped step on the rows that now reach it."""
    forest, loss = expansion.forest, loss_for(data)
    start = loss.baseline(data)
    if data.labels is not None and len(start) == 2:
        start = start - start[0]  # Two classes share one logit.
    raw, weight = start.repeat(len(data), 1), (data.weights() / data.weights().mean()).numpy()
    value, width, stale = np.zeros_like(forest.value), forest.value.shape[1], set(forest.output.tolist())
    for trees in spans(len(forest), max(8, _VISITS_AT_ONCE // len(data))):
        reached = np.ascontiguousarray(forest.take(trees).leaves(data.x.numpy()).T)
        for tree, leaves in enumerate(reached, trees.start):
            output = int(forest.output[tree])
            if output in stale:  # A round's trees all step from the same raw prediction.
                slope, curvature = (side.T.numpy() * weight for side in loss.tree_slopes(raw, data))
                stale.clear()
            mass = np.bincount(leaves, curvature[output], width) + expansion.l2
            step = loss.leaf_steps(-np.bincount(leaves, slope[output], width) / mass, leaves, raw, data)
            if any(data.task.monotone):
                _order(step, mass, forest, tree, data.task.monotone)
            value[tree] = expansion.rate * step
            raw[:, output] += torch.from_numpy(value[tree].take(leaves))
            stale.add(output)
    return replace(expansion, intercept=start, forest=replace(forest, value=value))


def _order(step: np.ndarray, mass: np.ndarray, forest: Forest, tree: int, signs: tuple[int, ...]) -> None:
    """Clip a tree's leaves so that each split on a monotone feature has one side wholly below the other.

    Parents go first. A child's cut is a mean of leaves that its parent has clipped, so it undoes nothing.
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
