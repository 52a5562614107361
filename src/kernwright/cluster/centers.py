"""The centers solver on a cluster: local SGD with parameter averaging, at a rate chosen on the sample.

In each round, every part takes Adam steps on its own rows from the same state, and the driver averages the
results. A round is a set of stateless tasks, so a lost worker costs one task and changes nothing.
"""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import ray
import torch
from torch import Tensor

from kernwright.cluster.rows import Part, Rows, stream
from kernwright.cluster.tasks import gather, submit
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.losses import loss_for
from kernwright.runtime.adam import Adam
from kernwright.solvers.base import Solution
from kernwright.solvers.centers import Centers
from kernwright.solvers.descent import Descent, Objective, Outcome, State

log = logging.getLogger("kernwright")

_ROUNDS = 8  # The learning rate decays over these. One more, at the last rate, adds the query rows.
_FEWEST_STEPS = 40  # Per part and round. A large part takes enough for two epochs in all.
_WARM_UP = 10


class _Averaged(Descent):
    """A `Descent` whose fine-tuning runs over the whole table."""

    def __init__(self, rows: Rows, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.rows = rows
        self.tuned: State | None = None

    def fine_tune(self, found: Outcome, n_rows: int) -> State:
        """Called for each run in turn: the support rows, and then all."""
        if self.tuned is not None:
            return self._round(self.tuned, found.rate / _ROUNDS, _ROUNDS)
        state = found.state
        for k in range(_ROUNDS):
            log.info("Descending on every part, round %s of %s", k + 1, _ROUNDS)
            state = self._round(state, found.rate * (1 - k / _ROUNDS), k)
        self.tuned = state if self.loss(state, self.held) <= found.loss else found.state
        return self.tuned

    def _round(self, state: State, rate: float, k: int) -> State:
        bare = replace(self.objective, y=torch.empty(0), weight=torch.empty(0))
        setting = (ray.put(state), bare, self.batch_size, rate, k)
        ends = gather([submit(descend, part, *setting, j) for j, part in enumerate(self.rows.parts)])
        state, total = state.copy(), sum(mass for mass, _ in ends)
        for at, parameter in enumerate(state.moving()):
            parameter.data = torch.stack([mass / total * moved[at] for mass, moved in ends]).sum(0)
        return state


def solve(solver: Centers, kernel: Kernel, sample: Data, alpha: float, rows: Rows) -> list[Solution]:
    """A solution for each run of the `rows`, from a start on the `sample` of support rows."""
    loss, sizes = loss_for(sample), (len(sample),) * len(rows.intercepts)
    objective = Objective(loss, sample.y, sample.weights(), loss.baseline(sample))
    return solver.minimize(kernel, sample, objective, sizes, make=partial(_Averaged, rows))


def descend(
    part: Part, state: State, bare: Objective, batch_size: int, rate: float, k: int, j: int
) -> tuple[float, list[Tensor]]:
    """Round `k` on part `j`: the total weight of its rows, and the updated parameters."""
    state, data = state.copy(), part.data if k == _ROUNDS else part.data.take(~part.query)
    mass = float(data.weights().sum())
    if len(data):
        steps = max(_FEWEST_STEPS, -(-2 * len(data) // (_ROUNDS * batch_size)))
        order = torch.randperm(len(data), generator=stream(data.task.seed, 3, j)).roll(
            -k * steps * batch_size
        )
        data = data.take(order[: steps * batch_size]).with_task(
            seed=stream(data.task.seed, 4, j, k).initial_seed()
        )
        objective = replace(bare, y=data.y, weight=data.weights())
        sizes = {"n_centers": len(state.centers), "batch_size": batch_size}
        descent = Descent(state.kernel, data, objective, start=state, **sizes)
        optimizer = Adam(state.moving())
        for step, batch in zip(range(steps), descent.batches(torch.arange(len(data))), strict=False):
            descent.step(state, optimizer, batch, rate * min(1, (step + 1) / _WARM_UP))
    return mass, [parameter.detach() for parameter in state.moving()]
