"""Kernels of the form exp(-|z - z'|^p): their values, their gradient, and their random Fourier features."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.gram import Gram
from kernwright.linalg.neighbours import squared_distances
from kernwright.linalg.pairwise import compiles, pairwise
from kernwright.runtime.device import number
from kernwright.runtime.records import record

# Rounding leaves equal rows a squared distance near these, and a fractional power would magnify it.
ZERO = {torch.float64: 1e-11, torch.float32: 1e-9}
FAR = 60.0  # exp(-60) counts as 0, and stopping there keeps denormals out of the products.
_NARROW = 96  # Columns. For more, a matrix product is faster than the compiled loop.
_HIGHEST_RATE = 1e12  # At higher frequencies a feature is pure noise, and its phase is lost to rounding.

TO_BASE_2 = 1 / math.log(2)  # PyTorch's exp2 is up to four times as fast as its exp.


class _RadialGram(Gram):
    """Prepares the rows for the compiled loop once, for all their blocks."""

    @torch.no_grad()
    def blocks(self, a: Tensor, dtype: torch.dtype) -> Callable[[slice, slice], Tensor]:
        kernel = self.kernel
        if type(kernel).forward is Radial.forward and (block := _compiled(a, self.z, kernel.exponent() / 2)):
            return lambda rows, columns: block(rows, columns).to(dtype).contiguous()
        return super().blocks(a, dtype)


class Radial(Kernel):
    """k(x, x') = exp(-|z - z'|^p), positive definite for 0 < p <= 2. A subclass gives z and p."""

    tags = Tags(float32=True)
    _gram = _RadialGram

    def exponent(self) -> Tensor:
        """p."""
        raise NotImplementedError

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        half = self.exponent() / 2
        if _learning(a, b, half):
            origin = b.detach().mean(0)  # Neighbours far from 0 would lose their distances to cancellation.
            squared = squared_distances(a - origin, b - origin)
            if a is b:
                squared.detach().fill_diagonal_(0)
            return decay(squared, half)
        if block := _compiled(a, b, half):
            return block(slice(None), slice(None))
        return decay(squared_distances(a, b), half)

    def diagonal(self, z: Tensor) -> Tensor:
        return z.new_ones(len(z))


def decay(squared: Tensor, half: Tensor) -> Tensor:
    """exp(-squared^half). It may overwrite the `squared` distances."""
    if _learning(squared, half):
        return _Decay.apply(squared, half)
    d = torch.threshold_(squared, ZERO[squared.dtype], 0)
    h = float(half) if half.is_cpu else None  # Reading it would stall a GPU.
    r = d if h == 1 else d.sqrt_() if h == 0.5 else d.log2_().mul_(h or half).exp2_()
    return r.clamp_(max=FAR).mul_(-TO_BASE_2).exp2_()


def _learning(*inputs: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in inputs)


class _Decay(torch.autograd.Function):
    """`decay` with its gradient. Autograd would keep, and pass over, twice as many blocks."""

    @staticmethod
    def forward(ctx: Any, d: Tensor, h: Tensor) -> Tensor:
        log_d = d.clamp(min=ZERO[d.dtype] ** 2).log_()
        r = (log_d * (number(h) * TO_BASE_2)).exp2_().clamp_(max=FAR)
        k = (r * -TO_BASE_2).exp2_()
        ctx.save_for_backward(h, d, log_d, r.mul_(k))
        return k

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        h, d, log_d, derivative = ctx.saved_tensors
        w = grad * derivative
        grad_h = -torch.dot(w.ravel(), log_d.ravel()).to(h.dtype) if ctx.needs_input_grad[1] else None
        # With p < 2 the derivative at distance 0 is unbounded, so it is capped.
        capped = d.clamp(min=1e-5 if d.dtype == torch.float32 else 1e-10)
        return w.div_(capped).mul_(-number(h)), grad_h


def _formula(squared: Tensor, half: Tensor) -> Tensor:
    """`decay` for the compiled loop."""
    zero = ZERO[torch.float64]
    raised = (squared.clamp(zero, 1e300).log2() * half).exp2() * (squared > zero)
    return (raised.clamp(max=FAR) * -TO_BASE_2).exp2()


def _compiled(a: Tensor, b: Tensor, half: Tensor) -> Callable[[slice, slice], Tensor] | None:
    """The function (rows, columns) -> their block, if the compiled loop suits these rows."""
    if a.shape[1] > _NARROW or not compiles(a, b):
        return None
    # The inner product of a left row and a right one is their squared distance.
    norm_a, norm_b = (torch.linalg.vector_norm(z, dim=1, keepdim=True).square() for z in (a, b))
    left = torch.cat([a, norm_a, torch.ones_like(norm_a)], 1)
    right = torch.cat([-2 * b, torch.ones_like(norm_b), norm_b], 1)
    return lambda rows, columns: pairwise(_formula, left[rows], right[columns], [left.shape[1]], [half])


@record("waves")
@dataclass(frozen=True, eq=False)
class Waves:
    """Random Fourier features φ, with E[φ(z)·φ(z')] = k(z, z') (Rahimi and Recht, 2007).

    φ_j(z) = √(2/m) cos(ω_j·z + phase_j), times one linear function of z for each of the `factors`. The
    factors' variance grows with a row's norm, so that norm is first clipped to `reach`.
    """

    frequencies: Tensor  # (e, m)
    phases: Tensor  # (m,)
    factors: Tensor | None = None  # (k, e + 1, m) slopes, then an offset
    reach: float = math.inf

    def __call__(self, z: Tensor) -> Tensor:
        if self.reach < math.inf:
            z = z * (self.reach / z.norm(dim=1, keepdim=True).clamp(min=1e-300)).clamp(max=1)
        values = torch.addmm(self.phases, z, self.frequencies).cos_().mul_(math.sqrt(2 / len(self.phases)))
        for factor in () if self.factors is None else self.factors:
            values *= torch.addmm(factor[-1], z, factor[:-1])
        return values


def gaussian_waves(rates: Tensor, width: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """For each rate s, a frequency and a phase of the kernel exp(-s |z - z'|²)."""
    directions = torch.randn(width, len(rates), generator=generator, dtype=torch.float64)
    phases = 2 * math.pi * torch.rand(len(rates), generator=generator, dtype=torch.float64)
    return directions * (2 * rates.clamp(max=_HIGHEST_RATE)).sqrt(), phases


def has_waves(kernel: Kernel) -> bool:
    """Whether the kernel is plainly radial, or draws its own features by `waves(z, count, generator)`."""
    return hasattr(kernel, "waves") or type(kernel).forward is Radial.forward


@torch.no_grad()
def draw_waves(kernel: Kernel, z: Tensor, count: int, generator: torch.Generator) -> Waves:
    """`count` random features of a prepared kernel, for embedded rows like `z`."""
    if isinstance(kernel, Radial) and not hasattr(kernel, "waves"):
        rates = _stable(float(kernel.exponent()) / 2, count, generator)
        return Waves(*gaussian_waves(rates, z.shape[1], generator))
    return getattr(kernel, "waves")(z, count, generator)  # noqa: B009 (a module's attributes are typed as tensors)


def _stable(index: float, count: int, generator: torch.Generator) -> Tensor:
    """Sample the one-sided stable law, for which E[exp(-s d²)] = exp(-d^(2 × index)), by Kanter's formula."""
    if index >= 1:
        return torch.ones(count, dtype=torch.float64)
    first, second = torch.rand(2, count, generator=generator, dtype=torch.float64).clamp(1e-12, 1 - 1e-12)
    angle, wait = math.pi * first, -second.log()
    log_rate = (index * angle).sin().log() - angle.sin().log() / index
    return (log_rate + (1 - index) / index * (((1 - index) * angle).sin() / wait).log()).exp()
