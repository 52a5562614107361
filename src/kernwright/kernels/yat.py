"""The Yat kernel (Bouhsine, "One Kernel Family, Fitted Two Ways")."""

from torch import Tensor

from kernwright.kernels.base import Kernel
from kernwright.kernels.radial import squared_distances


class Yat(Kernel, name="yat"):
    """k(x, w) = (w·x + b)² / (|x - w|² + ε)."""

    def __init__(self, eps: float = 1.0, bias: float = 0.0) -> None:
        super().__init__()
        self.eps = eps
        self.bias = bias

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return (a @ b.T + self.bias).square() / (squared_distances(a, b).clamp(min=0) + self.eps)
