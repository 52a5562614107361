"""A few centers learned by gradient descent, as in an RBF network."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice, repeat

import torch

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.losses import Loss
from kernwright.runtime.device import sent
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.solvers.base import PrefixSolver, Shape, Solution
from kernwright.solvers.descent import MOST_VALIDATION_ROWS, Descent, Network

_RATES = (0.01, 0.03, 0.1)
# Without `max_epochs`: the target number of steps, and the bounds on the number of epochs.
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2500, 15, 600
_LARGE_BATCHES_FROM = 20_000
_TRIAL = 0.05  # The fraction of the steps for which every learning rate is tried.
_FINE_TUNING = 0.25  # The length of fine-tuning, as a fraction of the steps up to the best epoch.
_PATIENCE = 10  # Early stopping waits for at least this many validation checks without improvement.


class Centers(PrefixSolver, name="centers"):
    """f(x) = c + Σ_u a_u k(x, w_u), with m centers w that Adam learns along with a and c.

    It minimizes the task's own loss, and uses no `alpha`. A tenth of its rows (a fifth of a small table)
    validate the learning rate and early stopping, and rejoin the others for a short fine-tuning. The kernel's
    learnable parameters are trained too. O(n m) time an epoch.

    Parameters
    ----------
    n_centers : int
        m.
    learning_rate : float, optional
        Left out, the best of 0.01, 0.03 and 0.1. A rate that diverges is lowered.
    max_epochs : int, optional
        Left out, 2,500 steps' worth, but from 15 to 600.
    batch_size : int, optional
        Left out, 256, or 512 from 20,000 rows.
    """

    penalized = False

    def __init__(
        self,
        n_centers: int = 256,
        *,
        learning_rate: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.n_centers = n_centers
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.batch_size = batch_size

    def check(self, kernel: Kernel) -> None:
        require_count(self, "n_centers")
        if self.learning_rate is not None:
            require_positive(self, "learning_rate")
        for name in ("max_epochs", "batch_size"):
            if getattr(self, name) is not None:
                require_count(self, name)
        if kernel.tags.grows_trees or not kernel.spatial:
            raise InputError(
                f"The centers solver needs gradients in the rows, which the {kernel.name} kernel lacks. "
                "Use solver='nystrom' for it, or compress the fitted model."
            )

    def memory(self, shape: Shape) -> int:
        m, batch = min(self.n_centers, shape.rows), self.batch_for(shape.rows)
        # Three learning rates, each with its averaged weights and Adam's moments.
        states = 24 * m * (shape.width + shape.targets)
        start = 4 * min(shape.rows, max(2048, 32 * m)) * shape.width + 2048 * m + 3 * shape.width**2
        return shape.embedded_bytes() + 8 * (states + start + 8 * batch * (m + 12 * shape.width))

    def batch_for(self, n: int) -> int:
        """The size of a minibatch of `n` rows."""
        return min(n, self.batch_size or (512 if n >= _LARGE_BATCHES_FROM else 256))

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        search = EarlyStopping(self, kernel, data.take(slice(sizes[0])))
        prefixes = (data.take(slice(size)) for size in sizes)
        return [search.solution(search.fine_tuned(rows), rows) for rows in prefixes]


@dataclass(frozen=True)
class Checkpoint:
    """A network after so many steps at some rate, and its loss on the validation rows."""

    network: Network
    loss: float
    rate: float
    steps: int


class EarlyStopping:
    """Tries each learning rate briefly, and trains on with the best until its validation loss stops falling.

    The result is the checkpoint `best`.
    """

    def __init__(self, solver: Centers, kernel: Kernel, data: Data) -> None:
        part = data.parts(max(5 if len(data) < 2000 else 10, len(data) // MOST_VALIDATION_ROWS))
        held = (part == part.max()) & (part != part.min())
        kept = (~held).nonzero()[:, 0]
        start = Network.start(kernel, data, solver.n_centers)
        self.descent = descent = Descent(start, data, solver.batch_for(len(data)))
        self.kept, self.held = sent((kept, held.nonzero()[:, 0] if held.any() else kept), descent.device)
        self.first_loss = descent.loss(descent.start, self.held)
        self.epoch = descent.steps_per_epoch(self.kept)
        self.epochs = solver.max_epochs or min(max(_FEWEST_EPOCHS, _STEPS // self.epoch), _MOST_EPOCHS)
        limit = self.epochs * self.epoch
        rates = [solver.learning_rate] if solver.learning_rate else _RATES
        runs = [Checkpoint(descent.start, self.first_loss, rate, 0) for rate in rates]
        if len(runs) > 1:
            runs = [self._train(run, max(1, round(_TRIAL * limit))) for run in runs]
        self.best = self._train(min(runs, key=lambda run: run.loss), limit)

    def _train(self, best: Checkpoint, limit: int) -> Checkpoint:
        """Go on from `best`, up to step `limit`. If the loss diverges, restart at a third of the rate."""
        rate, steps = best.rate, best.steps
        period = min(max(10, self.epoch), 250)  # Steps between validations.
        averages = self._averages(best.network, rate)
        while steps < min(limit, best.steps + max(_PATIENCE * period, best.steps // 2)):
            count = min(period, limit - steps)
            *_, average = islice(averages, count)
            steps += count
            loss = self.descent.loss(average, self.held)
            if loss < best.loss:
                best = Checkpoint(deepcopy(average), loss, rate, steps)
            elif loss > self.first_loss + abs(self.first_loss):
                rate /= 3
                averages = self._averages(best.network, rate)
        return best

    def _averages(self, start: Network, rate: float) -> Iterator[Network]:
        """After each step, an exponential moving average of the parameters so far (Polyak averaging)."""
        average = deepcopy(start)
        means = [parameter.detach() for parameter in average.parameters()]
        for step, network in enumerate(self.descent.steps(start, self.kept, repeat(rate))):
            for mean, parameter in zip(means, network.parameters(), strict=True):
                mean.lerp_(parameter.detach(), max(0.01, 10 / (10 + step)))
            yield average

    def fine_tuned(self, data: Data) -> Network:
        """The best network, trained on all of `data` as the rate decays linearly to 0, if that helps."""
        descent = Descent(self.best.network, data, self.descent.batch_size)
        rows = descent.every_row
        count = max(descent.steps_per_epoch(rows), round(_FINE_TUNING * self.best.steps))
        rates = (self.best.rate * (1 - k / count) for k in range(count))
        *_, tuned = descent.steps(descent.start, rows, rates)
        probe = rows[torch.randperm(len(rows), generator=data.generator())[:MOST_VALIDATION_ROWS]]
        return min(tuned, descent.start, key=lambda network: descent.loss(network, probe))

    def solution(self, network: Network, data: Data) -> Solution:
        """The solver's answer, for the best network once it is fine-tuned on `data`."""
        epoch = math.ceil(self.best.steps / self.epoch)
        exhausted = self.best.steps >= 0.9 * self.epochs * self.epoch
        ending = f"still improving after {self.epochs} epochs" if exhausted else f"best at epoch {epoch}"
        status = f"rate {self.best.rate:.2g}, {ending}"
        residual = self.best.loss / (self.first_loss or 1.0)
        found = Solution(network.expansion(data), status, residual, epoch, linked=True)
        # Early stopping leaves a count's total or a quantile's coverage slightly off, so refit the intercept.
        return found if network.loss.least_squares else refit_intercept(found, network.loss, data)


def refit_intercept(solution: Solution, loss: Loss, data: Data) -> Solution:
    """The solution with its intercept corrected by `loss.shift` on these rows."""
    old = solution.expansion
    new = replace(old, intercept=old.intercept + loss.shift(old(data.x), data))
    return replace(solution, expansion=new)
