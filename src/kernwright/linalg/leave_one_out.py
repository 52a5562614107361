"""Leave-one-out algebra for kernel ridge regression (Rasmussen and Williams, 2006, section 5.4.2).

With P = (K + ridge)⁻¹, row i's leave-one-out residual is (P y)_i / P_ii. The leave-one-group-out residuals
are r = B⁻¹ P y, where B is the block diagonal of P over the groups.
"""

from types import EllipsisType
from typing import NamedTuple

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


class Crossed(NamedTuple):
    """C, the symmetric part of u rᵀ within groups, for one system or a batch.

    For u = B⁻¹ ∂loss/∂ŷ, the gradient of a leave-out loss with respect to K is P u (P y)ᵀ - P C P.
    """

    diagonal: Tensor  # (..., n)
    rows: Tensor  # (..., k)
    between: Tensor  # (..., k, k) the rest of C, which lies among those rows

    def times(self, inverse: Tensor, system: int | EllipsisType = ...) -> Tensor:
        """C P, for one `system` of the batch, or for the only one."""
        diagonal, rows, between = (part[system] for part in self)
        return (diagonal[:, None] * inverse).index_add_(0, rows, between @ inverse[rows])


class LeaveOut:
    """The left-out residuals of one system or of a batch, from P (..., n, n) and P y (..., n, t).

    Rows that share one of the `groups` (..., n) are left out together. Only those rows need a second
    factorization, so a few copies cost little.
    """

    def __init__(self, inverse: Tensor, coef: Tensor, groups: Tensor | None = None) -> None:
        self.diagonal = inverse.diagonal(dim1=-2, dim2=-1)[..., None]
        self.rows = own = torch.zeros_like(coef[..., :0, 0], dtype=torch.int64)
        if groups is not None:  # In a batch, lone rows fill up the systems that have fewer grouped ones.
            mates = (groups[..., None] == groups[..., None, :]).sum(-1)
            self.rows = mates.topk(int((mates > 1).sum(-1).max())).indices
            own = groups.gather(-1, self.rows)
        self.together = own[..., None] == own[..., None, :]
        among = self._chosen(self._chosen(inverse).mT) * self.together
        floor = 100 * torch.finfo(inverse.dtype).eps * among.diagonal(dim1=-2, dim2=-1)
        self.within = jittered_cholesky(among, floor) if self.rows.numel() else None
        self.residuals = self.divide(coef)

    def _chosen(self, v: Tensor) -> Tensor:
        return v.gather(-2, self._places(v))

    def _places(self, v: Tensor) -> Tensor:
        return self.rows[..., None].expand(*self.rows.shape, v.shape[-1])

    def divide(self, v: Tensor) -> Tensor:
        """B⁻¹ v."""
        alone = v / self.diagonal
        if self.within is None:
            return alone
        return alone.scatter(-2, self._places(v), torch.cholesky_solve(self._chosen(v), self.within))

    def crossed(self, u: Tensor) -> Crossed:
        """C for this u."""
        products = (self._chosen(u) @ self._chosen(self.residuals).mT).mul_(self.together)
        products.diagonal(dim1=-2, dim2=-1).zero_()
        return Crossed((u * self.residuals).sum(-1), self.rows, (products + products.mT) / 2)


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
