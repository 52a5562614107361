"""The kernel that the network answers with, as an ordinary kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernwright.kernels.base import KERNELS, Kernel, symmetric_product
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
    overshoots = True
    fineness: float = 1.0  # Times the usual number of ramps.

    def __init__(self, *, rounds: int | None = None) -> None:
        super().__init__()
        self.rounds = rounds

    @torch.no_grad()
    def prepare(self, data: Data) -> None:
        effort = Effort.usual(len(data))
        if self.rounds is not None:
            self.require_count("rounds", 1, 32)
            effort = replace(effort, rounds=self.rounds)
        self.ramps_ = ramps_for(data, self.fineness)
        rows = loss_for(data).working(data.sample(max(4_000, _POOL_CELLS // len(self.ramps_.feature))))
        support = Support.of(rows, self.ramps_)
        form, ridge, _ = trained()(support, effort, data.generator())
        self.form_: Form = form.to(torch.float64)
        self.centre_ = support.centre.double()
        floor = LOWEST_RIDGE * self.form_.diagonal(self._embedded(self.form_, rows.x[:256])).mean()
        self.ridge_ = float((ridge + floor) * rows.weights().mean())

    def settle(self, data: Data, *, linked: bool) -> float:
        return self.ridge_

    def first_ridge(self) -> float:
        return self.ridge_

    def unhurried(self) -> Kernel:
        return KERNELS["polished"]().set_params(rounds=self.rounds)  # By name: its module imports this one.

    def form(self) -> Form:
        """The numbers in the kernel's formula."""
        return self.form_

    def embed(self, x: Tensor) -> Tensor:
        return self._embedded(self.form(), x)

    def _embedded(self, form: Form, x: Tensor) -> Tensor:
        return form.packed(form.points(self.ramps_(x) - self.centre_))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        whole, origin = _Whole(self.form().to(a.dtype)), b.detach().mean(0)
        return whole(whole.side(a, origin, left=True), whole.side(b, origin, left=False))

    @torch.no_grad()
    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """A block that is wanted in float32 is computed in it, at twice the speed."""
        whole, origin = _Whole(self.form()), b.mean(0)
        left, right = whole.side(a, origin, left=True).to(dtype), whole.side(b, origin, left=False).to(dtype)
        return _Whole(whole.form.to(dtype)).block(left, right, dtype)

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        return self.form().diagonal(z)

    @torch.no_grad()
    def bind(self, centers: Tensor, coef: Tensor) -> Callable[[Tensor], Tensor]:
        """Only the curved part is computed pair by pair. The rest is summed ahead, into slopes."""
        form, origin, weighed = self.form(), centers.mean(0), coef * centers[:, -1:].exp()
        curved = _Curved(form).bind(form.ends(centers, origin, left=False), weighed)
        slopes = form.flat_weights()[:, None] * (centers.T @ weighed)
        level, constant = form.level * weighed.sum(0), CONSTANT * coef.sum(0)
        return lambda z: (
            (curved(form.ends(z, origin, left=True)) + z @ slopes + level) * z[:, -1:].exp() + constant
        )

    @torch.no_grad()
    def product(self, z: Tensor) -> Callable[[Tensor], Tensor]:
        form, origin, amplitude = self.form(), z.mean(0), z[:, -1:].exp()
        left, right = (form.ends(z, origin, left=side) for side in (True, False))
        curved = symmetric_product(lambda rows, columns: form.curved(left[rows], right[columns]), z)

        def apply(v: Tensor) -> Tensor:
            weighed = v * amplitude
            flat = z @ (form.flat_weights()[:, None] * (z.T @ weighed)) + form.level * weighed.sum(0)
            return (curved(weighed) + flat) * amplitude + CONSTANT * v.sum(0)

        return apply

    def count_parameters(self, z: Tensor) -> int:
        form = self.form_
        return 4 * len(form.warp) + 2 * len(form.line) + form.mix.numel() + 5

    def width(self, features: Sequence[Feature]) -> int:
        numbers = sum(not feature.levels for feature in features)
        return (
            3 * super().width(features) + numbers * (ramp_count(10**6, len(features), self.fineness) - 1) + 1
        )


class _Curved(Kernel):
    """The radial part and the product alone: all that must be computed pair by pair."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form = form

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.form.curved(a, b)


class _Whole(_Curved):
    """The whole kernel, on rows that `side` has prepared once for all their tiles."""

    def side(self, z: Tensor, origin: Tensor, *, left: bool) -> Tensor:
        amplitude, flat = z[:, -1:].exp(), z[:, :-1] * (self.form.flat_weights()[:-1] if left else 1)
        level = torch.ones_like(amplitude) * (self.form.level if left else 1)
        return torch.cat([self.form.ends(z, origin, left=left), flat, level, amplitude], 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        cut = len(self.form.cut) + len(self.form.line) + 4
        inside = torch.addmm(self.form.curved(a[:, :cut], b[:, :cut]), a[:, cut:-1], b[:, cut:-1].T)
        return (inside * a[:, -1:] * b[:, -1]).add_(CONSTANT)
