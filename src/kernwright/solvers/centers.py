"""A few centers learned by gradient descent, as in an RBF network."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice, repeat

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import LearnedCenters
from kernwright.expansions.base import Solution
from kernwright.expansions.centers import locate
from kernwright.kernels.base import Kernel, device_for
from kernwright.linalg.tiles import spans
from kernwright.losses import Loss, loss_for
from kernwright.runtime.adam import Adam
from kernwright.runtime.device import fetched, sent
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.base import PrefixSolver, Shape
from kernwright.solvers.kmeans import spread_of, starting_centers

_RATES = (0.01, 0.03, 0.1)
# Without `max_epochs`: the target number of steps, and the bounds on the number of epochs.
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2500, 15, 600
_LARGE_BATCHES_FROM = 20_000
_TRIAL = 0.05  # The fraction of the steps for which every learning rate is tried.
_FINE_TUNING = 0.25  # The length of fine-tuning, as a fraction of the steps up to the best epoch.
_MOST_VALIDATION_ROWS = 10_000
_WARM_UP = 20  # Steps over which the learning rate rises from 0.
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


@dataclass
class Network:
    """raw = baseline + unit × (intercept + K(z, centers) coef), and the loss that it is trained on.

    The trainable parameters are rescaled so that one learning rate suits them all.
    """

    kernel: Kernel
    loss: Loss
    centers: Tensor  # (m, e) in units of `stride`
    coef: Tensor  # (m, t) in units of `gain`
    intercept: Tensor  # (t,)
    stride: Tensor  # (e,)
    gain: Tensor  # (m, 1)
    baseline: Tensor  # (t,) the best constant raw prediction
    unit: Tensor  # (t,) how far raw predictions typically lie from it

    @classmethod
    def start(cls, kernel: Kernel, data: Data, n_centers: int) -> "Network":
        """Centers from k-means, and coefficients of 0."""
        loss, generator = loss_for(data), data.generator()
        baseline = loss.baseline(data)
        z = kernel.embed_all(data.sample(max(2048, 32 * n_centers)).x)
        centers, stride = starting_centers(z, n_centers, generator), spread_of(z)
        # A center among outliers can have Yat values thousands of times the others', and would diverge.
        sizes = kernel.block(z[:: 1 + len(z) // 1024], centers).square().mean(0).sqrt()
        if not sizes.isfinite().all():
            raise InputError(f"The {kernel.name} kernel is not finite on these rows. Scale them.")
        gain = 1 / sizes.clamp(min=float(sizes.median()) or 1.0)[:, None] / len(centers) ** 0.5
        coef = torch.randn(len(centers), len(baseline), generator=generator, dtype=z.dtype)
        dtype = torch.float32 if _float32_suffices(kernel, z[:256], centers, coef * gain) else torch.float64
        starts = (centers / stride, torch.zeros_like(coef), torch.zeros_like(baseline))
        centers, coef, intercept = (part.to(dtype).requires_grad_() for part in starts)
        unit = torch.ones_like(baseline) * loss.raw_scale()
        return cls(kernel, loss, centers, coef, intercept, stride.to(dtype), gain.to(dtype), baseline, unit)

    def __call__(self, z: Tensor) -> Tensor:
        terms = _weighted_sum(self.kernel, z, self.centers * self.stride, self.coef * self.gain)
        return torch.addcmul(self.baseline, terms + self.intercept, self.unit)

    def parameters(self) -> list[Tensor]:
        """The centers, coefficients and intercept, then the kernel's learnable parameters."""
        learned = [p for p in self.kernel.parameters() if p.requires_grad]
        return [self.centers, self.coef, self.intercept, *learned]

    @torch.no_grad()
    def expansion(self, data: Data) -> LearnedCenters:
        """The same function on the host, with its centers' pre-images estimated from these rows."""
        own = fetched(self, self.centers.device)
        centers = (own.centers * own.stride).double()
        intercept, coef = own.baseline + own.intercept * own.unit, own.coef * own.gain * own.unit
        places = locate(own.kernel, centers, data)
        return LearnedCenters(intercept, own.kernel, centers, coef, free=True, places=places)


class Descent:
    """Trains and scores copies of the network `start` on `data`.

    Networks, and the positions that choose `rows`, lie on the kernel's device.
    """

    def __init__(self, start: Network, data: Data, batch_size: int) -> None:
        self.device = device_for(start.kernel)
        self.batch_size = batch_size
        self.generator = data.generator()
        self.start, self.x, self.y, self.weight = sent((start, data.x, data.y, data.weights()), self.device)
        self.every_row = torch.arange(len(data), device=self.device)
        with torch.enable_grad():
            moves = self.start.kernel.embed(self.x[:1]).requires_grad
        self.embedded = None if moves else self.start.kernel.embed_all(self.x, start.centers.dtype)
        # Adam ignores the size of gradients, unless the targets' units make them too small for float32.
        size = abs(self.loss(self.start, self.every_row[:_MOST_VALIDATION_ROWS])) or 1.0
        self.gradient_scale = 1 / (size * batch_size * float(self.weight.mean()))

    def _raw(self, network: Network, rows: Tensor) -> Tensor:
        if self.embedded is None:
            return network(network.kernel.embed(self.x.index_select(0, rows)).to(network.centers.dtype))
        return network(self.embedded.index_select(0, rows))

    @torch.no_grad()
    def loss(self, network: Network, rows: Tensor) -> float:
        """The weighted mean loss on some rows; infinite if it is not a number."""
        raw = torch.cat([self._raw(network, rows[part]) for part in spans(len(rows), self.batch_size)])
        weight = self.weight[rows]
        loss = float(weight @ network.loss.pointwise(raw, self.y[rows]) / weight.sum())
        return loss if math.isfinite(loss) else math.inf

    def steps_per_epoch(self, rows: Tensor) -> int:
        """The number of minibatches that these rows make."""
        return math.ceil(len(rows) / self.batch_size)

    def _batches(self, rows: Tensor) -> Iterator[Tensor]:
        while True:
            shuffled = rows[torch.randperm(len(rows), generator=self.generator)]
            yield from shuffled.tensor_split(self.steps_per_epoch(rows))

    def steps(self, network: Network, rows: Tensor, rates: Iterable[float]) -> Iterator[Network]:
        """Train a copy of `network` by one step for each of the `rates`, and yield it after every step."""
        network = deepcopy(network)
        optimizer = Adam(network.parameters())
        for rate, batch in zip(rates, self._batches(rows), strict=False):
            checkpoint()
            with torch.enable_grad():
                raw = self._raw(network, batch)
            gradient = network.loss.gradient(raw.detach(), self.y[batch]) * self.weight[batch, None]
            raw.backward(gradient * self.gradient_scale)
            optimizer.step(rate * min(1, (optimizer.steps + 1) / _WARM_UP))
            yield network


@dataclass(frozen=True)
class Checkpoint:
    """A network after so many steps at some rate, and its loss on the validation rows."""

    network: Network
    loss: float
    rate: float
    steps: int


class EarlyStopping:
    """Tries each learning rate briefly, then trains with the best until the validation loss stops falling.

    The result is the checkpoint `best`.
    """

    def __init__(self, solver: Centers, kernel: Kernel, data: Data) -> None:
        part = data.parts(max(5 if len(data) < 2000 else 10, len(data) // _MOST_VALIDATION_ROWS))
        held = (part == part.max()) & (part != part.min())
        kept = (~held).nonzero()[:, 0]
        start = Network.start(kernel, data.take(kept), solver.n_centers)
        self.descent = descent = Descent(start, data, solver.batch_for(len(data)))
        self.kept, self.held = sent((kept, held.nonzero()[:, 0] if held.any() else kept), descent.device)
        self.first_loss = descent.loss(descent.start, self.held)
        self.epoch = descent.steps_per_epoch(self.kept)
        self.epochs = solver.max_epochs or min(max(_FEWEST_EPOCHS, _STEPS // self.epoch), _MOST_EPOCHS)
        limit = self.epochs * self.epoch
        rate = solver.learning_rate
        if rate is None:
            trials = [self._train(each, max(1, round(_TRIAL * limit))) for each in _RATES]
            rate = min(trials, key=lambda trial: trial.loss).rate
        self.best = self._train(rate, limit)

    def _train(self, rate: float, limit: int) -> Checkpoint:
        """The best of up to `limit` steps. If the loss diverges, it goes back at a third of the rate."""
        best, steps = Checkpoint(self.descent.start, self.first_loss, rate, 0), 0
        period = min(max(10, self.epoch), 250)  # Steps between validations.
        averages = self._averages(best.network, rate)
        while steps < min(limit, best.steps + max(_PATIENCE * period, best.steps // 2)):
            count = min(period, limit - steps)
            *_, average = islice(averages, count)
            steps += count
            loss = self.descent.loss(average, self.held)
            # The first steps overshoot, and a lucky point on that swing would pass for the best.
            if loss < best.loss and steps >= min(limit, 2 * _WARM_UP):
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
        probe = rows[torch.randperm(len(rows), generator=data.generator())[:_MOST_VALIDATION_ROWS]]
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


def _weighted_sum(kernel: Kernel, z: Tensor, centers: Tensor, coef: Tensor) -> Tensor:
    """K(z, centers) @ coef, by the kernel's own `weighted_sum` if it has one."""
    own = getattr(kernel, "weighted_sum", None)
    return own(z, centers, coef) if own else kernel(z, centers).to(coef.dtype) @ coef


@torch.no_grad()
def _float32_suffices(kernel: Kernel, z: Tensor, centers: Tensor, coef: Tensor) -> bool:
    """Whether the kernel supports float32, and agrees with float64 on these rows to 1e-3."""
    if not (kernel.tags.float32 or hasattr(kernel, "weighted_sum")):
        return False
    exact = _weighted_sum(kernel, z, centers, coef)
    rough = _weighted_sum(kernel, z.float(), centers.float(), coef.float())
    return bool((rough - exact).norm() <= 1e-3 * exact.norm())
