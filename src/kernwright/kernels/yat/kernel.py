"""The Yat kernel (Bouhsine, "One Kernel Family, Fitted Two Ways")."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.radial.waves import Waves, gaussian_waves
from kernwright.kernels.yat.fused_sum import yat_sum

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

    def weighted_sum(self, z: Tensor, centers: Tensor, coef: Tensor, scratch: Tensor | None = None) -> Tensor:
        """`forward(z, centers) @ coef`, with a faster gradient, in either precision."""
        return yat_sum(
            z, centers, self.log_bias_.exp().expand(len(centers)), self.log_eps_.exp(), coef, scratch
        )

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
