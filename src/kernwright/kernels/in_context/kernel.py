"""The kernel that the network answers with, as an ordinary kernel."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.base import KERNELS, Kernel, symmetric_product
from kernwright.kernels.in_context.form import CONSTANT, Form
from kernwright.kernels.in_context.network import Effort, trained
from kernwright.kernels.in_context.pairs import Pairs
from kernwright.kernels.in_context.readings import LOWEST_RIDGE
from kernwright.kernels.in_context.support import Support, ramp_count, ramps_for
from kernwright.linalg.pairwise import WIDEST
from kernwright.losses import loss_for

_FEWEST_ROUNDS = 4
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
    share: float = 1.0  # Of the usual rounds.

    def __init__(self, *, rounds: int | None = None) -> None:
        super().__init__()
        self.rounds = rounds

    @torch.no_grad()
    def prepare(self, data: Data) -> None:
        effort = Effort.usual(len(data))
        if self.rounds is not None:
            self.require_count("rounds", 1, 32)
        effort = replace(effort, rounds=self.rounds or max(_FEWEST_ROUNDS, round(self.share * effort.rounds)))
        self.ramps_ = ramps_for(data, self.fineness)
        rows = loss_for(data).working(data.sample(max(4_000, _POOL_CELLS // len(self.ramps_.feature))))
        support, network = Support.of(rows, self.ramps_), trained()
        with torch.inference_mode():
            form, ridge, _ = network(support, effort, data.generator())
        self.form_: Form = form.to(torch.float64)
        self.centre_ = support.centre.double()
        floor = LOWEST_RIDGE * self.form_.diagonal(self._embedded(self.form_, rows.x[:256])).mean()
        self.ridge_ = float((ridge + floor) * rows.weights().mean())

    def settle(self, data: Data, *, linked: bool) -> float:
        return self.ridge_

    def first_ridge(self) -> float:
        return self.ridge_

    def hurried(self, share: float) -> Kernel:
        """Fewer rounds. The first ones gain the most."""
        kernel = copy.copy(self)
        kernel.share = share**0.5
        return kernel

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
        pairs = Pairs(self.form().to(a.dtype), b.detach().mean(0), whole=True)
        return pairs(pairs.left(a), pairs.right(b))

    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        return self.blocks(a, b, dtype)(slice(None), slice(None))

    @torch.no_grad()
    def blocks(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Callable[[slice, slice], Tensor]:
        pairs = self._pairs(b, whole=True)
        left, right = pairs.left(a), pairs.right(b)
        if pairs.centre is None:  # PyTorch computes a block that is wanted in float32 at twice the speed.
            left, right = left.to(dtype), right.to(dtype)
        return lambda rows, columns: pairs.block(left[rows], right[columns], dtype)

    def _pairs(self, z: Tensor, *, whole: bool) -> Pairs:
        compiled = z.is_cpu and (1 + whole) * z.shape[1] <= WIDEST
        return Pairs(self.form(), z.mean(0), self.centre_ if compiled else None, whole=whole)

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        return self.form().diagonal(z)

    @torch.no_grad()
    def bind(self, centers: Tensor, coef: Tensor) -> Callable[[Tensor], Tensor]:
        """Only the curved part is computed pair by pair. The rest is summed ahead, into slopes."""
        pairs, weighed = self._pairs(centers, whole=False), coef * centers[:, -1:].exp()
        form, curved = pairs.form, pairs.bind(pairs.right(centers), weighed)
        slopes = form.flat_weights()[:, None] * (centers.T @ weighed)
        level, constant = form.level * weighed.sum(0), CONSTANT * coef.sum(0)
        return lambda z: (curved(pairs.left(z)) + z @ slopes + level) * z[:, -1:].exp() + constant

    @torch.no_grad()
    def product(self, z: Tensor) -> Callable[[Tensor], Tensor]:
        pairs, amplitude = self._pairs(z, whole=False), z[:, -1:].exp()
        form, left, right = pairs.form, pairs.left(z), pairs.right(z)
        curved = symmetric_product(lambda rows, columns: pairs(left[rows], right[columns]), z)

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
