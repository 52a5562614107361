"""The repeated solves of IRLS on one cached Gram matrix."""

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.factor import Factor, gram_panels, times
from kernwright.solvers.conjugate_gradient import conjugate_gradients
from kernwright.solvers.factor import DOUBLE_UP_TO, Exact, solve_exactly

_TOL = 1e-2  # Relative to the warm start's residual. Each later step of IRLS reduces it as much again.
_MOST_PRODUCTS = 12  # CG steps that cost about one factorization.
_LEAST_RIDGE = 1e-4  # Relative to the diagonal. Below it, the system is too ill-conditioned for float32.


class HeldGram:
    """Solves (K + diag(ridge)) coef = rhs for a sequence of ridges and right-hand sides, computing K once.

    Large systems use conjugate gradients, warm-started and preconditioned by the last Cholesky factor. K is
    factored again only when CG converges slowly, and so never under a large ridge.
    """

    def __init__(self, kernel: Kernel, z: Tensor, *, single: bool = False) -> None:
        self.kernel, self.z, self.single = kernel, z, single or len(z) > DOUBLE_UP_TO
        self.panels = gram_panels(kernel, z, torch.float32 if self.single else torch.float64)
        self.size = float(self.panels[0][1].diagonal().abs().mean())
        self.factor: Factor | None = None
        self.found = Exact(z.new_zeros(len(z), 1, dtype=torch.float64), 0.0)
        self.fitted = self.found.coef  # K coef

    def solve(self, ridge: Tensor, rhs: Tensor) -> Tensor:
        """Return the fitted values K coef, (n, t). The coefficients are left in `found`."""
        usable = bool(self.panels) and float(ridge.median()) > _LEAST_RIDGE * self.size
        if not usable or not ((self.single and self._iterate(ridge, rhs)) or self._refactor(ridge, rhs)):
            self.panels, self.factor = [], None  # `solve_exactly` needs their memory.
            self.found = solve_exactly(self.kernel, self.z, ridge, rhs, torch.ones_like(rhs), 1e-6)
            self.fitted = rhs - (ridge + self.found.added_ridge)[:, None] * self.found.coef
        return self.fitted

    def _refactor(self, ridge: Tensor, rhs: Tensor) -> bool:
        self.factor = None  # Two are never held at once.
        self.factor = Factor.of(((columns, panel.clone()) for columns, panel in self.panels), ridge)
        return self.factor is not None and self._iterate(ridge, rhs)

    def _iterate(self, ridge: Tensor, rhs: Tensor) -> bool:
        """Run CG from the last solution, with the ridge scaled to I, and return whether it converged."""
        root, factor = ridge.sqrt()[:, None], self.factor
        left = (rhs - self.fitted) / root - root * self.found.coef
        try:
            change, residual, count = conjugate_gradients(
                lambda v: times(self.panels, v / root) / root + v,
                lambda v: v if factor is None else factor.solve(v * root) * root,
                left,
                _TOL,
                _MOST_PRODUCTS,
            )
        except InputError:  # Rounding made K indefinite, or else `solve_exactly` will report the fault.
            return False
        if residual <= _TOL:
            self.found = Exact(self.found.coef + change / root, residual, count)
            self.fitted = times(self.panels, self.found.coef).double()
        return residual <= _TOL
