"""Solving a fitted machine again on other rows, with its kernel or its trees' splits as they are."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kernwright.expansion import TreeExpansion
from kernwright.kernels.base import spans
from kernwright.kernels.data import Data
from kernwright.losses import Loss, SquaredError
from kernwright.model import Model
from kernwright.selection.fitting import Machine
from kernwright.solvers.base import Solution

_VISITS_AT_ONCE = 1 << 25


def solve_again(model: Model, machine: Machine, data: Data) -> Solution:
    """The machine's solution on `data`."""
    expansion = machine.solution.expansion
    if isinstance(expansion, TreeExpansion):
        return replace(machine.solution, expansion=refit_leaves(expansion, data, model.loss))
    return machine.solver.solve(vars(expansion)["kernel"], data, machine.alpha)


def refit_leaves(expansion: TreeExpansion, data: Data, loss: Loss) -> TreeExpansion:
    """Boost again through the same trees: each leaf takes a damped Newton step on the rows that reach it."""
    forest, start = expansion.forest, loss.baseline(data)
    if data.labels is not None and len(start) == 2:
        start = start - start[0]  # Two classes share one logit.
    rate, l2 = getattr(expansion, "rate", 0.05), getattr(expansion, "l2", 3.0)
    raw, weight = start.repeat(len(data), 1), (data.weights() / data.weights().mean()).numpy()
    value, width, stale = np.zeros_like(forest.value), forest.value.shape[1], set(forest.output.tolist())
    for trees in spans(len(forest), max(8, _VISITS_AT_ONCE // len(data))):
        reached = np.ascontiguousarray(forest.take(trees).leaves(data.x.numpy()).T)
        for tree, leaves in enumerate(reached, trees.start):
            output = int(forest.output[tree])
            if output in stale:  # A round's trees all step from the same raw prediction.
                slope, curvature = (side.T.numpy() * weight for side in _derivatives(loss, raw, data))
                stale.clear()
            sums = [np.bincount(leaves, side[output], width) for side in (slope, curvature)]
            value[tree] = -rate * sums[0] / (sums[1] + l2)
            raw[:, output] += torch.from_numpy(value[tree].take(leaves))
            stale.add(output)
    return replace(expansion, intercept=start, forest=replace(forest, value=value))


def _derivatives(loss: Loss, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
    """Each row's slope and curvature, (n, t), on the scale that the trees were grown on."""
    if isinstance(loss, SquaredError):
        return raw - data.y, torch.ones_like(raw)
    slope, classes = loss.gradient(raw, data.y), raw.shape[1]
    chance = slope + data.y
    return slope, chance * (1 - chance) * (classes / (classes - 1) if classes > 2 else 1)
