"""A weighted sum of Yat kernels, with its gradient written by hand."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kernwright.runtime.device import number

_TILE = 1 << 17  # Kernel values at once, for each thread: the passes over them stay in its cache.


def yat_sum(
    x: Tensor, centers: Tensor, bias: Tensor, eps: Tensor, coef: Tensor, scratch: Tensor | None = None
) -> Tensor:
    """Σ_u coef_u (w_u·x + b_u)² / (|x - w_u|² + ε), (n, t), in the precision of `centers`.

    Takes x (n, d), centers w (m, d), bias b (m,), a scalar ε and coef (m, t). A loop that ends each backward
    pass before the next call can pass a `scratch` buffer, to avoid an allocation each time.
    """
    # The distance is a difference of large terms, which half precision would round away.
    dtype = torch.promote_types(centers.dtype, torch.float32)
    with torch.autocast(x.device.type, enabled=False):
        return _YatSum.apply(
            x.to(dtype), centers.to(dtype), bias.to(dtype), eps.to(dtype), coef.to(dtype), scratch
        )


def _tiles(rows: Tensor, m: int) -> list[slice]:
    # A compiler fuses the passes, and a GPU takes them whole.
    if torch.compiler.is_compiling() or not rows.is_cpu:
        return [slice(None)]
    step = max(128, _TILE * torch.get_num_threads() // max(1, len(rows)))
    return [slice(start, start + step) for start in range(0, m, step)]


def _with_column(x: Tensor, column: Tensor) -> Tensor:
    return torch.cat([x, column[:, None]], 1)


class _YatSum(torch.autograd.Function):
    """With s = w·x + b and q = |x - w|² + ε, one product gives both, since q = |x|² + |w|² + 2b + ε - 2s.

    For r = s / q the kernel is s r, and its derivatives in s and q are 2r and -r². So the backward pass
    needs one product for the centers, and a second only if x wants a gradient. Blocks are centers by rows.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w: Tensor, bias: Tensor, eps: Tensor, coef: Tensor, scratch: Tensor | None
    ) -> Tensor:
        rows, units = _with_column(x, x.new_ones(len(x))), _with_column(w, bias)
        row_norms, unit_norms = x.square().sum(1), (w.square().sum(1) + 2 * bias + eps)[:, None]
        # Rounding can push a squared distance below zero, so both ways clamp it.
        if torch.compiler.is_compiling():
            s = units @ rows.T
            ratios = s / (row_norms - 2 * s + unit_norms).clamp(min=eps)
            values = s * ratios
        else:
            space = x.new_empty(0) if scratch is None else scratch
            (ratios, values), floor = space.resize_(2, len(w), len(x)), number(eps)
            for tile in _tiles(x, len(w)):
                s = torch.mm(units[tile], rows.T, out=values[tile])
                q = torch.add(row_norms, s, alpha=-2, out=ratios[tile]).add_(unit_norms[tile])
                s.mul_(torch.div(s, q.clamp_(min=floor), out=q))
        ctx.save_for_backward(rows, w, coef, ratios, values)
        return (coef.T @ values).T.contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, w, coef, ratios, values = ctx.saved_tensors
        grad, wants_x = grad.T.contiguous(), ctx.needs_input_grad[0]
        grad_x = torch.zeros_like(rows[:, :-1]) if wants_x else None
        columns = rows.T.contiguous()  # BLAS is nearly twice as fast with the narrow factor first.
        moments, by_bias = [], []
        with torch.autocast(w.device.type, enabled=False):
            by_coef = grad @ values.T
            for tile in _tiles(rows, len(w)):
                r = ratios[tile]
                # Half the derivative in w·x is g r (1 + r). Its sums, less those of g r, give those of g r².
                inner = (coef[tile] @ grad).mul_(r)
                by_bias.append(inner.sum(1))
                by_row = inner.sum(0) if wants_x else None
                inner.addcmul_(inner, r)
                moments.append(columns @ inner.T)
                if grad_x is not None:
                    grad_x += inner.T @ w[tile] - (inner.sum(0) - by_row)[:, None] * rows[:, :-1]
        moment, linear = torch.cat(moments, 1).T, torch.cat(by_bias)
        squared = moment[:, -1] - linear
        grad_w = 2 * (moment[:, :-1] - squared[:, None] * w)
        return (
            None if grad_x is None else 2 * grad_x,
            grad_w,
            2 * linear,
            -squared.sum(),
            by_coef.T.contiguous(),
            None,
        )
