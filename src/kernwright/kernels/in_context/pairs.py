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

    A right row holds linear functions of a left row's coordinates. Rows are measured from an `origin` among
    them, since distances far from 0 would cancel.
    """

    def __init__(self, form: Form, origin: Tensor, *, whole: bool) -> None:
        super().__init__()
        self.form, self.origin, self.whole = form, origin, whole
        self.basis, self.mixed = form.spans()
        a, s = len(form.split_precision), len(form.line)
        self.widths = [a + 2, s + 2, a + 2 * s + 1, 1] if whole else [a + 2, s + 2]

    def suits(self, z: Tensor) -> bool:
        """Whether these packed rows may be left rows."""
        return True

    def left(self, z: Tensor) -> Tensor:
        """Packed rows as the first argument of `forward`."""
        shifted, ones = z - self.origin, torch.ones_like(z[:, :1])
        for_product, for_radial, for_flat = self._coordinates(z, shifted)
        spans = [for_product, ones, _squared_norm(shifted[:, self.basis])]
        spans += [for_radial, ones, _squared_norm(shifted[:, self.mixed])]
        if self.whole:
            spans += [for_flat, ones, z[:, -1:].exp()]
        return torch.cat(spans, 1)

    def right(self, z: Tensor) -> Tensor:
        """Packed rows as the second. The scales make both of the curved parts' exponents powers of 2."""
        form, shifted, ones = self.form, z - self.origin, torch.ones_like(z[:, :1])
        basis, mixed = shifted[:, self.basis], shifted[:, self.mixed]
        for_product, for_radial, _ = form.shares()
        scale = -TO_BASE_2 / for_product
        level = scale * _squared_norm(basis) + form.product_gain.log2()
        spans = [*self._of_basis(-2 * scale * basis, level), scale * ones]
        stretch = TO_BASE_2 ** (1 / form.half_power)
        scale = stretch / for_radial
        level = scale * _squared_norm(mixed) + stretch * SOFTENING
        spans += [*self._of_mixed(-2 * scale * mixed, level), scale * ones]
        if self.whole:
            slopes = (z * form.flat_weights())[:, :-1]
            spans += [*self._of_all(slopes, slopes @ self.origin[:-1, None] + form.level), z[:, -1:].exp()]
        return torch.cat(spans, 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        numbers = [number.to(a.dtype) for number in (self.form.half_power, self.form.radial_gain)]
        return pairwise(_whole if self.whole else _curved, a, b, self.widths, numbers)

    def _coordinates(self, z: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What a left row holds for the product, the radial and the flat part."""
        return shifted[:, self.basis], shifted[:, self.mixed], shifted[:, :-1]

    def _of_basis(self, slopes: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """A linear function of a span of the shifted row, as one of its `_coordinates`."""
        return slopes, level

    _of_mixed = _of_all = _of_basis


class SparsePairs(Pairs):
    """The same values from left rows that are mostly zeros, which the compiled loop skips.

    A left row holds its weights on the ramps' knots, two for a number and one for a category, and its slots
    before they are mixed. So it must be a real row, and no free center: see `suits`.
    """

    def __init__(self, form: Form, origin: Tensor, centre: Tensor, *, whole: bool) -> None:
        super().__init__(form, origin, whole=whole)
        if whole:
            self.widths[2] = len(centre) + 1  # The flat part reads the knots alone.
        for_product, for_radial, for_lines = form.shares()
        self.centre = centre
        self.unit = (form.split_precision * for_product).sqrt()  # Of a packed basis function.
        slots = torch.eye(len(form.line), dtype=centre.dtype)
        self.to_mixed = form.mixed(slots) * for_radial.sqrt()
        self.to_lines = (form.line * for_lines).sqrt()
        centred = form.warped(centre)
        self.at_zero = -torch.cat([self.unit * centre, centred @ self.to_mixed, centred * self.to_lines])
        self.at_zero -= origin[:-1]  # The shifted row whose basis functions are all 0.

    def suits(self, z: Tensor) -> bool:
        """Whether the packed rows' other coordinates follow from their basis functions, by a checksum."""
        implied = self.form.warped(z[:, self.basis] / self.unit) @ (self.to_mixed.sum(1) + self.to_lines)
        return torch.allclose(z[:, self.basis.stop : -1].sum(1), implied, rtol=1e-9, atol=1e-9)

    def _coordinates(self, z: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        basis = hardshrink(z[:, self.basis] / self.unit + self.centre, _ROUNDING)
        # Each ramp, less the next of its number: (1, 1, 0.4, 0) becomes (0, 0.6, 0.4, 0).
        joined = self.form.slot[1:] == self.form.slot[:-1]
        knots = hardshrink(basis - pad(basis[:, 1:] * joined, (0, 1)), _ROUNDING)
        return knots, self.form.warped(basis), knots

    def _of_basis(self, slopes: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        return self._at_knots(slopes * self.unit), level + slopes @ self.at_zero[self.basis, None]

    def _of_mixed(self, slopes: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        return slopes @ self.to_mixed.T, level + slopes @ self.at_zero[self.mixed, None]

    def _of_all(self, slopes: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        by_slot = slopes[:, self.mixed] @ self.to_mixed.T + slopes[:, self.mixed.stop :] * self.to_lines
        rises = slopes[:, self.basis] * self.unit + by_slot.index_select(1, self.form.slot) * self.form.warp
        return self._at_knots(rises), level + slopes @ self.at_zero[:, None]

    def _at_knots(self, rises: Tensor) -> Tensor:
        """A function's values at the knots, from how much it rises along each ramp."""
        risen, first = rises.cumsum(1), torch.searchsorted(self.form.slot, self.form.slot)
        return risen - (risen - rises).gather(1, first.expand_as(rises))


def _squared_norm(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True)
