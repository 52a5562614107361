"""The kernel that the networks answer with, as an ordinary kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.gram import Gram
from kernwright.kernels.in_context.form import CONSTANT, Form
from kernwright.kernels.in_context.gradients import LOWEST_RIDGE
from kernwright.kernels.in_context.network import trained
from kernwright.kernels.in_context.pairs import Pairs, SparsePairs
from kernwright.kernels.in_context.rounds import Effort, learn_in_rounds
from kernwright.kernels.in_context.support import Support, ramp_count, ramps_for
from kernwright.linalg.pairwise import WIDEST
from kernwright.linalg.tiles import symmetric_product
from kernwright.losses import loss_for
from kernwright.runtime.parameters import require_count

_POOL_CELLS = 6_000_000  # Basis functions' values kept for finding blocks of neighbours.


class _InContextGram(Gram):
    """Only the curved part is computed pair by pair. The flat part is an inner product, summed ahead."""

    def _pairs(self, a: Tensor | None = None, *, whole: bool) -> Pairs:
        """The quickest form that is exact for the left rows `a`. Without them, the caller asks `suits`."""
        form, origin = self.kernel.form_, self.z.mean(0)
        if self.z.is_cpu and (1 + whole) * self.z.shape[1] <= WIDEST:
            sparse = SparsePairs(form, origin, self.kernel.centre_, whole=whole)
            if a is None or sparse.suits(a):
                return sparse
        return Pairs(form, origin, whole=whole)

    @torch.no_grad()
    def blocks(self, a: Tensor, dtype: torch.dtype) -> Callable[[slice, slice], Tensor]:
        pairs = self._pairs(a, whole=True)
        left, right = pairs.left(a), pairs.right(self.z)
        if not isinstance(pairs, SparsePairs):  # PyTorch computes float32 at twice the speed.
            left, right = left.to(dtype), right.to(dtype)
        return lambda rows, columns: pairs.block(left[rows], right[columns], dtype)

    @torch.no_grad()
    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        pairs, weighed = self._pairs(whole=False), coef * self.z[:, -1:].exp()
        form, curved = pairs.form, Gram(pairs, pairs.right(self.z)).times(weighed)
        slopes = form.flat_weights()[:, None] * (self.z.T @ weighed)
        level, constant = form.level * weighed.sum(0), CONSTANT * coef.sum(0)

        def apply(a: Tensor) -> Tensor:
            if not pairs.suits(a):
                return Gram(self.kernel, self.z).times(coef)(a)
            return (curved(pairs.left(a)) + a @ slopes + level) * a[:, -1:].exp() + constant

        return apply

    @torch.no_grad()
    def product(self) -> Callable[[Tensor], Tensor]:
        z, pairs = self.z, self._pairs(self.z, whole=False)
        form, left, right, amplitude = pairs.form, pairs.left(z), pairs.right(z), z[:, -1:].exp()
        curved = symmetric_product(lambda rows, columns: pairs(left[rows], right[columns]), z)

        def apply(v: Tensor) -> Tensor:
            weighed = v * amplitude
            flat = z @ (form.flat_weights()[:, None] * (z.T @ weighed)) + form.level * weighed.sum(0)
            return (curved(weighed) + flat) * amplitude + CONSTANT * v.sum(0)

        return apply


class InContext(Kernel, name="in_context"):
    """A kernel that two small networks, trained once on made-up tasks, choose for the support rows.

    It is the sum of a radial part on warped and mixed columns, a product over soft splits, and a curve and a
    line for each column, all under an amplitude that may vary from place to place. No gradient step is
    taken, and the time to learn it does not grow with the rows. A saved model holds the kernel alone.

    Parameters
    ----------
    rounds : int, optional
        How often the networks read the rows and move the kernel. Left out, 4 to 16, by the table's size.
        A noisy table of over 320 rows, with one or two outputs, skips every other round.
    """

    tags = Tags(overshoots=True)
    _gram = _InContextGram

    def __init__(self, *, rounds: int | None = None) -> None:
        super().__init__()
        self.rounds = rounds

    @torch.no_grad()
    def prepare(self, data: Data) -> None:
        effort = Effort.usual(len(data))
        if self.rounds is not None:
            require_count(self, "rounds", 1, 32)
            effort = replace(effort, rounds=self.rounds)
        self.ramps_ = ramps_for(data)
        rows = loss_for(data).working(data.sample(max(4_000, _POOL_CELLS // len(self.ramps_.feature))))
        support, networks = Support.of(rows, self.ramps_), trained()
        with torch.inference_mode():
            form, ridge, _ = learn_in_rounds(networks, support, effort, data.generator())
        self.form_: Form = form.to(torch.float64)
        self.centre_ = support.centre.double()
        self.n_learned_ = 4 * len(form.warp) + 2 * len(form.line) + form.mix.numel() + 5
        floor = LOWEST_RIDGE * self.form_.diagonal(self.embed(rows.x[:256])).mean()
        self.ridge_ = float((ridge + floor) * rows.weights().mean())

    def fit(self, data: Data, schedule: Schedule) -> float:
        return self.ridge_

    def embed(self, x: Tensor) -> Tensor:
        return self.form_.packed(self.form_.points(self.ramps_(x) - self.centre_))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        pairs = Pairs(self.form_.to(a.dtype), b.detach().mean(0), whole=True)
        return pairs(pairs.left(a), pairs.right(b))

    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        return _InContextGram(self, b).blocks(a, dtype)(slice(None), slice(None))

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        return self.form_.diagonal(z)

    def width(self, features: Sequence[Feature]) -> int:
        numbers = sum(not feature.levels for feature in features)
        return 3 * super().width(features) + numbers * (ramp_count(10**6, len(features)) - 1) + 1
