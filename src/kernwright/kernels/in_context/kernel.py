"""The kernel that the network answers with, as an ordinary kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernwright.kernels.base import Kernel
from kernwright.kernels.in_context.form import CONSTANT, Form
from kernwright.kernels.in_context.network import Effort, trained
from kernwright.kernels.in_context.readings import LOWEST_RIDGE
from kernwright.kernels.in_context.support import Support, ramp_count, ramps_for
from kernwright.losses import loss_for
from kernwright.tables import Feature
from kernwright.tables.data import Data

_POOL_CELLS = 6_000_000  # Atoms' values kept for finding blocks of neighbours.


class InContext(Kernel, name="in_context"):
    """A kernel that a small network, trained once on made-up tasks, chooses for the support rows.

    It is the sum of a radial part on warped and mixed columns, a product over soft splits, and a curve and a
    line for each column, all under an amplitude that may vary from place to place. No gradient step is
    taken, and the time to learn it does not grow with the rows. A saved model holds the kernel alone.

    Parameters
    ----------
    rounds : int, optional
        How often the network reads the rows and moves the kernel. Left out, 4 to 12, by the table's size.
    """

    descends = False

    def __init__(self, *, rounds: int | None = None) -> None:
        super().__init__()
        self.rounds = rounds

    @torch.no_grad()
    def prepare(self, data: Data) -> None:
        effort = Effort.usual(len(data))
        if self.rounds is not None:
            self.require_count("rounds", 1, 32)
            effort = replace(effort, rounds=self.rounds)
        self.ramps_ = ramps_for(data)
        rows = loss_for(data).working(data.sample(max(4_000, _POOL_CELLS // len(self.ramps_.feature))))
        support = Support.of(rows, self.ramps_)
        form, ridge, link = trained()(support, effort, data.generator())
        self.form_: Form = form.to(torch.float64)
        self.centre_, self.link_ = support.centre.double(), tuple(link.tolist())
        floor = LOWEST_RIDGE * self.diagonal(self.embed_all(rows.x[:256])).mean()
        self.ridge_ = float((ridge + floor) * rows.weights().mean())

    def settle(self, data: Data, *, linked: bool) -> float:
        return self.ridge_

    def embed(self, x: Tensor) -> Tensor:
        return self.form_.packed(self.form_.points(self.ramps_(x) - self.centre_))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        form = self.form_.to(a.dtype)
        inside = torch.addmm(form.curved(a, b) + form.level, a * form.flat_weights(), b.T)
        return inside * a[:, -1:].exp() * b[:, -1].exp() + CONSTANT

    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """A block that is wanted in float32 is computed in it, at twice the speed."""
        return super().block(a.to(dtype), b.to(dtype), dtype)

    def diagonal(self, z: Tensor) -> Tensor:
        form = self.form_
        inside = form.curved(z[:1], z[:1])[0] + form.level + z.square() @ form.flat_weights()
        return inside * (2 * z[:, -1]).exp() + CONSTANT

    def bind(self, centers: Tensor, coef: Tensor) -> Callable[[Tensor], Tensor]:
        weighed = coef * centers[:, -1:].exp()
        return self._plus_flat(_Curved(self.form_).bind(centers, weighed), centers, coef)

    def product(self, z: Tensor) -> Callable[[Tensor], Tensor]:
        curved, amplitude = _Curved(self.form_).product(z), z[:, -1:].exp()
        return lambda v: self._plus_flat(lambda _: curved(v * amplitude), z, v)(z)

    def _plus_flat(
        self, curved: Callable[[Tensor], Tensor], centers: Tensor, coef: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """The whole sum over centers, given its curved part. The rest is summed ahead, into slopes."""
        weighed = coef * centers[:, -1:].exp()
        slopes = self.form_.flat_weights()[:, None] * (centers.T @ weighed)
        level, constant = self.form_.level * weighed.sum(0), CONSTANT * coef.sum(0)
        return lambda z: (curved(z) + z @ slopes + level) * z[:, -1:].exp() + constant

    def count_parameters(self, z: Tensor) -> int:
        form = self.form_
        return 4 * len(form.warp) + 2 * len(form.line) + form.mix.numel() + 5

    def width(self, features: Sequence[Feature]) -> int:
        numbers = sum(not feature.levels for feature in features)
        return 3 * super().width(features) + numbers * (ramp_count(10**6, len(features)) - 1) + 1


class _Curved(Kernel):
    """The radial part and the product alone: all that must be computed pair by pair."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form = form

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.form.curved(a, b)
