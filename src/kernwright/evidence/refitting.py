"""Solving a fitted machine again on other rows, with its kernel or its trees' splits as they are."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kernwright.expansions import TreeExpansion
from kernwright.kernels.base import spans
from kernwright.losses import Loss, Quantile, SquaredError, Tweedie, loss_for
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
    if data.family == "quantile" and any(data.monotone):
        data = replace(data, family="")  # Such trees were grown for the mean, which calibration shifts.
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
                slope, curvature = (side.T.numpy() * weight for side in _derivatives(loss, raw, data))
                stale.clear()
            mass = np.bincount(leaves, curvature[output], width) + expansion.l2
            if isinstance(loss, Quantile):
                step = _quantiles((data.y - raw)[:, 0].numpy(), weight, leaves, width, loss.level)
            else:
                step = -np.bincount(leaves, slope[output], width) / mass
            if any(data.monotone):
                _order(step, mass, forest, tree, data.monotone)
            value[tree] = expansion.rate * step
            raw[:, output] += torch.from_numpy(value[tree].take(leaves))
            stale.add(output)
    return replace(expansion, intercept=start, forest=replace(forest, value=value))


def _derivatives(loss: Loss, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
    """Each row's slope and curvature, (n, t), on the scale that the trees were grown on."""
    if isinstance(loss, SquaredError | Quantile):
        return raw - data.y, torch.ones_like(raw)
    slope, curvature, classes = loss.gradient(raw, data.y), loss.curvature(raw, data.y), raw.shape[1]
    if isinstance(loss, Tweedie):
        unit = 2 * (loss.baseline(data) * (2 - loss.power)).exp()  # Half a deviance, of targets of mean 1.
        return slope / unit, curvature / unit
    return slope, curvature * (classes / (classes - 1) if classes > 2 else 1)  # As LightGBM damps a softmax.


def _quantiles(
    errors: np.ndarray, weight: np.ndarray, leaves: np.ndarray, width: int, level: float
) -> np.ndarray:
    """The weighted quantile of each leaf's errors, and 0 for an empty leaf."""
    order, mass = np.lexsort((errors, leaves)), np.bincount(leaves, weight, width)
    places = weight[order].cumsum().searchsorted(mass.cumsum() - (1 - level) * mass)
    return np.where(mass > 0, errors[order[places.clip(max=len(order) - 1)]], 0)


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
