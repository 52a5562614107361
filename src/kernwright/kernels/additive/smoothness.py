"""Choosing the smoothness of each of the additive kernel's curves by empirical Bayes."""

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.losses import loss_for

_ROUNDS = 7
_MOST_VALUES = 12_000_000
_POOLING = 0.5  # Shrinks each group's variance toward the median, with this many degrees of freedom.


def learn_smoothness(kernel: Kernel, group: Tensor, data: Data, *, linked: bool) -> tuple[Tensor, float]:
    """Each term's prior scale, shared within a `group`, and the ridge, by maximum marginal likelihood.

    Each round solves for the weights, then sets each group's variance to its squared weights per effective
    degree of freedom (MacKay, 1992). With `linked`, each round is also a step of IRLS on the task's loss.
    """
    if not len(group):
        return group.double(), 1.0
    loss, data = loss_for(data), data.sample(max(4_000, _MOST_VALUES // len(group)))
    z = kernel.embed_all(data.x)
    raw = loss.baseline(data).expand(len(data), -1)
    problem = loss.quadratic(raw, data) if linked and data.labels is not None else loss.working(data)
    size = 1.0 if linked and loss.logarithmic else problem.spread()
    noise = float(problem.weights().mean()) if loss.dispersed or not linked else 0.25 * raw.shape[1]
    variance, system = z.new_full((len(group),), 0.3 / len(data.features)), None
    for _ in range(_ROUNDS):
        y, weight = (problem.y - problem.mean()) / size, problem.weights()[:, None]
        if system is None or linked:
            rooted = (z * weight.sqrt()).float()  # This product is most of the cost.
            system, rhs = (rooted.T @ rooted).double(), z.T @ (y * weight)
        precision = system * (1 + 1e-5 * torch.eye(len(group))) / noise + torch.diag(1 / variance)
        posterior = torch.linalg.inv(precision)
        coef = posterior @ rhs / noise
        fitted = z @ coef
        freedom = group.bincount((1 - posterior.diagonal() / variance).clamp(min=1e-9))
        energy = group.bincount(coef.square().mean(1))
        usual = (energy / freedom.clamp(min=0.1)).median().clamp(min=1e-8)
        variance = ((energy + _POOLING * usual) / (freedom + _POOLING))[group]
        if loss.dispersed or not linked:
            left = float((weight * (y - fitted).square()).mean(1).sum())
            noise = max(left / max(1.0, len(data) - float(freedom.sum())), 1e-6 * float(weight.mean()))
        if linked and loss.logarithmic:
            raw = raw + (problem.mean() + fitted - raw).clamp(-2, 2)
            problem = loss.quadratic(raw, data)
    total = float(variance @ z.square().mean(0)) or 1.0  # The mean of the kernel's diagonal, which becomes 1.
    return (variance / total).sqrt(), noise / total
