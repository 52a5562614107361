"""What every solver takes and returns, and the loop of reweighted solves that fits any loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions import Expansion, Solution
from kernwright.kernels.base import Kernel
from kernwright.losses import Loss
from kernwright.runtime.parameters import Parameters

SOLVERS: dict[str, type["Solver"]] = {}

#: A solution, and its raw predictions (n, t) for the rows that it was solved on.
Fitted = tuple[Solution, Tensor]

_LONGEST_STEP = 2.0  # Of IRLS, on a log scale. Beyond it, the quadratic approximation is poor.


@dataclass(frozen=True)
class Shape:
    """The size of a problem, for estimating its memory before anything is allocated."""

    rows: int
    width: int  # Of an embedded row.
    targets: int

    def embedded_bytes(self) -> int:
        """The embedded rows in float64, and a few working copies of the targets."""
        return 8 * self.rows * (self.width + 8 * self.targets)


class Solver(Parameters):
    """Turns a prepared kernel and labelled rows into an expansion."""

    name: ClassVar[str] = "solver"
    #: Whether `solve` uses `alpha`. If not, none is learned for it.
    penalized: ClassVar[bool] = True
    #: Whether `solve_nested` costs little more than one `solve`.
    nests: ClassVar[bool] = False
    #: Whether it minimizes the task's own loss by IRLS, with another solver, its `core`, for each step.
    links: ClassVar[bool] = False
    #: Whether it supports monotone constraints.
    holds_monotone: ClassVar[bool] = False
    #: Whether it solves neighbourhoods apart, which rules out a loss that couples rows, such as Cox's.
    local: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            cls.name = name
            SOLVERS[name] = cls

    @property
    def label(self) -> str:
        """What the ledger calls it."""
        return self.name

    def core(self) -> "Solver":
        """The inner least-squares solver: this one, unless it `links`."""
        return self

    def check(self, kernel: Kernel) -> None:
        """Refuse, with an InputError, bad parameters or a kernel that lacks what this solver needs."""

    def memory(self, shape: Shape) -> int:
        """The most bytes that `solve` allocates."""
        raise NotImplementedError

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        """Minimize Σ_i w_i |y_i - f(x_i)|² + alpha |f|², with the intercept at the targets' mean."""
        raise NotImplementedError

    def extend(self, kernel: Kernel, data: Data, alpha: float, known: Expansion) -> Solution:
        """`solve` after rows were appended, given the `known` solution on the old ones to reuse."""
        return self.solve(kernel, data, alpha)

    def irls(self, kernel: Kernel, steps: "IRLS", alpha: float) -> Fitted:
        """Take the `steps`, each by a solve. A solver may share work between them."""
        return steps.run_afresh(lambda problem: self.solve(kernel, problem, alpha))

    def solve_nested(
        self, kernel: Kernel, data: Data, alpha: float, n_support: int
    ) -> tuple[Solution, Solution]:
        """The solutions on the first `n_support` rows and on all of them. A solver may share the work."""
        return self.solve(kernel, data.take(slice(n_support)), alpha), self.solve(kernel, data, alpha)


class PrefixSolver(Solver):
    """A solver that gets the solutions on prefixes of the rows from its one pass over all of them."""

    nests = True

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        return self._solve(kernel, data, alpha, (len(data),))[0]

    def solve_nested(
        self, kernel: Kernel, data: Data, alpha: float, n_support: int
    ) -> tuple[Solution, Solution]:
        support, whole = self._solve(kernel, data, alpha, (n_support, len(data)))
        return support, whole

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        """For each of the ascending `sizes`, the solution on that many leading rows."""
        raise NotImplementedError


@dataclass(frozen=True)
class IRLS:
    """Iteratively reweighted least squares, from the raw predictions `raw` and the first `problem`."""

    loss: Loss
    data: Data
    raw: Tensor
    problem: Data
    tol: float
    max_iter: int

    def on(self, rows: Tensor) -> "IRLS":
        """For the chosen rows alone."""
        return replace(self, data=self.data.take(rows), raw=self.raw[rows], problem=self.problem.take(rows))

    def run(self, solve: Callable[[Data], Fitted]) -> Fitted:
        """Iterate to convergence. The `residual` is the size of the last step, in `Loss.precision`s."""
        raw, problem, loss = self.raw, self.problem, self.loss
        for count in range(1, self.max_iter + 1):
            solution, fitted = solve(problem)
            step = fitted - raw
            change = float((step - step.mean(0)).square().mean().sqrt()) / loss.precision()
            if change <= self.tol and count > 1:
                break
            raw = raw + (step.clamp(-_LONGEST_STEP, _LONGEST_STEP) if loss.logarithmic else step)
            problem = loss.quadratic(raw, self.data)
        return replace(solution, residual=change, iterations=count), fitted

    def run_afresh(self, solve: Callable[[Data], Solution]) -> Fitted:
        """`run`, for a solver whose fitted values must be predicted."""

        def predicting(problem: Data) -> Fitted:
            solution = solve(problem)
            return solution, solution.expansion(problem.x)

        return self.run(predicting)


def relative_residual(residual: Tensor, rhs: Tensor) -> Tensor:
    """The largest of the columns' relative residuals, (..., n, t) to (...). A mean would hide a bad one."""
    size = rhs.abs().amax(-2, keepdim=True).clamp(min=1e-300)
    return ((residual / size).norm(dim=-2) / (rhs / size).norm(dim=-2).clamp(min=1)).amax(-1)
