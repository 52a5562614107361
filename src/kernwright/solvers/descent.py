"""An RBF network, and its training by Adam on minibatches, for any differentiable loss."""

import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import LearnedCenters
from kernwright.kernels.base import Kernel, device_for
from kernwright.linalg.tiles import spans
from kernwright.losses import Loss, loss_for
from kernwright.runtime.adam import Adam
from kernwright.runtime.device import fetched, sent
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.bank import locate
from kernwright.solvers.kmeans import away_from_rows, kmeans, spread_of

MOST_VALIDATION_ROWS = 10_000
_WARM_UP = 20  # Steps over which the learning rate rises from 0.


def starting_centers(z: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Centers from k-means on embedded rows, no more than there are rows."""
    centers = away_from_rows(kmeans(z, count, generator, rounds=8), z, generator)
    # Repeated rows can leave k-means short of centroids. The jitter separates the duplicates.
    centers = centers[torch.arange(min(count, len(z))) % len(centers)]
    return centers + 0.05 * spread_of(z) * torch.randn(centers.shape, generator=generator, dtype=z.dtype)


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
        size = abs(self.loss(self.start, self.every_row[:MOST_VALIDATION_ROWS])) or 1.0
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
