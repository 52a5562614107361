"""Learning centers and their coefficients by Adam on minibatches, for any differentiable loss."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import LearnedCenters
from kernwright.kernels.base import Kernel, device_for
from kernwright.linalg.tiles import spans
from kernwright.losses import Loss
from kernwright.runtime.adam import Adam
from kernwright.runtime.device import fetched, sent
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.bank import locate
from kernwright.solvers.kmeans import away_from_rows, kmeans, spread_of

RATES = (0.01, 0.03, 0.1)
MOST_VALIDATION_ROWS = 10_000
_TRIAL = 0.05  # The fraction of the steps for which every learning rate is tried.
_FINE_TUNING = 0.25  # The length of fine-tuning, as a fraction of the steps up to the best epoch.
_PATIENCE = 10  # Early stopping waits for at least this many validation checks without improvement.
_LOWEST_RATE = 1e-5


def weighted_sum(
    kernel: Kernel, z: Tensor, centers: Tensor, coef: Tensor, scratch: Tensor | None = None
) -> Tensor:
    """K(z, centers) @ coef, by the kernel's own `weighted_sum` if it has one."""
    own = getattr(kernel, "weighted_sum", None)
    return own(z, centers, coef, scratch) if own else kernel(z, centers).to(coef.dtype) @ coef


def starting_centers(z: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Centers from k-means on embedded rows, no more than there are rows."""
    centers = away_from_rows(kmeans(z, count, generator, rounds=8), z, generator)
    # Repeated rows can leave k-means short of centroids. The jitter separates the duplicates.
    centers = centers[torch.arange(min(count, len(z))) % len(centers)]
    return centers + 0.05 * spread_of(z) * torch.randn(centers.shape, generator=generator, dtype=z.dtype)


@dataclass(frozen=True)
class Objective:
    """A loss, with its targets (n, ...) and row weights (n,)."""

    loss: Loss
    y: Tensor
    weight: Tensor
    baseline: Tensor  # (t,) the raw prediction to start from

    def unit(self) -> Tensor:
        """How far raw predictions typically lie from the baseline, (t,)."""
        return torch.ones_like(self.baseline) * self.loss.raw_scale()

    def value(self, raw: Tensor, rows: Tensor) -> float:
        """The mean loss of raw predictions (b, t) for the rows at some positions (b,)."""
        weight = self.weight[rows]
        return float(weight @ self.loss.pointwise(raw, self.y[rows]) / weight.sum())

    def gradient(self, raw: Tensor, rows: Tensor) -> Tensor:
        """The derivative of the weighted, summed loss in `raw`."""
        return self.loss.gradient(raw, self.y[rows]) * self.weight[rows, None]


@dataclass
class State:
    """The trainable parameters, each rescaled so that one learning rate suits them all."""

    kernel: Kernel
    centers: Tensor  # (m, e) in units of `stride`
    coef: Tensor  # (m, t) in units of `gain`
    intercept: Tensor  # (t,)
    stride: Tensor  # (e,)
    gain: Tensor  # (m, 1)

    def __call__(self, z: Tensor, scratch: Tensor | None = None) -> Tensor:
        return (
            weighted_sum(self.kernel, z, self.centers * self.stride, self.coef * self.gain, scratch)
            + self.intercept
        )

    def moving(self) -> list[Tensor]:
        """The centers, coefficients and intercept, then the kernel's learnable parameters."""
        learned = [p for p in self.kernel.parameters() if p.requires_grad]
        return [self.centers, self.coef, self.intercept, *learned]

    def copy(self) -> "State":
        """A copy that shares no trainable tensor."""
        centers, coef, intercept, *learned = self.moving()
        kernel = copy.deepcopy(self.kernel) if learned else self.kernel
        parts = (part.detach().clone().requires_grad_() for part in (centers, coef, intercept))
        return replace(self, kernel=kernel, **dict(zip(("centers", "coef", "intercept"), parts, strict=True)))


@dataclass(frozen=True)
class Outcome:
    """The best checkpoint of a run."""

    state: State
    loss: float  # On the validation rows, before fine-tuning trained on them.
    rate: float
    steps: int
    exhausted: bool = False  # Whether the steps ran out while that loss was still falling.


class Descent:
    """Fits raw = baseline + unit × state(x) to `data` by minimizing `objective`.

    Only the first `n_seen` rows (all, by default) are used for initialization and `search`. The targets of
    `data` only stratify the validation split. The kernel's learnable parameters are trained in a copy. States
    and row positions lie on the kernel's device; only the result of `bank` returns to the host.
    """

    def __init__(
        self,
        kernel: Kernel,
        data: Data,
        objective: Objective,
        *,
        n_centers: int,
        batch_size: int,
        n_seen: int | None = None,
        start: State | None = None,
    ) -> None:
        self.data, self.device = data, device_for(kernel)
        self.x, self.objective = sent((data.x, objective), self.device)
        self.baseline, self.unit = self.objective.baseline, self.objective.unit()
        self.batch_size, self.generator = batch_size, data.generator()
        seen = data.take(slice(n_seen))
        part = seen.parts(max(5 if len(seen) < 2000 else 10, len(seen) // MOST_VALIDATION_ROWS))
        held = (part == part.max()) & (part != part.min())
        self.kept = (~held).nonzero()[:, 0]
        self.held = held.nonzero()[:, 0] if held.any() else self.kept
        start = start or self._start(kernel, n_centers)
        self.start, self.kept, self.held = sent((start, self.kept, self.held), self.device)
        self.dtype, self.scratch = self.start.centers.dtype, self.start.centers.new_empty(0)
        with torch.enable_grad():
            moves = kernel.embed(data.x[:1]).requires_grad
        self.embedded = None if moves else self.start.kernel.embed_all(self.x, self.dtype)
        # Adam ignores the size of gradients, unless the targets' units make them too small for float32.
        size = abs(self.loss(self.start, self.kept[:MOST_VALIDATION_ROWS])) or 1.0
        self.gradient_scale = 1 / (size * batch_size * float(self.objective.weight[self.kept].mean()))

    @torch.no_grad()
    def _start(self, kernel: Kernel, n_centers: int) -> State:
        """Centers from k-means, and coefficients of 0."""
        order = self.kept[torch.randperm(len(self.kept), generator=self.generator)]
        z = kernel.embed_all(self.data.x[order[: max(2048, 32 * n_centers)]])
        centers, stride = starting_centers(z, n_centers, self.generator), spread_of(z)
        # A center among outliers can have Yat values thousands of times the others', and would diverge.
        sizes = kernel.block(z[:1024], centers).square().mean(0).sqrt()
        if not sizes.isfinite().all():
            raise InputError(f"The {kernel.name} kernel is not finite on these rows. Scale them.")
        gain = 1 / sizes.clamp(min=float(sizes.median()) or 1.0)[:, None] / len(centers) ** 0.5
        coef = 0.01 * torch.randn(len(centers), len(self.unit), generator=self.generator, dtype=z.dtype)
        dtype = torch.float32 if _float32_suffices(kernel, z[:256], centers, coef * gain) else torch.float64
        parts = (centers / stride, torch.zeros_like(coef), torch.zeros_like(coef[0]), stride, gain)
        return State(kernel, *(part.to(dtype) for part in parts)).copy()

    def _raw(self, state: State, rows: Tensor) -> Tensor:
        if self.embedded is None:
            z = state.kernel.embed(self.x.index_select(0, rows)).to(self.dtype)
        else:
            z = self.embedded.index_select(0, rows)
        return torch.addcmul(self.baseline, state(z, self.scratch), self.unit)

    @torch.no_grad()
    def loss(self, state: State, rows: Tensor) -> float:
        """The objective on some rows; infinite if it is not a number."""
        raw = torch.cat([self._raw(state, rows[part]) for part in spans(len(rows), self.batch_size)])
        loss = self.objective.value(raw, rows)
        return loss if math.isfinite(loss) else math.inf

    def batches(self, rows: Tensor) -> Iterator[Tensor]:
        """Minibatches of `rows` without end, shuffled anew in each epoch."""
        while True:
            shuffled = rows[torch.randperm(len(rows), generator=self.generator)]
            yield from shuffled.tensor_split(self.steps_per_epoch(len(rows)))

    def steps_per_epoch(self, n: int) -> int:
        """The number of minibatches that `n` rows make."""
        return -(-n // self.batch_size)

    def step(self, state: State, optimizer: Adam, rows: Tensor, rate: float) -> None:
        """One update of `state`, on one minibatch."""
        checkpoint()
        with torch.enable_grad():
            raw = self._raw(state, rows)
        raw.backward(self.objective.gradient(raw.detach(), rows) * self.gradient_scale)
        optimizer.step(rate)

    def search(self, rates: tuple[float, ...], steps: int) -> Outcome:
        """Try each of the learning `rates` briefly, then train the best for up to `steps`, stopping early."""
        runs = [_Run(self, rate, steps) for rate in rates]
        for run in runs[: len(runs) * (len(runs) > 1)]:
            run.advance(max(1, round(_TRIAL * steps)))
        run = min(runs, key=lambda run: run.best.loss)
        run.advance(steps)
        return replace(run.best, exhausted=run.best.steps >= 0.9 * steps)

    def fine_tune(self, found: Outcome, n_rows: int) -> State:
        """Fine-tune on the first `n_rows` rows, validation rows too, as the rate decays linearly to 0."""
        rows, state = torch.arange(n_rows, device=self.device), found.state.copy()
        steps = max(self.steps_per_epoch(n_rows), round(_FINE_TUNING * found.steps))
        optimizer = Adam(state.moving())
        for step, batch in zip(range(steps), self.batches(rows), strict=False):
            self.step(state, optimizer, batch, found.rate * min((step + 1) / 20, 1 - step / steps))
        probe = rows[torch.randperm(n_rows, generator=self.generator)[:MOST_VALIDATION_ROWS]]
        return state if self.loss(state, probe) <= self.loss(found.state, probe) else found.state

    def bank(self, state: State, n_rows: int) -> LearnedCenters:
        """The expansion for `state`, with its centers' pre-images estimated from the first `n_rows` rows."""
        state, baseline, unit = fetched((state, self.baseline, self.unit), self.device)
        centers = (state.centers * state.stride).detach().double()
        coef, intercept = ((part.detach() * unit) for part in (state.coef * state.gain, state.intercept))
        places = locate(state.kernel, centers, self.data.take(slice(n_rows)))
        return LearnedCenters(baseline + intercept, state.kernel, centers, coef, free=True, places=places)


class _Run:
    """Training at one learning rate. A moving average of the parameters is validated and checkpointed.

    If the loss diverges, the run restarts from its best checkpoint with a third of the rate.
    """

    def __init__(self, descent: Descent, rate: float, limit: int) -> None:
        self.descent, self.rate, self.steps = descent, rate, 0
        self.period = min(max(10, descent.steps_per_epoch(len(descent.kept))), 250, limit)
        self.batches = descent.batches(descent.kept)
        self.first_loss = descent.loss(descent.start, descent.held)
        self.best = Outcome(descent.start, self.first_loss, rate, 0)
        self._restart()

    def _restart(self) -> None:
        self.state, self.average = self.best.state.copy(), self.best.state.copy()
        self.optimizer = Adam(self.state.moving())

    def advance(self, until: int) -> None:
        while self.steps < until and not self._stalled():
            self._train(min(self.period, until - self.steps))
            loss = self.descent.loss(self.average, self.descent.held)
            if loss < self.best.loss:
                self.best = Outcome(self.average.copy(), loss, self.rate, self.steps)
            elif not loss <= self.first_loss + abs(self.first_loss):
                self.rate /= 3
                self._restart()

    def _stalled(self) -> bool:
        waited = self.steps - self.best.steps
        return waited >= max(_PATIENCE * self.period, self.best.steps // 2) or self.rate < _LOWEST_RATE

    def _train(self, count: int) -> None:
        pairs = [(a.data, b.data) for a, b in zip(self.average.moving(), self.state.moving(), strict=True)]
        for _ in range(count):
            warm_up = min(1, (self.optimizer.steps + 1) / 20)
            self.descent.step(self.state, self.optimizer, next(self.batches), self.rate * warm_up)
            for average, current in pairs:
                average.lerp_(current, max(0.01, 10 / (9 + self.optimizer.steps)))
        self.steps += count


def _float32_suffices(kernel: Kernel, z: Tensor, centers: Tensor, coef: Tensor) -> bool:
    """Whether the kernel supports float32, and agrees with float64 on these rows to 1e-3."""
    if not (kernel.tags.float32 or hasattr(kernel, "weighted_sum")):
        return False
    exact = weighted_sum(kernel, z, centers, coef)
    rough = weighted_sum(kernel, z.float(), centers.float(), coef.float())
    return bool((rough - exact).norm() <= 1e-3 * exact.norm())
