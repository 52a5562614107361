"""A kernel's matrix against fixed rows, as a linear operator that is never held whole."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kernwright.linalg.tiles import shared_out, spans, symmetric_product, tile_shape

if TYPE_CHECKING:
    from kernwright.kernels.base import Kernel


class Gram:
    """K(·, z) for the embedded rows z (m, e), computed in tiles.

    A kernel with a faster way to multiply names a subclass as its `_gram`.
    """

    def __init__(self, kernel: "Kernel", z: Tensor) -> None:
        self.kernel: Any = kernel
        self.z = z

    @staticmethod
    def of(kernel: "Kernel", z: Tensor) -> "Gram":
        """The operator that suits the kernel."""
        return kernel._gram(kernel, z)

    def blocks(self, a: Tensor, dtype: torch.dtype) -> Callable[[slice, slice], Tensor]:
        """The function (rows, columns) -> K(a[rows], z[columns]), for taking many blocks."""
        return lambda rows, columns: self.kernel.block(a[rows], self.z[columns], dtype)

    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        """The function a -> K(a, z) @ coef."""
        coef = coef.T.contiguous().T  # With few columns, column-major order makes the product 3x faster.
        kernel, z = self.kernel, self.z

        def apply(a: Tensor) -> Tensor:
            out, (height, width) = coef.new_zeros(len(a), coef.shape[1]), tile_shape(a, z)

            def fill(rows: slice) -> None:
                for columns in spans(len(z), width):
                    out[rows].addmm_(kernel(a[rows], z[columns]), coef[columns])

            shared_out(fill, spans(len(a), height), a, z)
            return out

        return apply

    def product(self) -> Callable[[Tensor], Tensor]:
        """The function v -> K(z, z) @ v."""
        return symmetric_product(lambda rows, columns: self.kernel(self.z[rows], self.z[columns]), self.z)


class LinearGram(Gram):
    """For a kernel that is the inner product of its embedded rows, plus any `bias`. It costs O(m e)."""

    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        slopes, offset = self.z.T @ coef, getattr(self.kernel, "bias", 0) * coef.sum(0)
        return lambda a: a @ slopes + offset

    def product(self) -> Callable[[Tensor], Tensor]:
        return lambda v: self.times(v)(self.z)


@torch.no_grad()
def normalized(kernel: "Kernel", block: Tensor, z: Tensor, diagonal: Tensor) -> Tensor:
    """k(x, c) / √(k(x, x) k(c, c)), for the `block` of rows `z` against centers with that `diagonal`."""
    return block / (kernel.diagonal(z)[:, None] * diagonal).clamp(min=1e-300).sqrt()
