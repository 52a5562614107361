"""Any loss, by a run of weighted least-squares solves."""

from dataclasses import replace

from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.losses import loss_for
from kernwright.solvers.base import Shape, Solution, Solver
from kernwright.solvers.cholesky import Cholesky
from kernwright.tables.data import Data

_LONGEST_STEP = 2.0  # On a log scale. Beyond it, the quadratic says little about the loss.


class Newton(Solver, name="newton"):
    """Minimizes Σ_i w_i loss(f(x_i), y_i) + alpha |f|² for the task's own loss, through its link.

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
    def inner(self) -> Solver:
        """The solver of each step."""
        return self.solver or Cholesky()

    @property
    def label(self) -> str:
        return f"newton, {self.inner.label}"

    def core(self) -> Solver:
        return self.inner

    def check(self, kernel: Kernel) -> None:
        self.require_positive("tol")
        self.require_count("max_iter")
        if not isinstance(self.inner, Solver) or not self.inner.penalized:
            raise InputError(f"Newton's steps need a least-squares solver, not {self.solver!r}.")
        self.inner.check(kernel)

    def memory(self, shape: Shape) -> int:
        return self.inner.memory(shape) + 64 * shape.rows * shape.targets

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        loss = loss_for(data)
        raw = loss.baseline(data).expand(len(data), -1)
        problem = loss.quadratic(raw, data) if data.labels is not None else loss.working(data)
        for steps in range(1, self.max_iter + 1):
            solution = self.inner.solve(kernel, problem, alpha)
            fitted = solution.expansion(data.x)
            step = fitted - raw
            change = float((step - step.mean(0)).square().mean().sqrt()) / loss.precision()
            if change <= self.tol and steps > 1:
                break
            raw = raw + (step.clamp(-_LONGEST_STEP, _LONGEST_STEP) if loss.logarithmic else step)
            problem = loss.quadratic(raw, data)
        intercept = solution.expansion.intercept + loss.shift(fitted, data)
        return replace(
            solution,
            expansion=replace(solution.expansion, intercept=intercept),
            status=solution.status if change <= self.tol else f"still moving after {steps} Newton steps",
            residual=change,
            iterations=steps,
            linked=True,
        )
