"""Kernels of the form exp(-|z - z'|^p), with their gradient written by hand."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.gram import Gram
from kernwright.linalg.neighbours import squared_distances
from kernwright.linalg.pairwise import compiles, pairwise
from kernwright.runtime.device import number

# Rounding leaves equal rows a squared distance near these, and a fractional power would magnify it.
ZERO = {torch.float64: 1e-11, torch.float32: 1e-9}
FAR = 60.0  # exp(-60) counts as 0, and stopping there keeps denormals out of the products.
_NARROW = 96  # Columns. For more, a matrix product is faster than the compiled loop.

TO_BASE_2 = 1 / math.log(2)  # PyTorch's exp2 is up to four times as fast as its exp.


class _Decay(torch.autograd.Function):
    """exp(-d^h) of the squared distances d. Autograd would keep, and pass over, twice as many blocks."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, h: Tensor) -> Tensor:
        origin = b.mean(0)  # Centre first: neighbours far from 0 would lose their distances to cancellation.
        left, right = a - origin, b - origin
        d = squared_distances(left, right)
        if a is b:
            d.fill_diagonal_(0)
        log_d = d.clamp_(min=ZERO[d.dtype] ** 2).log()
        r = (log_d * (number(h) * TO_BASE_2)).exp2_().clamp_(max=FAR)
        k = (r * -TO_BASE_2).exp2_()
        ctx.save_for_backward(left, right, h, d, log_d, r.mul_(k))
        return k

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        a, b, h, d, log_d, derivative = ctx.saved_tensors
        w = grad * derivative
        grad_h = -torch.dot(w.ravel(), log_d.ravel()).to(h.dtype) if ctx.needs_input_grad[2] else None
        # With p < 2 the derivative at distance 0 is unbounded, so it is capped.
        w.div_(d.clamp(min=1e-5 if d.dtype == torch.float32 else 1e-10))
        if h.is_cpu:
            factor = 2 * float(h)
        else:  # Reading h would stall a GPU.
            w, factor = w.mul_(h), 2.0
        grad_a = (
            torch.addmm(w.sum(1)[:, None] * a, w, b, beta=-factor, alpha=factor)
            if ctx.needs_input_grad[0]
            else None
        )
        grad_b = (
            torch.addmm(w.sum(0)[:, None] * b, w.T, a, beta=-factor, alpha=factor)
            if ctx.needs_input_grad[1]
            else None
        )
        return grad_a, grad_b, grad_h


def _decayed(d: Tensor, half: Tensor) -> Tensor:
    """exp(-d^half), in place."""
    h = float(half) if half.is_cpu else None  # Reading it would stall a GPU.
    r = d if h == 1 else d.sqrt_() if h == 0.5 else d.log2_().mul_(h or half).exp2_()
    return r.clamp_(max=FAR).mul_(-TO_BASE_2).exp2_()


def _formula(squared: Tensor, half: Tensor) -> Tensor:
    """`_decayed` for the compiled loop."""
    zero = ZERO[torch.float64]
    raised = (squared.clamp(zero, 1e300).log2() * half).exp2() * (squared > zero)
    return (raised.clamp(max=FAR) * -TO_BASE_2).exp2()


def _augmented(z: Tensor, *, left: bool) -> Tensor:
    """Augment the rows, so that the inner product of a left one and a right one is their squared distance."""
    norm = torch.linalg.vector_norm(z, dim=1, keepdim=True).square()
    return torch.cat([z, norm, torch.ones_like(norm)] if left else [-2 * z, torch.ones_like(norm), norm], 1)


def _compiled(a: Tensor, b: Tensor, half: Tensor) -> Callable[[slice, slice], Tensor] | None:
    """The function (rows, columns) -> their block, if the compiled loop suits these rows."""
    if a.shape[1] > _NARROW or not compiles(a, b):
        return None
    left, right = _augmented(a, left=True), _augmented(b, left=False)
    return lambda rows, columns: pairwise(_formula, left[rows], right[columns], [left.shape[1]], [half])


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
        if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad or half.requires_grad):
            return _Decay.apply(a, b, half)
        if block := _compiled(a, b, half):
            return block(slice(None), slice(None))
        return _decayed(torch.threshold_(squared_distances(a, b), ZERO[a.dtype], 0), half)

    def diagonal(self, z: Tensor) -> Tensor:
        return z.new_ones(len(z))
