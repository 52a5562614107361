"""The linear kernel."""

import math
from numbers import Real

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.gram import LinearGram


class Linear(Kernel, name="linear"):
    """k(x, x') = x·x' + b, on standardized numbers and indicators of levels. Alone, it is ridge regression.

    Parameters
    ----------
    bias : float
        b, at least 0. With b > 0, a product of linear kernels also holds the terms of lower degree.
    """

    _gram = LinearGram

    def __init__(self, bias: float = 1.0) -> None:
        super().__init__()
        self.bias = bias

    def prepare(self, data: Data) -> None:
        if not isinstance(self.bias, Real) or not 0 <= self.bias < math.inf:
            raise InputError(f"Linear's bias must be a finite number from 0, not {self.bias!r}.")
        super().prepare(data)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b.T + self.bias

    def diagonal(self, z: Tensor) -> Tensor:
        return z.square().sum(1) + self.bias
