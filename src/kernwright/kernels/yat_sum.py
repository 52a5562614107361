"""A weighted sum of Yat kernels, with its gradient written by hand."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_TILE = 1 << 16  # Kernel values at once: three such blocks stay in a core's cache.


def yat_sum(x: Tensor, centers: Tensor, bias: Tensor, eps: Tensor, coef: Tensor) -> Tensor:
    """Σ_u coef_u (w_u·x + b_u)² / (|x - w_u|² + ε), (n, t), in the precision of `centers`.

    Takes x (n, d), centers w (m, d), bias b (m,), a scalar ε and coef (m, t).
    """
    # The distance is a difference of large terms, which half precision would round away.
    dtype = torch.promote_types(centers.dtype, torch.float32)
    with torch.autocast(x.device.type, enabled=False):
        return _YatSum.apply(x.to(dtype), centers.to(dtype), bias.to(dtype), eps.to(dtype), coef.to(dtype))


def _tiles(n: int, m: int) -> list[slice]:
    if torch.compiler.is_compiling():  # The compiler fuses the passes itself.
        return [slice(None)]
    step = max(128, _TILE // max(1, n))
    return [slice(start, start + step) for start in range(0, m, step)]


def _with_column(x: Tensor, column: Tensor) -> Tensor:
    return torch.cat([x, column[:, None]], 1)


class _YatSum(torch.autograd.Function):
    """With s = w·x + b and q = |x - w|² + ε, one product gives both, since q = |x|² + |w|² + 2b + ε - 2s.

    For r = s / q the kernel is s r, and its derivatives in s and q are 2r and -r². So the backward pass
    needs one product for the centers, and a second only if x wants a gradient. Blocks are centers by rows.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor, eps: Tensor, coef: Tensor) -> Tensor:
        rows, units = _with_column(x, x.new_ones(len(x))), _with_column(w, bias)
        row_norms, unit_norms = x.square().sum(1), (w.square().sum(1) + 2 * bias + eps)[:, None]
        floor = eps if torch.compiler.is_compiling() or not eps.is_cpu else float(eps)
        out, blocks = x.new_zeros(coef.shape[1], len(x)), []
        for tile in _tiles(len(x), len(w)):
            s = units[tile] @ rows.T
            # Rounding can push a squared distance below zero, so clamp it.
            q = torch.add(row_norms, s, alpha=-2).add_(unit_norms[tile]).clamp_(min=floor)
            r = q.reciprocal_().mul_(s) if torch.compiler.is_compiling() else torch.div(s, q, out=q)
            out.addmm_(coef[tile].T, s.mul_(r))
            blocks += [r, s]
        ctx.save_for_backward(rows, w, coef, *blocks)
        return out.T.contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, w, coef, *blocks = ctx.saved_tensors
        grad, wants_x = grad.T.contiguous(), ctx.needs_input_grad[0]
        grad_x = torch.zeros_like(rows[:, :-1]) if wants_x else None
        pulls, by_bias, by_coef = [], [], []
        with torch.autocast(w.device.type, enabled=False):
            for tile, r, k in zip(_tiles(len(rows), len(w)), blocks[::2], blocks[1::2], strict=True):
                by_coef.append(grad @ k.T)
                # Half the derivative in w·x is g r (1 + r). Its sums, less those of g r, give those of g r².
                slope = (coef[tile] @ grad).mul_(r)
                by_bias.append(slope.sum(1))
                by_row = slope.sum(0) if wants_x else None
                slope.addcmul_(slope, r)
                pulls.append(slope @ rows)
                if grad_x is not None:
                    grad_x += slope.T @ w[tile] - (slope.sum(0) - by_row)[:, None] * rows[:, :-1]
        pull, linear = torch.cat(pulls), torch.cat(by_bias)
        squared = pull[:, -1] - linear
        grad_w = 2 * (pull[:, :-1] - squared[:, None] * w)
        return (
            None if grad_x is None else 2 * grad_x,
            grad_w,
            2 * linear,
            -squared.sum(),
            torch.cat(by_coef, 1).T.contiguous(),
        )
