"""Newton's steps: a run of weighted least-squares problems that ends at a loss's minimum."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses import Loss

_LONGEST_STEP = 2.0  # On a log scale. Beyond it, the quadratic says little about the loss.


@dataclass(frozen=True)
class Progress:
    """Where the steps ended."""

    fitted: Tensor  # (n, t) raw predictions for the rows
    change: float  # In the last step, in the units of the tolerance.
    count: int


@dataclass(frozen=True)
class Steps:
    """The steps to take on `data`, from the raw predictions `raw` and the `problem` to solve first."""

    loss: Loss
    data: Data
    raw: Tensor
    problem: Data
    tol: float
    most: int

    def on(self, rows: Tensor) -> "Steps":
        """For the chosen rows alone."""
        return replace(self, data=self.data.take(rows), raw=self.raw[rows], problem=self.problem.take(rows))

    def take(self, fit: Callable[[Data], Tensor]) -> Progress:
        """Hand each problem to `fit`, which solves it and returns its values at the rows."""
        raw, problem, loss = self.raw, self.problem, self.loss
        for count in range(1, self.most + 1):
            step = (fitted := fit(problem)) - raw
            change = float((step - step.mean(0)).square().mean().sqrt()) / loss.precision()
            if change <= self.tol and count > 1:
                break
            raw = raw + (step.clamp(-_LONGEST_STEP, _LONGEST_STEP) if loss.logarithmic else step)
            problem = loss.quadratic(raw, self.data)
        return Progress(fitted, change, count)
