"""One episode: a made-up task, the network's kernel for its support rows, and the loss on its query rows."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from experiments import CANDIDATES, campaign, experiment
from tasks import Task, log_uniform, observed_table
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.in_context.gradients import LOWEST_RIDGE, factor, logits
from kernwright.kernels.in_context.network import Network
from kernwright.kernels.in_context.rounds import Effort, learn_in_rounds
from kernwright.kernels.in_context.support import Answer, Support, ramps_for
from kernwright.model.encoder import with_target_encoding
from kernwright.runtime.device import HOST, sent

CLASSES = 0.8  # Their share of the episodes for the other losses.
SPREAD_ROWS = 192  # The query rows whose whole distribution is scored. A variance costs n² a row.


@dataclass(frozen=True)
class Episode:
    support: Support
    effort: Effort
    basis: Tensor  # (q, a) of the query rows
    draws: Tensor  # (REDRAWS, q, t) their targets: standardized values, or one-hot classes
    weight: Tensor  # (q,)
    squared_error: bool  # Whether it is a regression whose whole distribution is scored.


def episode(seed: int, index: int, squared_error: bool) -> Episode:
    """The same episode for the same arguments."""
    rng = np.random.default_rng([seed, index])
    n, effort = _size(rng)
    classes = not squared_error and rng.random() < CLASSES
    while True:
        task = _task(rng, n, 192 + n // 3, classes)
        if (made := _attempt(rng, task, n, effort, squared_error)) is not None:
            return made


def _size(rng: np.random.Generator) -> tuple[int, Effort]:
    """The support rows, and an effort near the one that a real fit of them gets."""
    band = rng.choice(4, p=[0.17, 0.3, 0.3, 0.23])
    n = int(log_uniform(rng, *[(7, 60), (60, 320), (320, 1_100), (1_100, 4_000)][band]))
    usual = Effort.usual(n)
    rounds = max(3, round(usual.rounds * rng.uniform(0.7, 1.1)))
    return n, replace(usual, rounds=rounds, blocks=int(rng.integers(4, 9)))


def _task(rng: np.random.Generator, n: int, query: int, classes: bool) -> Task:
    """The fewer the rows of a regression, the likelier it is that someone chose them."""
    if classes:
        return observed_table(rng, n, query, classes=True)
    designed = rng.random() < (0.35 if n < 60 else 0.16 if n < 320 else 0.05)
    if n < 120 and rng.random() < (0.35 if designed else 0.03):
        task = (experiment if designed else observed_table)(rng, n + CANDIDATES, query)
        return campaign(rng, task, n)
    return (experiment if designed else observed_table)(rng, n, query)


def _attempt(
    rng: np.random.Generator, task: Task, n: int, effort: Effort, squared_error: bool
) -> Episode | None:
    """The episode whose support rows are the task's first `n`. None if their target hardly varies."""
    y = torch.from_numpy(task.y)
    if task.classes:
        y = y[..., y[0, :n].sum(0) > 0]  # As in a real fit, a class that the support rows lack is not asked.
    spread = y[0, :n].std(0)
    if (task.classes and n - y[0, :n].sum(0).max() < 3) or not spread.min() > 1e-9:
        return None
    features = tuple(Feature(f"x{j}", f"x{j}", levels) for j, levels in enumerate(task.levels))
    weight, groups = (None if v is None else torch.from_numpy(v) for v in (task.weight, task.groups))
    labels = y[0].argmax(1) if task.classes else None
    data = Data(torch.from_numpy(task.x), y[0], features, labels, weight, groups)
    data = with_target_encoding(data.with_task(seed=int(rng.integers(1 << 31))), n)[0]
    rows, query = data.take(slice(n)), data.take(slice(n, None))
    ramps = ramps_for(rows)
    support = Support.of(rows, ramps)
    draws = (y[:, n:] if task.classes else (y[:, n:] - rows.mean()) / support.unit).float()
    share = (query.weights() / query.weights().sum()).float()
    basis = ramps(query.x).float() - support.centre
    return Episode(support, effort, basis, draws, share, squared_error)


def posterior(answer: Answer, support: Support, basis: Tensor) -> tuple[Tensor, Tensor]:
    """A Gaussian process's mean at the rows `basis`, and its variance at the first `SPREAD_ROWS` of them.

    The variance is a new observation's, at the scale that makes the support rows likeliest. Classes get none.
    """
    form, n = answer.form, len(support.y)
    known, every = form.points(support.basis), form.points(torch.cat([support.basis, basis]))
    gram, across = form.block(form.parts(every, known), every, known).split([n, len(basis)])
    noise = answer.ridge + LOWEST_RIDGE * gram.diagonal().mean()
    ridge = answer.ridge / support.weight + LOWEST_RIDGE * gram.diagonal().mean()
    lower = factor(gram.detach(), ridge.detach())
    coef = torch.cholesky_solve(support.y, lower)
    # One step of refinement has the solve's gradient, at far less cost than following the factorization.
    coef = coef + torch.cholesky_solve(support.y - gram @ coef - ridge[:, None] * coef, lower)
    if support.rates is not None:
        return across @ coef, coef.new_zeros(0)
    # The variance is a minimum over the weights, so holding them fixed leaves its gradient as it is.
    some = across[:SPREAD_ROWS].T
    weights = torch.cholesky_solve(some.detach(), lower)
    explained = (weights * (2 * some - gram @ weights - ridge[:, None] * weights)).sum(0)
    latent = form.diagonal(form.packed(form.points(basis[:SPREAD_ROWS]))) - explained
    scale = (coef * support.y).sum(0).clamp(min=1e-6) / (n - 2)
    return across @ coef, (latent.clamp(min=0) + noise)[:, None] * scale


def normal_crps(miss: Tensor, std: Tensor) -> Tensor:
    """The continuous ranked probability score of a normal distribution (Gneiting and Raftery, 2007)."""
    z = miss / std
    density = (-z.square() / 2).exp() / math.sqrt(2 * math.pi)
    return miss * torch.erf(z / math.sqrt(2)) + std * (2 * density - 1 / math.sqrt(math.pi))


def query_loss(network: Network, task: Episode, device: torch.device = HOST) -> Tensor:
    """The logarithm of the log loss or the RMSE. For squared error, its mean with that of the CRPS.

    Logarithms, since tables are compared by ratios. Floors keep easy tasks from ruling. The network's rounds
    are many small steps, which stay on the CPU. The exact solve is a few large ones, which run on `device`.
    """
    generator = torch.Generator().manual_seed(0)
    form, ridge, link = learn_in_rounds([network], task.support, task.effort, generator)
    form = replace(form, **{name: numbers.to(device) for name, numbers in vars(form).items()})
    answer, task = Answer(form, ridge.to(device), link.to(device)), sent(task, device)
    support = task.support
    mean, variance = posterior(answer, support, task.basis)
    if support.rates is not None:
        logs = logits(mean * support.unit + support.rates, support.rates, answer.link)[0].log_softmax(1)
        return (0.03 - task.weight @ (logs * task.draws.mean(0)).sum(1)).log()
    miss, weight = task.draws - mean, task.weight[:SPREAD_ROWS]
    squared = task.weight @ miss.square().mean(0).sum(1)
    if not task.squared_error:
        return (squared + 5e-5).log() / 2
    crps = weight @ normal_crps(miss[:, :SPREAD_ROWS], variance.sqrt()).mean((0, 2)) / weight.sum()
    return (squared + 5e-5).log() / 4 + (crps + 3e-3).log() / 2
