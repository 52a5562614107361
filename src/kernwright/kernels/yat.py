"""The Yat kernel (Bouhsine, "One Kernel Family, Fitted Two Ways")."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.radial.base import Waves, gaussian_waves

_CLIP_QUANTILE = 0.99  # The quantile of the rows' norms at which random features clip them.


class Yat(Kernel, name="yat"):
    """k(x, w) = (w·x + b)² / (|x - w|² + ε), on standardized numbers and indicators of levels.

    It is positive semi-definite. Its diagonal is not constant, and it does not vanish far from the data.

    Parameters
    ----------
    eps : float, optional
        ε, above 0. Left out, it is learned.
    bias : float, optional
        b, from 0. Left out, it is learned.
    learn : bool
        Take the given values only as starting points.
    """

    def __init__(self, eps: float | None = None, bias: float | None = None, *, learn: bool = False) -> None:
        super().__init__()
        self.eps = eps
        self.bias = bias
        self.learn = learn

    def prepare(self, data: Data) -> None:
        if self.bias is not None and not (isinstance(self.bias, float | Real) and 0 <= self.bias < math.inf):
            raise InputError(f"Yat's bias must be a number from 0, not {self.bias!r}.")
        super().prepare(data)
        variance = float(self.dense_(data.sample(1000).x).var(0, correction=0).sum()) or 1.0
        self.log_eps_ = self.positive("eps", variance)
        if self.bias == 0:  # A logarithm cannot be learned from -inf, so learning starts a little above 0.
            start = math.log(variance / 100) if self.learn else -math.inf
            self.log_bias_ = nn.Parameter(torch.tensor(start, dtype=torch.float64), bool(self.learn))
        else:
            self.log_bias_ = self.positive("bias", variance / 4)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        products = a @ b.T
        distances = torch.add(b.square().sum(1), products, alpha=-2).add_(a.square().sum(1, keepdim=True))
        if torch.is_grad_enabled():
            return (products + self.log_bias_.exp()).square() / (distances.relu() + self.log_eps_.exp())
        return products.add_(self.log_bias_.exp()).square_().div_(distances.relu_().add_(self.log_eps_.exp()))

    def diagonal(self, z: Tensor) -> Tensor:
        return (z.square().sum(1) + self.log_bias_.exp()).square() / self.log_eps_.exp()

    def weighted_sum(self, z: Tensor, centers: Tensor, coef: Tensor) -> Tensor:
        """`forward(z, centers) @ coef`, with a faster gradient, in either precision."""
        return yat_sum(z, centers, self.log_bias_.exp().expand(len(centers)), self.log_eps_.exp(), coef)

    @torch.no_grad()
    def waves(self, z: Tensor, count: int, generator: torch.Generator) -> Waves:
        """Random features for rows like `z`: Fourier ones for the denominator, Rademacher for the numerator.

        1 / (d² + ε) is the mean of exp(-s d²) / ε over s drawn from an exponential of rate ε. With u and v
        random signs and x̃ = (x, √b), the mean of (u·x̃)(v·x̃)(u·w̃)(v·w̃) is (w·x + b)².
        """
        eps = float(self.log_eps_.exp())
        rates = torch.empty(count, dtype=torch.float64).exponential_(eps, generator=generator)
        signs = torch.randint(2, (2, z.shape[1] + 1, count), generator=generator) * 2.0 - 1
        signs = signs.double() * eps**-0.25
        signs[:, -1] *= self.log_bias_.exp().sqrt()
        reach = float(z.norm(dim=1).quantile(_CLIP_QUANTILE, interpolation="higher"))
        return Waves(*gaussian_waves(rates, z.shape[1], generator), signs, reach)

    def remark(self) -> str:
        learned = {"eps": self.log_eps_, "bias": self.log_bias_}.items()
        return ", ".join(f"{name} {float(p.detach().exp()):.3g}" for name, p in learned if p.requires_grad)


def yat_sum(x: Tensor, centers: Tensor, bias: Tensor, eps: Tensor, coef: Tensor) -> Tensor:
    """Σ_u coef_u (w_u·x + b_u)² / (|x - w_u|² + ε), (n, t), in the precision of `centers`.

    Takes x (n, d), centers w (m, d), bias b (m,), a scalar ε and coef (m, t).
    """
    # The distance is a difference of large terms, which half precision would round away.
    dtype = torch.promote_types(centers.dtype, torch.float32)
    with torch.autocast(x.device.type, enabled=False):
        return _YatSum.apply(*(part.to(dtype) for part in (x, centers, bias, eps, coef)))


class _YatSum(torch.autograd.Function):
    """With s = w·x + b and q = |x - w|² + ε, one product gives both, since q = |x|² + |w|² + 2b + ε - 2s.

    For r = s / q the kernel is s r, and its derivatives in s and q are 2r and -r². Autograd would keep, and
    pass over, several more blocks. Blocks are centers by rows.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor, eps: Tensor, coef: Tensor) -> Tensor:
        s = torch.addmm(bias[:, None], w, x.T)
        q = torch.add(x.square().sum(1), s, alpha=-2).add_((w.square().sum(1) + 2 * bias + eps)[:, None])
        ratios = q.clamp_min_(eps).reciprocal_().mul_(s)  # Rounding can push a squared distance below zero.
        values = s.mul_(ratios)
        ctx.save_for_backward(x, w, coef, ratios, values)
        return (coef.T @ values).T.contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w, coef, ratios, values = ctx.saved_tensors
        with torch.autocast(w.device.type, enabled=False):
            # With g the gradient in the kernel, that in w·x is 2 g r (1 + r), and that in each norm is -g r².
            block = (coef @ grad.T).mul_(ratios)
            by_center, by_row = block.sum(1), block.sum(0)
            block.addcmul_(block, ratios)
            by_norm = by_center - block.sum(1)
            grad_w = 2 * (block @ x + by_norm[:, None] * w)
            grad_x = None
            if ctx.needs_input_grad[0]:
                grad_x = 2 * (block.T @ w + (by_row - block.sum(0))[:, None] * x)
            return grad_x, grad_w, 2 * by_center, by_norm.sum(), values @ grad
