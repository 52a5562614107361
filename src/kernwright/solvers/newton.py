"""Newton's method for any loss, as iteratively reweighted least squares (IRLS)."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import Expansion
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel
from kernwright.losses import loss_for
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.solvers.base import IRLS, Shape, Solver
from kernwright.solvers.cholesky import Cholesky


class Newton(Solver, name="newton"):
    """Minimizes Σ_i w_i loss(f(x_i), y_i) + alpha |f|² for the task's own loss, by IRLS.

    Each step is one solve by `solver`. The estimators put this around any solver when the loss needs it.

    Parameters
    ----------
    solver : Solver, optional
        Left out, `Cholesky()`.
    tol : float
        The root mean square change of the raw predictions at which it stops; for a quantile, in tenths of
        the target's standard deviation.
    max_iter : int
    """

    links = True

    def __init__(self, solver: Solver | None = None, *, tol: float = 0.01, max_iter: int = 25) -> None:
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter

    @property
    def label(self) -> str:
        return f"newton, {self.core().label}"

    def core(self) -> Solver:
        return self.solver or Cholesky()

    def check(self, kernel: Kernel) -> None:
        require_positive(self, "tol")
        require_count(self, "max_iter")
        if not getattr(self.core(), "penalized", False):
            raise InputError(f"Newton's steps need a least-squares solver, not {self.solver!r}.")
        self.core().check(kernel)

    def memory(self, shape: Shape) -> int:
        return self.core().memory(shape) + 64 * shape.rows * shape.targets

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        loss = loss_for(data)
        raw = loss.baseline(data).expand(len(data), -1)
        problem = loss.quadratic(raw, data) if data.labels is not None else loss.working(data)
        steps = IRLS(loss, data, raw, problem, self.tol, self.max_iter)
        return self._refit_intercept(steps, *self.core().irls(kernel, steps, alpha))

    def extend(self, kernel: Kernel, data: Data, alpha: float, known: Expansion) -> Solution:
        if not self.core().local:
            return self.solve(kernel, data, alpha)
        loss, raw = loss_for(data), known(data.x)
        steps = IRLS(loss, data, raw, loss.quadratic(raw, data), self.tol, self.max_iter)
        solve = partial(self.core().extend, kernel, alpha=alpha, known=known)
        return self._refit_intercept(steps, *steps.run_afresh(solve))

    def _refit_intercept(self, steps: IRLS, last: Solution, fitted: Tensor) -> Solution:
        intercept = last.expansion.intercept + steps.loss.shift(fitted, steps.data)
        if not last.residual <= self.tol:
            last = replace(last, status=f"still moving after {last.iterations} Newton steps")
        return replace(last, expansion=replace(last.expansion, intercept=intercept), linked=True)
