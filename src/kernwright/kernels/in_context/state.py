"""The numbers that the network moves, and the kernel that they stand for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernwright.kernels.in_context.form import Form
from kernwright.kernels.in_context.support import Support

PER_BASIS, PER_COLUMN, PER_TABLE = 4, 5, 15


class Answer(NamedTuple):
    """A kernel, with the ridge and the classes' link that suit it."""

    form: Form
    ridge: Tensor
    link: Tensor  # (3,) see `gradients.logits`


class State(NamedTuple):
    """Logarithms of factors on a plain starting kernel, but for log_amplitude, straightness and the mix."""

    basis: Tensor  # (a, PER_BASIS) warp, additive_variance, split_precision, log_amplitude
    columns: Tensor  # (d, PER_COLUMN) relevance, line, additive_variance, split_precision, straightness
    table: Tensor  # (PER_TABLE,) those five for all columns, then the scalars of `gradient_statistics`
    mix: Tensor  # (k, k)

    @classmethod
    def start(cls, support: Support) -> "State":
        zeros, mix = support.y.new_zeros, support.y.new_ones(support.directions.shape[1]).diag()
        columns = zeros(len(support.column_facts), PER_COLUMN)
        return cls(zeros(len(support.slot), PER_BASIS), columns, zeros(PER_TABLE), mix)

    @classmethod
    def mean(cls, states: Sequence["State"]) -> "State":
        return cls(*(torch.stack(own).mean(0) for own in zip(*states, strict=True)))

    def moved(self, basis: Tensor, columns: Tensor, table: Tensor, turn: Tensor) -> "State":
        """After these steps. The mix's step multiplies it, so a faint direction can grow round by round."""
        return State(
            (self.basis + basis).clamp(-5, 5),
            (self.columns + columns).clamp(-8, 7),
            (self.table + table).clamp(-12, 6),
            self.mix + self.mix @ turn,
        )

    def answer(self, support: Support) -> Answer:
        d, height, (warp, additive_variance, split_precision, log_amplitude) = (
            len(self.columns),
            support.height,
            self.basis.T,
        )
        columns = (self.columns + self.table[:PER_COLUMN]).T
        relevance, line = columns[:2, support.slot_column].exp()
        additive_variance_gain, split_precision_gain, straightness = columns[2:, support.column]
        radial, product, power, plane, level, ridge, slope, bend, softness, skew_direction = self.table[
            PER_COLUMN:
        ]
        form = Form(
            support.slot,
            warp=(warp + 1.5 * (straightness / 1.5).tanh() * support.straight).exp() * height,
            additive_variance=(additive_variance + additive_variance_gain).exp() * height * (0.06 / d),
            split_precision=(split_precision + split_precision_gain).exp() * height * (0.5 / d),
            log_amplitude=log_amplitude * height / d**0.5 + skew_direction * support.skew_direction,
            relevance=relevance * (0.3 / d**0.5),
            line=line * (0.2 / d),
            directions=support.directions,
            mix=self.mix,
            radial_gain=1.5 * radial.exp(),
            product_gain=0.25 * product.exp(),
            half_power=0.3 + 0.7 * (power + 0.5).sigmoid(),
            plane=0.1 * plane.exp(),
            level=0.3 * level.exp(),
        )
        link = torch.stack([0.6 * slope.exp(), 0.8 * bend.exp(), 0.06 * softness.exp()])
        return Answer(form, 0.25 * ridge.exp(), link)
