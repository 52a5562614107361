"""A sum of Yat kernels with learned centers, as a PyTorch layer."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from kernwright.errors import InputError
from kernwright.kernels.yat import yat_sum
from kernwright.runtime.parameters import count_of


class YatLayer(nn.Module):
    """y = intercept + Σ_u coef_u (w_u·x + b_u)² / (|x - w_u|² + ε), along the last dimension of x.

    The centers w, their biases b, `coef` and `intercept` are trained. The backward pass is written by hand
    and gives first derivatives only. Under autocast the layer computes, and answers, in float32.

    Parameters
    ----------
    in_features, n_centers, out_features : int
    eps : float
        ε, which stays fixed.
    device, dtype
        As for `torch.nn.Linear`.

    Examples
    --------
    >>> net = nn.Sequential(nn.Linear(20, 8), YatLayer(8, 16, 3))
    >>> net(torch.ones(5, 20)).shape
    torch.Size([5, 3])
    """

    eps: Tensor

    def __init__(
        self,
        in_features: int,
        n_centers: int,
        out_features: int,
        *,
        eps: float = 1.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = {"in_features": in_features, "n_centers": n_centers, "out_features": out_features}
        for name, size in sizes.items():
            count_of(f"YatLayer's {name}", size)
        if not isinstance(eps, float | Real) or not 0 < eps < math.inf:
            raise InputError(f"YatLayer's eps must be a number above 0, not {eps!r}.")
        self.in_features, self.n_centers, self.out_features = in_features, n_centers, out_features
        self.centers = nn.Parameter(torch.empty(n_centers, in_features, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.centers.new_empty(n_centers))
        self.coef = nn.Parameter(self.centers.new_empty(n_centers, out_features))
        self.intercept = nn.Parameter(self.centers.new_empty(out_features))
        self.register_buffer("eps", self.centers.new_tensor(float(eps)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Random centers of about unit length, small coefficients, and zeros for the rest."""
        nn.init.normal_(self.centers, std=self.in_features**-0.5)
        nn.init.normal_(self.coef, std=0.01)
        nn.init.zeros_(self.bias)
        nn.init.zeros_(self.intercept)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 0 or x.shape[-1] != self.in_features:
            raise InputError(f"This YatLayer takes {self.in_features} features, not shape {tuple(x.shape)}.")
        out = yat_sum(x.reshape(-1, self.in_features), self.centers, self.bias, self.eps, self.coef)
        return (out + self.intercept).to(self.centers.dtype).reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, n_centers={self.n_centers}, out_features={self.out_features}"
