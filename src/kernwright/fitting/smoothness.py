"""Learning how much each of the additive kernel's curves may bend."""

import torch

from kernwright.kernels.additive import Additive
from kernwright.losses import Loss
from kernwright.solvers.newton import quadratic
from kernwright.tables.data import Data

_ROUNDS = 7
_MOST_VALUES = 12_000_000
_POOLING = 0.5  # Degrees of freedom that each curve borrows from the average curve.


def learn_smoothness(kernel: Additive, data: Data, loss: Loss, *, linked: bool) -> float:
    """Set the prepared kernel's gains by the evidence, and return the ridge.

    Each round solves for the weights, and then gives each group of them the variance that its own
    weights show per degree of freedom (MacKay, 1992). `linked` takes a Newton step on the loss each round.
    """
    data = data.sample(max(4_000, _MOST_VALUES // max(1, len(kernel.gain_))))
    z, group = kernel.embed_all(data.x), kernel.group_
    if not len(group):
        return 1.0
    raw = loss.baseline(data).expand(len(data), -1)
    problem = quadratic(loss, raw, data) if linked and data.labels is not None else loss.working(data)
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
        slopes = posterior @ rhs / noise
        fitted = z @ slopes
        freedom = group.bincount((1 - posterior.diagonal() / variance).clamp(min=1e-9))
        energy = group.bincount(slopes.square().mean(1))
        usual = (energy / freedom.clamp(min=0.1)).median().clamp(min=1e-8)
        variance = ((energy + _POOLING * usual) / (freedom + _POOLING))[group]
        if loss.dispersed or not linked:
            left = float((weight * (y - fitted).square()).mean(1).sum())
            noise = max(left / max(1.0, len(data) - float(freedom.sum())), 1e-6 * float(weight.mean()))
        if linked and loss.logarithmic:
            raw = raw + (problem.mean() + fitted - raw).clamp(-2, 2)
            problem = quadratic(loss, raw, data)
    total = float(variance @ z.square().mean(0)) or 1.0  # The mean of the kernel's diagonal, which becomes 1.
    kernel.gain_ = (variance / total).sqrt()
    return noise / total
