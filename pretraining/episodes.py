"""One episode: a made-up task, the network's kernel for its support rows, and the loss on its query rows."""

from dataclasses import dataclass

import numpy as np
import torch
from tasks import draw, log_uniform
from torch import Tensor

from kernwright.kernels.in_context.network import Effort, Network
from kernwright.kernels.in_context.readings import LOWEST_RIDGE, factor, logits
from kernwright.kernels.in_context.state import Answer
from kernwright.kernels.in_context.support import Support, ramps_for
from kernwright.model.level_means import with_level_means
from kernwright.tables import Feature
from kernwright.tables.data import Data

SMALL_ONLY = 6_000  # The first episodes are all small, which is cheap, and teaches most of the job.


@dataclass(frozen=True)
class Episode:
    support: Support
    effort: Effort
    atoms: Tensor  # (q, a) of the query rows
    truth: Tensor  # (q, t) their expected targets: standardized values, or chances of classes
    noise: Tensor  # (q,) the variance of a standardized value about `truth`
    weight: Tensor  # (q,)


def episode(seed: int, index: int) -> Episode:
    """The same episode for the same two numbers."""
    rng = np.random.default_rng([seed, index])
    while (made := _attempt(rng, large=index >= SMALL_ONLY)) is None:
        pass
    return made


def _size(rng: np.random.Generator, *, large: bool) -> tuple[int, Effort]:
    band = rng.choice(4, p=[0.08, 0.62, 0.23, 0.07] if large else [0.1, 0.83, 0.07, 0])
    n = int(log_uniform(rng, *[(12, 60), (60, 320), (320, 1_100), (1_100, 3_200)][band]))
    rounds = max(3, Effort.usual(n).rounds + int(rng.integers(-2, 2)))
    if n <= 320:
        return n, Effort(rounds)
    size = int(log_uniform(rng, 170, 384))
    return n, Effort(rounds, size, int(log_uniform(rng, 2, 2_400 / size)))


def _attempt(rng: np.random.Generator, *, large: bool) -> Episode | None:
    n, effort = _size(rng, large=large)
    task = draw(rng, n, 192 + n // 6)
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
    data = with_level_means(data.with_task(seed=int(rng.integers(1 << 31))), n)[0]
    rows, query = data.take(slice(n)), data.take(slice(n, None))
    ramps = ramps_for(rows)
    support = Support.of(rows, ramps)
    draws = (y[:, n:] if task.classes else (y[:, n:] - rows.mean()) / support.unit).float()
    share = (query.weights() / query.weights().sum()).float()
    atoms = ramps(query.x).float() - support.centre
    return Episode(support, effort, atoms, draws.mean(0), draws.var(0, correction=0).sum(1), share)


def guesses(answer: Answer, support: Support, atoms: Tensor) -> Tensor:
    """An exact solve's standardized values, or log chances of classes, at the rows `atoms`."""
    form, n = answer.form, len(support.y)
    known, every = form.points(support.atoms), form.points(torch.cat([support.atoms, atoms]))
    gram, across = form.block(form.parts(every, known), every, known).split([n, len(atoms)])
    ridge = answer.ridge / support.weight + LOWEST_RIDGE * gram.diagonal().mean()
    lower = factor(gram.detach(), ridge.detach())
    coef = torch.cholesky_solve(support.y, lower)
    # One step of refinement has the solve's gradient, at far less cost than following the factorization.
    coef = coef + torch.cholesky_solve(support.y - gram @ coef - ridge[:, None] * coef, lower)
    if support.rates is None:
        return across @ coef
    return logits(across @ coef * support.unit + support.rates, support.rates, answer.link)[0].log_softmax(1)


def query_loss(network: Network, task: Episode) -> Tensor:
    """The error's logarithm, since tables are compared by ratios. A floor keeps easy tasks from ruling."""
    answer = network(task.support, task.effort, torch.Generator(task.atoms.device).manual_seed(0))
    found = guesses(answer, task.support, task.atoms)
    if task.support.rates is None:
        return 0.5 * (task.weight @ ((found - task.truth).square().sum(1) + task.noise) + 2e-4).log()
    return (0.03 - task.weight @ (found * task.truth).sum(1)).log()
