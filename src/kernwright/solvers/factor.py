"""The exact solve: mixed-precision Cholesky with iterative refinement."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.factor import Factor, gram_panels, times
from kernwright.kernels.gram import Gram

DOUBLE_UP_TO = 1000  # Below this many rows, refining costs more than float32 saves.
_HELD_UP_TO = 4200  # Up to this many rows, the Gram matrix is cached for the refinement.
_USABLE = 1e-4  # A float64 residual above this means that the matrix is singular in practice.


@dataclass(frozen=True)
class Exact:
    """The outcome of `solve_exactly`."""

    coef: Tensor
    residual: float
    refinements: int = 0
    added_ridge: float = 0.0

    def warning(self) -> str:
        """What to tell the user, if anything."""
        if not self.added_ridge:
            return ""
        return (
            f"The Gram matrix was singular, so {self.added_ridge:.2g} was added to alpha. "
            "Raise alpha, or check for repeated rows and that the kernel is positive semi-definite."
        )


def relative_size(residual: Tensor, rhs: Tensor) -> float:
    """The largest of the columns' relative residuals, since an average would hide a bad one."""
    return float(relative_sizes(residual, rhs).max())


def relative_sizes(residual: Tensor, rhs: Tensor) -> Tensor:
    """Each column's relative residual: (..., n, t) to (..., t)."""
    size = rhs.abs().amax(-2, keepdim=True).clamp(min=1e-300)
    return (residual / size).norm(dim=-2) / (rhs / size).norm(dim=-2).clamp(min=1)


@torch.no_grad()
def solve_exactly(kernel: Kernel, z: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor, tol: float) -> Exact:
    """Solve (K + diag(ridge)) coef = rhs to `tol`, by the cheapest Cholesky factorization that reaches it.

    It tries in turn float32 with iterative refinement in float64, float64, and float64 with growing jitter.
    """
    held = gram_panels(kernel, z, torch.float64) if len(z) <= _HELD_UP_TO else []
    product = partial(times, held) if held else Gram.of(kernel, z).product()

    def attempt(dtype: torch.dtype, added: float) -> Exact | None:
        copies = ((columns, panel.to(dtype, copy=True)) for columns, panel in held)
        factor = Factor.of(copies if held else gram_panels(kernel, z, dtype), ridge + added)
        if factor is None:
            return None
        coef, residual, last = torch.zeros_like(rhs), rhs, 1.0
        for step in range(12):
            coef += factor.solve(residual, within)
            residual = (rhs - product(coef) - (ridge + added)[:, None] * coef) * within
            size = relative_size(residual, rhs)
            stalled = not size < last / 4
            if size <= tol or (stalled and dtype == torch.float64 and size <= _USABLE):
                return Exact(coef, size, step, added)
            if stalled:
                break
            last = size
        return None

    if len(z) > DOUBLE_UP_TO and (found := attempt(torch.float32, 0.0)):
        return found
    diagonal = float(kernel.diagonal(z[:1000]).abs().mean()) or 1.0
    for added in (0.0, *(diagonal * 100.0**k for k in range(-5, 0))):
        if found := attempt(torch.float64, added):
            return found
    raise InputError(
        f"The {kernel.name} kernel's Gram matrix cannot be factored, even with {added:.2g} added to alpha. "
        "A kernel must be finite, symmetric and positive semi-definite."
    )
