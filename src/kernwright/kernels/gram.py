"""A kernel's Gram matrix, which is never held whole: its products, and its blocked Cholesky factor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from kernwright.linalg.tiles import shared_out, spans, symmetric_product, tile_shape

if TYPE_CHECKING:
    from kernwright.kernels.base import Kernel

_GPU_PANEL = 1024  # Columns. Each panel's failure check synchronizes the GPU, so use few wide ones.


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


def gram_panels(kernel: "Kernel", z: Tensor, dtype: torch.dtype) -> list[tuple[slice, Tensor]]:
    """The lower triangle of K, as panels of consecutive columns from the diagonal down."""
    step = 128 if len(z) <= 1500 else 256 if len(z) <= 6000 else 512
    block = Gram.of(kernel, z).blocks(z, dtype)
    runs = spans(len(z), step if z.is_cpu else _GPU_PANEL)
    return shared_out(lambda columns: (columns, block(slice(columns.start, None), columns)), runs, z, z)


def times(gram: list[tuple[slice, Tensor]], v: Tensor) -> Tensor:
    """K @ v, from the panels of K."""
    size = v.abs().amax(0).clamp(min=1e-300)  # float32 has too little range for arbitrary units.
    v = (v / size).to(gram[0][1].dtype)
    out = torch.zeros_like(v)
    for columns, panel in gram:
        out[columns.start :].addmm_(panel, v[columns])
        out[columns].addmm_(panel[panel.shape[1] :].T, v[columns.stop :])
    return out * size


@dataclass(frozen=True)
class Factor:
    """L with L Lᵀ = K + diag(ridge), as panels of columns from the diagonal down: half the square matrix."""

    panels: list[tuple[slice, Tensor]]

    @classmethod
    def build(cls, kernel: "Kernel", z: Tensor, ridge: Tensor, dtype: torch.dtype) -> "Factor | None":
        """Compute the panels of K and factor them in place. None if rounding made K indefinite."""
        return cls.of(gram_panels(kernel, z, dtype), ridge)

    @classmethod
    def of(cls, gram: Iterable[tuple[slice, Tensor]], ridge: Tensor) -> "Factor | None":
        """`build`, from panels of K that it overwrites."""
        panels: list[tuple[slice, Tensor]] = []
        for columns, panel in gram:
            width, dtype = panel.shape[1], panel.dtype
            panel.diagonal().add_(ridge[columns])
            for earlier, done in panels:
                below = done[columns.start - earlier.start :]
                panel.addmm_(below, below[:width].T, alpha=-1)
            corner, failed = cholesky_ex(panel[:width])
            if failed:
                return None
            panel[:width] = corner
            # Multiplying by the inverse is 3x faster, and the residual is checked.
            if dtype == torch.float32:
                identity = torch.eye(width, dtype=dtype, device=panel.device)
                panel[width:] = panel[width:] @ solve_triangular(corner, identity, upper=False).T
            else:
                panel[width:] = solve_triangular(corner, panel[width:].T, upper=False).T
            panels.append((columns, panel))
        return cls(panels)

    def solve(self, rhs: Tensor, within: Tensor | None = None) -> Tensor:
        """(K + diag(ridge))⁻¹ rhs.

        `within` (n, t) masks a prefix of the rows for each column. That column is solved on those rows alone
        and is 0 below them, since a leading block of L is the factor of the leading block of K.
        """
        size = rhs.abs().amax(0).clamp(min=1e-300)  # float32 has too little range for arbitrary units.
        v = (rhs / size).to(self.panels[0][1].dtype)
        for columns, panel in self.panels:
            width = panel.shape[1]
            v[columns] = solve_triangular(panel[:width], v[columns], upper=False)
            v[columns.stop :].addmm_(panel[width:], v[columns], alpha=-1)
        if within is not None:
            v *= within
        for columns, panel in reversed(self.panels):
            width = panel.shape[1]
            rest = torch.addmm(v[columns], panel[width:].T, v[columns.stop :], alpha=-1)
            v[columns] = solve_triangular(panel[:width].T, rest, upper=True)
        return v * size
