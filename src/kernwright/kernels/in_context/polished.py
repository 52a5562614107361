"""The in-context kernel, carried further by gradient steps."""

from dataclasses import replace

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.in_context.form import Form
from kernwright.kernels.in_context.kernel import InContext
from kernwright.kernels.radial.warped import zeros

_SPREAD = 0.8  # Of the prior on each step that concerns one ramp, column or pair of directions.
_LEAST_HALF_POWER = 0.3


class Polished(InContext, name="polished"):
    """`InContext` on finer ramps, whose numbers then descend on the support rows.

    The network's answer is the starting point, and the centre of the prior. It takes about five times as
    long, and gains most where the target has fine detail, such as a curve with many bends.

    Parameters
    ----------
    rounds : int, optional
        As for `InContext`.
    fineness : float
        Times the usual number of ramps, at most 8. No table gets fewer than usual, and a wide one no more.
    """

    descends = True
    single_precision = True

    def __init__(self, *, rounds: int | None = None, fineness: float = 2.0) -> None:
        super().__init__(rounds=rounds)
        self.fineness = fineness

    def prepare(self, data: Data) -> None:
        self.require_positive("fineness", 8)
        super().prepare(data)
        self.by_atom_ = zeros(3, len(self.form_.warp))  # warp, rough, cut
        self.by_column_ = zeros(2, len(data.features))  # rough, cut
        self.by_slot_ = zeros(2, len(self.form_.line))  # relevance, line
        self.by_table_ = zeros(7)  # rough, cut, relevance, line, the two gains, and the power
        self.turn_ = zeros(*self.form_.mix.shape)

    def form(self) -> Form:
        """The network's answer, with each positive number multiplied by the exponential of its steps."""
        start, (warp, *by_atom) = self.form_, self.by_atom_ / 2
        rough, cut = torch.stack(by_atom) + self.by_column_[:, self.ramps_.feature] + self.by_table_[:2, None]
        (by_relevance, by_line), (relevance, line, radial, product, power) = self.by_slot_, self.by_table_[2:]
        sharpness = ((start.half_power - _LEAST_HALF_POWER) / (1 - _LEAST_HALF_POWER)).logit(1e-4)
        return replace(
            start,
            warp=start.warp * warp.exp(),
            rough=start.rough * rough.exp(),
            cut=start.cut * cut.exp(),
            relevance=start.relevance * (by_relevance / 2 + relevance).exp(),
            line=start.line * (by_line + line).exp(),
            mix=start.mix + start.mix @ self.turn_ * (0.3 / len(start.mix) ** 0.5),
            radial_gain=start.radial_gain * radial.exp(),
            product_gain=start.product_gain * product.exp(),
            half_power=_LEAST_HALF_POWER + (1 - _LEAST_HALF_POWER) * (sharpness + power).sigmoid(),
        )

    def penalty(self) -> Tensor:
        local = (self.by_atom_, self.by_column_, self.by_slot_, self.turn_)
        squares = torch.stack([steps.square().sum() for steps in local]).sum() / _SPREAD**2
        return 0.5 * (squares + self.by_table_.square().sum())
