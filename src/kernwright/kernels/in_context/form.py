"""The in-context kernel's formula, and the numbers in it that the network chooses.

A *basis function* is a column of `Ramps`, less its mean. A *slot* is one number's ramps taken together, or
one indicator. In shapes, a counts basis functions, s slots, d features, and k the directions that are mixed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from kernwright.kernels.radial.base import TO_BASE_2
from kernwright.runtime.records import record

SOFTENING = 1e-5  # Added to a squared distance, so that a fractional power does not magnify its rounding.
CONSTANT = 0.3  # Lets the intercept leave the targets' mean.
FAR = 30.0  # exp(-30) counts as 0, and stopping there keeps denormals out of the products.
MOST_LOG_AMPLITUDE = 2.0  # The amplitude's logarithm stays within this of 0.


def totals(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sum the last axis of `values` into `size` bins."""
    return values.new_zeros(*values.shape[:-1], size).scatter_add(-1, index.expand_as(values), values)


class Points(NamedTuple):
    """Rows as the formula sees them."""

    basis: Tensor  # (..., n, a)
    warped: Tensor  # (..., n, s) u
    mixed: Tensor  # (..., n, s) z
    amplitude: Tensor  # (..., n, 1) g


class Parts(NamedTuple):
    """A block of the kernel before its amplitudes, with what its derivatives need: (..., n, m) each."""

    squared: Tensor  # |z - z'|² + SOFTENING
    log: Tensor  # of `squared`
    raised: Tensor  # `squared` to the half power
    radial: Tensor
    product: Tensor
    total: Tensor


@record("in_context_form")
@dataclass(frozen=True, eq=False)
class Form:
    """k(x, x') = CONSTANT + g(x) g(x') [radial + product + flat], over the basis functions A of each row.

    With u the slots' sums of warp × A, and z the scaled and mixed u:

    - radial = radial_gain × exp(-|z - z'|^(2 half_power))
    - product = product_gain × exp(-Σ split_precision (A - A')²), which acts like a smooth forest
    - flat = level + Σ line u u' + Σ additive_variance A A' + plane z·z': lines, and a curve for each column
    - log g = Σ log_amplitude A, softly bounded: the target may vary more in some places than in others
    """

    slot: Tensor  # (a,)
    warp: Tensor  # (a,)
    additive_variance: Tensor  # (a,)
    split_precision: Tensor  # (a,)
    log_amplitude: Tensor  # (a,)
    relevance: Tensor  # (s,)
    line: Tensor  # (s,)
    directions: Tensor  # (s, k) orthonormal
    mix: Tensor  # (k, k) acts within the directions
    radial_gain: Tensor
    product_gain: Tensor
    half_power: Tensor
    plane: Tensor
    level: Tensor

    def points(self, basis: Tensor) -> Points:
        """Warp, mix and scale the rows `basis`."""
        warped = self.warped(basis)
        log_amplitude = (basis @ self.log_amplitude[:, None] / MOST_LOG_AMPLITUDE).tanh()
        return Points(basis, warped, self.mixed(warped), (MOST_LOG_AMPLITUDE * log_amplitude).exp())

    def warped(self, basis: Tensor) -> Tensor:
        """u, from the basis functions."""
        return totals(basis * self.warp, self.slot, len(self.line))

    def mixed(self, warped: Tensor) -> Tensor:
        """z, from u."""
        scaled = warped * self.relevance
        return scaled + scaled @ self.directions @ (self.mix @ self.directions.T - self.directions.T)

    def flat(self, rows: Points) -> Tensor:
        """The features whose inner product is the flat part."""
        level = self.level.sqrt().expand_as(rows.amplitude)
        lines = (rows.warped * self.line.sqrt(), rows.mixed * self.plane.sqrt())
        return torch.cat([rows.basis * self.additive_variance.sqrt(), *lines, level], -1)

    def parts(self, left: Points, right: Points) -> Parts:
        """The bracket of the formula for every pair of rows. Autograd can follow it."""
        squared = _distances(left.mixed, right.mixed).clamp(min=0) + SOFTENING
        log = squared.log()
        raised = (log * (self.half_power * TO_BASE_2)).exp2()
        radial = _decay(raised, self.radial_gain)
        split_precision = self.split_precision.sqrt()
        product = _decay(
            _distances(left.basis * split_precision, right.basis * split_precision), self.product_gain
        )
        total = radial + product + self.flat(left) @ self.flat(right).mT
        return Parts(squared, log, raised, radial, product, total)

    @staticmethod
    def block(parts: Parts, left: Points, right: Points) -> Tensor:
        """The kernel's values."""
        return parts.total * left.amplitude * right.amplitude.mT + CONSTANT

    def packed(self, rows: Points) -> Tensor:
        """Each row as one vector, [A √split_precision, z, u √line, log g]: the kernel's embedding.

        The first three are scaled by their parts' gains, so that distance says how alike two rows are.
        """
        for_product, for_radial, for_lines = self.shares()
        splits = rows.basis * (self.split_precision * for_product).sqrt()
        lines = rows.warped * (self.line * for_lines).sqrt()
        return torch.cat([splits, rows.mixed * for_radial.sqrt(), lines, rows.amplitude.log()], -1)

    def shares(self) -> tuple[Tensor, Tensor, Tensor]:
        """The factors on the squared distances of a packed row's first three spans."""
        total = self.product_gain + self.radial_gain
        return self.product_gain / total, self.radial_gain / total, 0.5 / total

    def spans(self) -> tuple[slice, slice]:
        """Where the product's and the radial part's coordinates lie in a packed row."""
        a = len(self.split_precision)
        return slice(0, a), slice(a, a + len(self.line))

    def flat_weights(self) -> Tensor:
        """What weighs the product of two packed rows into the flat part, less its level."""
        (for_product, for_radial, for_lines), ones = self.shares(), torch.ones_like(self.line)
        weights = [
            self.additive_variance / self.split_precision / for_product,
            ones * self.plane / for_radial,
            ones / for_lines,
        ]
        return torch.cat([*weights, 0 * ones[:1]])

    def diagonal(self, z: Tensor) -> Tensor:
        """k(x, x) for packed rows."""
        curved = self.product_gain + self.radial_gain * (-(SOFTENING**self.half_power)).exp()
        return (curved + self.level + z.square() @ self.flat_weights()) * (2 * z[:, -1]).exp() + CONSTANT

    def to(self, dtype: torch.dtype) -> "Form":
        """The same numbers in another precision."""
        return replace(self, **{name: v.to(dtype) for name, v in vars(self).items() if v.is_floating_point()})


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """|a_i - b_j|², with the norms carried inside one matrix product."""
    origin = b.detach().mean(-2, keepdim=True)  # Neighbours lie far from 0, where distances would cancel.
    a, b = a - origin, b - origin
    mine, theirs = a.square().sum(-1, keepdim=True), b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, mine, torch.ones_like(mine)], -1)
    return left @ torch.cat([b, torch.ones_like(theirs), theirs], -1).mT


def _decay(exponent: Tensor, gain: Tensor) -> Tensor:
    return torch.add(gain.log2(), exponent.clamp(max=FAR), alpha=-TO_BASE_2).exp2_()
