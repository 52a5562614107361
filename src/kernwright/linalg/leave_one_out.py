"""Leave-one-out algebra for kernel ridge regression (Rasmussen and Williams, 2006, section 5.4.2).

With P = (K + ridge)⁻¹, row i's leave-one-out residual is (P y)_i / P_ii. The leave-one-group-out residuals
are r = B⁻¹ P y, where B is the block diagonal of P over the groups.
"""

import torch
from torch import Tensor

from kernwright.errors import InputError


def jittered_cholesky(gram: Tensor, ridge: Tensor) -> Tensor | None:
    """Lower Cholesky factors of Gram matrices (..., n, n) plus diag(`ridge`), or None on failure.

    The least jitter that works is added unreported, so this is for gradients and never for a model's solve.
    """
    for jitter in (0, 1e-4, 1e-3, 1e-2):
        system = gram.clone()
        system.diagonal(dim1=-2, dim2=-1).mul_(1 + jitter).add_(ridge)
        lower, failed = torch.linalg.cholesky_ex(system.mT)
        if not failed.any():
            return lower
    return None


class LeaveOut:
    """The left-out residuals of one system or of a batch, from P (..., n, n) and P y (..., n, t).

    Rows that share one of the `groups` (..., n) are left out together.
    """

    def __init__(self, inverse: Tensor, coef: Tensor, groups: Tensor | None = None) -> None:
        self.diagonal = inverse.diagonal(dim1=-2, dim2=-1)[..., None]
        self.together = None if groups is None else groups[..., None] == groups[..., None, :]
        if self.together is not None:
            floor = 100 * torch.finfo(inverse.dtype).eps * self.diagonal[..., 0]
            self.within = jittered_cholesky(inverse * self.together, floor)
        self.residuals = self.divide(coef)

    def divide(self, v: Tensor) -> Tensor:
        """B⁻¹ v."""
        if self.together is None or self.within is None:
            return v / self.diagonal
        return torch.cholesky_solve(v, self.within)

    def crossed(self, u: Tensor) -> Tensor:
        """C, the symmetric part of u rᵀ within groups: (..., n, n), or without groups its diagonal (..., n).

        For u = B⁻¹ ∂loss/∂ŷ, the gradient of a leave-out loss with respect to K is P u (P y)ᵀ - P C P.
        """
        if self.together is None:
            return (u * self.residuals).sum(-1)
        products = (u @ self.residuals.mT).mul_(self.together)
        return (products + products.mT) / 2


def times_crossed(inverse: Tensor, crossed: Tensor) -> Tensor:
    """P C, for one system."""
    return inverse * crossed if crossed.ndim == 1 else inverse @ crossed


class Spectrum:
    """Kernel ridge regression by the eigenvectors V of K: O(n³) once, and then O(n²) for each ridge.

    With eigenvalues θ, the hat matrix is S = V diag(θ / (θ + alpha)) Vᵀ. Methods take the ridges as (a,).
    """

    def __init__(self, gram: Tensor, y: Tensor) -> None:
        values, self.vectors = torch.linalg.eigh(gram)
        if values[0] < -1e-6 * values[-1].abs():  # Rounding alone stays above this.
            raise InputError(f"The kernel is not positive semi-definite: one eigenvalue is {values[0]:.3g}.")
        self.values, self.rotated = values.clamp(min=0), self.vectors.T @ y

    def _left(self, alphas: Tensor) -> Tensor:
        """The eigenvalues of I - S, (n, a)."""
        return alphas / (self.values[:, None] + alphas)

    def coefficients(self, alphas: Tensor) -> Tensor:
        """(K + alpha I)⁻¹ y, (n, a, t)."""
        scaled = self.rotated[:, None] / (self.values[:, None] + alphas)[..., None]
        return torch.tensordot(self.vectors, scaled, 1)

    def residual(self, alphas: Tensor) -> Tensor:
        """|y - S y|² / n."""
        return self.rotated.square().mean(1) @ self._left(alphas).square() / len(self.values)

    def slack(self, alphas: Tensor) -> Tensor:
        """1 - tr S / n: the residual degrees of freedom, as a fraction of n."""
        return self._left(alphas).mean(0)

    def left_out(self, alphas: Tensor) -> Tensor:
        """The leave-one-out mean squared error."""
        inverse_diagonal = self.vectors.square() @ (self._left(alphas) / alphas)
        return (self.coefficients(alphas) / inverse_diagonal[..., None]).square().mean((0, 2))
