"""Learning a kernel's parameters and its ridge by gradient descent on the leave-one-out loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.linalg.leave_one_out import LeaveOut, jittered_cholesky
from kernwright.losses import loss_for
from kernwright.runtime.adam import Adam
from kernwright.runtime.device import HOST, number, sent, sent_together
from kernwright.runtime.threads import checkpoint

if TYPE_CHECKING:
    from kernwright.kernels.base import Kernel

_LOWEST_RIDGE = 2e-5  # Relative to the mean diagonal: the least for a stable float32 Cholesky of a batch.
_POOL_CELLS = 20_000_000  # Embedded values kept for finding a row's neighbours.
_TIME_BLOCKS = 24
_RARE_SHARE = 0.25  # The minority's share of a batch, when nearly all rows are of one class.


@dataclass(frozen=True)
class Schedule:
    """Settings for learning a kernel by minibatch gradient descent. The cost does not grow with the table."""

    steps: int = 100
    batch: int = 512
    rate: float = 0.1
    likelihood: bool = False  # Whether the objective is the marginal likelihood, not the leave-one-out loss.
    # The share of the steps, at the start, that take half a batch at a sixth of the cost.
    warm_up: float = 0.0
    prior: float = 1.0  # The weight of the kernel's prior, `penalty`.
    ridge: float | None = None  # A ridge to keep, or None to learn one.
    linked: bool = False  # Whether the solves will minimize the task's own loss by IRLS.


def descend(kernel: "Kernel", data: Data, schedule: Schedule, device: torch.device) -> float:
    """Train the prepared `kernel` in place by Adam, and return the ridge.

    Each step minimizes a batch's leave-one-out loss (leave-one-group-out, if rows have groups or periods).
    Batches alternate between random rows and one row's nearest neighbours, which are as close together as
    rows are in the whole table.
    """
    if kernel.tags.extrapolates and data.labels is None:  # Leaving out a period only tests interpolation.
        schedule = replace(schedule, likelihood=True)
    alpha, parameters = schedule.ridge, [p for p in kernel.parameters() if p.requires_grad]
    if alpha is not None and not parameters:
        return alpha
    first = kernel.embed_all(data.x[:256])
    pool = data.sample(min(100_000, max(4_000, _POOL_CELLS // max(1, first.shape[1]))))
    chance, pool = _sampling_probabilities(pool, schedule), loss_for(data).working(pool)
    with torch.no_grad():
        diagonal = float(kernel.diagonal(first).mean()) or 1.0
    mean_weight = float(pool.weights().mean())
    floor = _LOWEST_RIDGE * diagonal
    above = 0.1 * diagonal if alpha is None else max(alpha / mean_weight - floor, 0.01 * floor)
    log_ridge = torch.tensor(math.log(above), requires_grad=alpha is None)
    twin, moving, x, log_ridge = sent((kernel, parameters, pool.x, log_ridge), device)
    objective = _Objective(pool, chance, schedule.likelihood, device)
    optimizer = Adam([*moving, log_ridge, objective.log_sharpness, objective.bias], betas=(0.8, 0.95))
    prior = schedule.prior / len(data)
    dtype = torch.float32 if kernel.tags.float32 else torch.float64
    with torch.enable_grad():
        for step, rows in enumerate(_batches(twin, x, chance, schedule, pool.generator())):
            checkpoint()
            z = twin.embed(x[rows])
            z = z.to(dtype) if z.is_floating_point() else z
            gram, ridge = twin(z, z), log_ridge.exp() + floor
            gradient = objective.gradient(gram.detach(), number(ridge.detach()), rows)
            if gradient is None and step and gram.isfinite().all():
                break  # Duplicates can drive length scales below float32's resolution. The solve has float64.
            if gradient is None:
                raise InputError(
                    f"The {kernel.name} kernel cannot be learned: its Gram matrix is not finite and positive "
                    "semi-definite. Check its formula, or its parameters against the size of the numbers."
                )
            rest = ridge * (gradient.diagonal() / objective.weight[rows]).sum() + twin.penalty() * prior
            # Handing `gradient` to backward would save a pass, but makes PyTorch import SymPy, for a second.
            (torch.dot(gram.ravel(), gradient.ravel()) + rest).backward()
            optimizer.step(schedule.rate * min(1, 2 * (1 - step / schedule.steps) + 0.03))
    if twin is not kernel:
        for parameter, learned in zip(parameters, moving, strict=True):
            parameter.detach().copy_(learned.detach())
    return (float(log_ridge.detach().exp()) + floor) * mean_weight if alpha is None else alpha


def _sampling_probabilities(pool: Data, schedule: Schedule) -> Tensor:
    """Each row's sampling probability. A dominant class is undersampled, and later weighted back up."""
    chance, common = torch.ones(len(pool)), loss_for(pool).common(pool)
    if common is not None and not schedule.likelihood:
        n_common = int(common.sum())
        n_rare = len(pool) - n_common
        chance[common] = min(1.0, max(n_rare / _RARE_SHARE - n_rare, schedule.batch - n_rare) / n_common)
    return chance


def _draws(chance: Tensor, sizes: list[int], generator: torch.Generator) -> Iterator[Tensor]:
    """For each step in turn: the rows left by undersampling, and then a random batch of them."""
    for size in sizes:
        offered = (torch.rand(len(chance), generator=generator) < chance).nonzero()[:, 0]
        yield offered
        yield offered[torch.randperm(len(offered), generator=generator)[:size]]


def _batches(
    kernel: "Kernel", x: Tensor, chance: Tensor, schedule: Schedule, generator: torch.Generator
) -> Iterator[Tensor]:
    refresh, z = 10 if len(x) <= 10_000 else 30, None
    steps, warm_up = range(schedule.steps if len(x) > 2 else 0), schedule.warm_up * schedule.steps
    sizes = [schedule.batch // 2 if step < warm_up else schedule.batch for step in steps]
    draws = sent_together(_draws(chance, sizes, generator), x.device)
    for step, size in enumerate(sizes):
        offered, drawn = next(draws), next(draws)
        if not (kernel.spatial and len(offered) > size and step % 2):
            yield drawn
            continue
        if z is None or step % refresh == 1:
            z = kernel.embed_all(x, torch.float32)
            norms = z.sub_(z.mean(0)).square().sum(1)
        distances = torch.addmv(norms, z, z[drawn[:1]][0], alpha=-2)[offered]
        yield offered[distances.topk(size, largest=False).indices]


class _Objective:
    """A batch's loss, differentiated by hand through the solve: one inverse and one product a step."""

    def __init__(self, pool: Data, chance: Tensor, likelihood: bool, device: torch.device = HOST) -> None:
        self.y = (pool.y - pool.mean()) / pool.spread()
        self.one_hot = None if pool.labels is None else pool.y
        self.weight = pool.weights() / pool.weights().mean() / chance
        self.blocks = pool.parts(_TIME_BLOCKS) if pool.times is not None else pool.groups
        self.likelihood = likelihood
        self.log_sharpness = torch.tensor(0.3)  # The log inverse temperature from one-hot scores to logits.
        self.bias = pool.mean().clamp(min=0.5 / len(pool)).log().float()  # Of classes' logits.
        self.averages: dict[str, Any] = {}
        vars(self).update(sent(vars(self), device))

    def gradient(self, gram: Tensor, ridge: float | Tensor, rows: Tensor) -> Tensor | None:
        """The derivative of the batch's mean loss in its Gram matrix, or None if that cannot be inverted."""
        weight, y = self.weight[rows].to(gram.dtype), self.y[rows].to(gram.dtype)
        if (lower := jittered_cholesky(gram, ridge / weight)) is None:
            return None
        inverse = torch.cholesky_inverse(lower).T
        coef = inverse @ y
        if self.likelihood:
            amplitude = float(self._average("amplitude", (coef * y).mean()))
            half = 0.5 / len(y)
            return inverse.addmm_(coef, coef.T, beta=half, alpha=-half / amplitude / y.shape[1])
        left_out = LeaveOut(inverse, coef, None if self.blocks is None else self.blocks[rows])
        u = left_out.divide(self._loss_gradient(y, left_out.residuals, weight / weight.sum(), rows))
        return (inverse @ u @ coef.T).addmm_(inverse, left_out.crossed(u).times(inverse), alpha=-1)

    def _loss_gradient(self, y: Tensor, residual: Tensor, share: Tensor, rows: Tensor) -> Tensor:
        """The gradient of the task's own loss in the leave-one-out predictions."""
        if self.one_hot is None:
            # Half the log of the mean squared error, so that the prior weighs the same at any noise level.
            error = share @ residual.square().mean(1) / share.sum()
            return residual * (-share[:, None] / self._average("error", error))
        logits = (y - residual) * self.log_sharpness.exp()
        logit_gradient = ((logits + self.bias).softmax(1) - self.one_hot[rows].to(y.dtype)) * share[:, None]
        self.log_sharpness.grad = (logit_gradient * logits).sum().float()
        self.bias.grad = logit_gradient.sum(0).float()
        return logit_gradient * self.log_sharpness.exp()

    def _average(self, name: str, value: Tensor) -> float | Tensor:
        self.averages[name] = 0.85 * self.averages.get(name, number(value)) + 0.15 * number(value)
        return self.averages[name] + 1e-12
