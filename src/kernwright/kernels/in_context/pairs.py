"""The in-context kernel between packed rows, arranged so that each of its terms needs one inner product."""

import torch
from torch import Tensor
from torch.nn.functional import hardshrink, pad

from kernwright.kernels.base import Kernel
from kernwright.kernels.in_context.form import CONSTANT, FAR, SOFTENING, Form
from kernwright.kernels.radial.base import TO_BASE_2
from kernwright.linalg.pairwise import pairwise

_ROUNDING = 1e-14  # A knot's weight below this is 0.


def _curved(product: Tensor, squared: Tensor, half_power: Tensor, radial_gain: Tensor) -> Tensor:
    raised = (squared.clamp(SOFTENING / 2, 1e30).log2() * half_power).exp2()
    radial = (raised.clamp(max=FAR * TO_BASE_2) * -1.0).exp2()
    return radial * radial_gain + product.clamp(min=-2 * FAR).exp2()


def _whole(product: Tensor, squared: Tensor, flat: Tensor, amplitude: Tensor, *numbers: Tensor) -> Tensor:
    return (_curved(product, squared, *numbers) + flat) * amplitude + CONSTANT


class Pairs(Kernel):
    """Compares rows from `left` with rows from `right`: by the `whole` kernel, or by radial + product alone.

    Rows are measured from an `origin` among them, since distances far from 0 would cancel.

    Given the basis functions' `centre`, a left row holds its weights on the ramps' knots instead. Only
    two knots of a number have any, and the compiled loop skips the rest.
    """

    def __init__(self, form: Form, origin: Tensor, centre: Tensor | None = None, *, whole: bool) -> None:
        super().__init__()
        self.form, self.origin, self.centre, self.whole = form, origin, centre, whole
        self.basis, self.mixed = form.spans()
        self.unit = (form.split_precision * form.shares()[0]).sqrt()  # Of a packed basis function.
        a, s = len(form.split_precision), len(form.line)
        self.widths = (a + 2, s + 2, a + 1 + 2 * s, 1) if whole else (a + 2, s + 2)

    def left(self, z: Tensor) -> Tensor:
        """Packed rows as the first argument of `forward`."""
        shifted, ones = z - self.origin, torch.ones_like(z[:, :1])
        basis, mixed = shifted[:, self.basis], shifted[:, self.mixed]
        own = basis if self.centre is None else self._on_knots(z[:, self.basis] / self.unit + self.centre)
        spans = [own, ones, _squared_norm(basis), mixed, ones, _squared_norm(mixed)]
        if self.whole:
            spans += [own, ones, shifted[:, self.mixed.start : -1], z[:, -1:].exp()]
        return torch.cat(spans, 1)

    def right(self, z: Tensor) -> Tensor:
        """Packed rows as the second. The scales make both of the curved parts' exponents powers of 2."""
        form, shifted, ones = self.form, z - self.origin, torch.ones_like(z[:, :1])
        basis, mixed = shifted[:, self.basis], shifted[:, self.mixed]
        for_product, for_radial, _ = form.shares()
        scale = -TO_BASE_2 / for_product
        level = scale * _squared_norm(basis) + form.product_gain.log2()
        spans = [*self._line(-2 * scale * basis, level), scale * ones]
        stretch = TO_BASE_2 ** (1 / form.half_power)
        scale = stretch / for_radial
        spans += [-2 * scale * mixed, scale * _squared_norm(mixed) + stretch * SOFTENING, scale * ones]
        if self.whole:
            slopes = z * form.flat_weights()
            level = slopes @ self.origin[:, None] + form.level
            spans += self._line(slopes[:, self.basis], level)
            spans += [slopes[:, self.mixed.start : -1], z[:, -1:].exp()]
        return torch.cat(spans, 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        numbers = [number.to(a.dtype) for number in (self.form.half_power, self.form.radial_gain)]
        return pairwise(_whole if self.whole else _curved, a, b, self.widths, numbers)

    def _on_knots(self, basis: Tensor) -> Tensor:
        """Each ramp, less the next of its number: (1, 1, 0.4, 0) becomes (0, 0.6, 0.4, 0)."""
        joined = self.form.slot[1:] == self.form.slot[:-1]
        return hardshrink(basis - pad(basis[:, 1:] * joined, (0, 1)), _ROUNDING)

    def _line(self, slopes: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """A linear function of the shifted basis, as one of what `left` holds for them."""
        if self.centre is None:
            return slopes, level
        rises = slopes * self.unit
        risen, first = rises.cumsum(1), torch.searchsorted(self.form.slot, self.form.slot)
        at_knots = risen - (risen - rises).gather(1, first.expand_as(rises))
        return at_knots, level - slopes @ (self.unit * self.centre + self.origin[self.basis])[:, None]


def _squared_norm(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True)
