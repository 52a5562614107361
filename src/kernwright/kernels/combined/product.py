"""The product of kernels."""

import math
from collections.abc import Sequence

from torch import Tensor

from kernwright.kernels.base import Kernel
from kernwright.kernels.combined.base import Several


class Product(Several, name="product"):
    """k = Π_c k_c, which `a * b` also makes: rows are alike only if every part finds them so.

    Parameters
    ----------
    kernels : sequence of kernels or names
    """

    def __init__(self, kernels: Sequence[Kernel | str] = ()) -> None:
        super().__init__()
        self.kernels = kernels

    def combine(self, values: list[Tensor]) -> Tensor:
        return math.prod(values[1:], start=values[0])
