"""Many solves with one kernel on the same rows, whose weights differ."""

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.factor import Factor, gram_panels, times
from kernwright.solvers.conjugate_gradient import conjugate_gradients
from kernwright.solvers.factor import DOUBLE_UP_TO, Exact, solve_exactly

_TOL = 1e-2  # Of what the last solve left. The next of Newton's steps removes as much again.
_MOST_PRODUCTS = 12  # About the cost of a factor.
_LEAST_RIDGE = 1e-4  # Of the diagonal. Below it, float32 cannot hold the answer.


class HeldGram:
    """Solves (K + diag(ridge)) coef = rhs again and again, computing K once.

    Many rows are solved by conjugate gradients from the last answer, with the last factor as preconditioner.
    K is factored anew only when that is slow, and so never under a heavy ridge.
    """

    def __init__(self, kernel: Kernel, z: Tensor, *, single: bool = False) -> None:
        self.kernel, self.z, self.single = kernel, z, single or len(z) > DOUBLE_UP_TO
        self.panels = gram_panels(kernel, z, torch.float32 if self.single else torch.float64)
        self.size = float(self.panels[0][1].diagonal().abs().mean())
        self.factor: Factor | None = None
        self.found = Exact(z.new_zeros(len(z), 1, dtype=torch.float64), 0.0)
        self.fitted = self.found.coef  # K coef

    def solve(self, ridge: Tensor, rhs: Tensor) -> Tensor:
        """K coef, (n, t), for the answer, which is then `found`."""
        usable = bool(self.panels) and float(ridge.median()) > _LEAST_RIDGE * self.size
        if not usable or not ((self.single and self._iterate(ridge, rhs)) or self._refactor(ridge, rhs)):
            self.panels, self.factor = [], None  # The careful solve needs their memory.
            self.found = solve_exactly(self.kernel, self.z, ridge, rhs, torch.ones_like(rhs), 1e-6)
            self.fitted = rhs - (ridge + self.found.added_ridge)[:, None] * self.found.coef
        return self.fitted

    def _refactor(self, ridge: Tensor, rhs: Tensor) -> bool:
        self.factor = None  # Two are never held at once.
        self.factor = Factor.of(((columns, panel.clone()) for columns, panel in self.panels), ridge)
        return self.factor is not None and self._iterate(ridge, rhs)

    def _iterate(self, ridge: Tensor, rhs: Tensor) -> bool:
        """Improve the last answer, and say if that went well. The rows are scaled to a ridge of 1."""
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
        except InputError:  # Rounding made K indefinite, or the careful solve will say what is wrong.
            return False
        if residual <= _TOL:
            self.found = Exact(self.found.coef + change / root, residual, count)
            self.fitted = times(self.panels, self.found.coef).double()
        return residual <= _TOL
