"""Regression on the mean."""

from dataclasses import dataclass

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses.base import Loss, LossOptions


@dataclass(frozen=True, eq=False)
class SquaredError(Loss):
    """Squared error, with each target standardized so that none dominates by its units."""

    spread: Tensor  # (t,)
    names = ("squared_error",)
    measure = "RMSE"
    least_squares = True

    @classmethod
    def create(cls, data: Data, options: LossOptions) -> "SquaredError":
        return cls(data.spread())

    def raw_scale(self) -> Tensor:
        return self.spread

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        return ((raw - y) / self.spread).square().mean(1)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return (raw - y) * (2 / y.shape[1] / self.spread.square())

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        return (2 / y.shape[1] / self.spread.square()).expand_as(raw)

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """The root mean squared error, over all targets."""
        return float((weight @ (raw - y).square().mean(1) / weight.sum()).sqrt())

    def influence(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        error = self.error(raw, y, weight)
        return weight / weight.sum() * ((raw - y).square().mean(1) - error**2) / (2 * error or 1)

    def verdict(self, targets: str, error: str, score: float) -> str:
        earned = f"explains {score:.1%} of the variance" if score > 0 else "does no better than the mean"
        return f"the model misses {targets} by about {error} (root mean square), and {earned}."
