"""The outer loop of iteratively reweighted least squares (IRLS), which is Newton's method on a loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses import Loss

_LONGEST_STEP = 2.0  # The largest step on a log scale. Beyond it, the quadratic approximation is poor.


@dataclass(frozen=True)
class IRLSResult:
    """The final state of IRLS."""

    fitted: Tensor  # (n, t) raw predictions for the rows
    change: float  # The root mean square of the last step, in units of `Loss.precision`.
    count: int


@dataclass(frozen=True)
class IRLS:
    """IRLS on `data`, starting from the raw predictions `raw` and the first least-squares `problem`."""

    loss: Loss
    data: Data
    raw: Tensor
    problem: Data
    tol: float
    most: int

    def on(self, rows: Tensor) -> "IRLS":
        """For the chosen rows alone."""
        return replace(self, data=self.data.take(rows), raw=self.raw[rows], problem=self.problem.take(rows))

    def take(self, fit: Callable[[Data], Tensor]) -> IRLSResult:
        """Iterate to convergence. `fit` solves a weighted least-squares problem and returns fitted values."""
        raw, problem, loss = self.raw, self.problem, self.loss
        for count in range(1, self.most + 1):
            step = (fitted := fit(problem)) - raw
            change = float((step - step.mean(0)).square().mean().sqrt()) / loss.precision()
            if change <= self.tol and count > 1:
                break
            raw = raw + (step.clamp(-_LONGEST_STEP, _LONGEST_STEP) if loss.logarithmic else step)
            problem = loss.quadratic(raw, self.data)
        return IRLSResult(fitted, change, count)
