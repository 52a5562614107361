"""What every loss offers, and the two that least squares serves directly."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from kernwright.runtime.records import record
from kernwright.tables.data import Data


@dataclass(frozen=True, eq=False)
class Loss:
    """How raw predictions (n, t) are judged against targets (n, t)."""

    #: Whether the loss is a log likelihood only up to an unknown scale, as a squared error is.
    dispersed: ClassVar[bool] = True
    #: Whether raw predictions are logarithms: of odds, of a rate or of a hazard.
    logarithmic: ClassVar[bool] = False

    @property
    def measure(self) -> str:
        """What `error` is, in words."""
        raise NotImplementedError

    def check(self, y: Tensor, positions: np.ndarray) -> None:
        """Refuse targets that the loss cannot judge. `positions` are their rows in the user's table."""

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, (n,)."""
        raise NotImplementedError

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        """The derivative of `pointwise` in `raw`, (n, t)."""
        raise NotImplementedError

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """The second derivative in each raw prediction, or a safe stand-in for it, (n, t)."""
        raise NotImplementedError

    def link(self, raw: Tensor) -> Tensor:
        """The answer for a raw prediction."""
        return raw

    def baseline(self, data: Data) -> Tensor:
        """The best raw prediction that ignores the columns, (t,)."""
        return data.mean()

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """The mean loss in the units that people quote."""
        return float(weight @ self.pointwise(raw, y) / weight.sum())

    def score(self, raw: Tensor, baseline: Tensor, rows: Data) -> tuple[float, float]:
        """1 - loss / the baseline's loss, and its standard error. For squared error this is R²."""
        own, base = (rows.weights() * self.pointwise(r.expand_as(rows.y), rows.y) for r in (raw, baseline))
        if not base.sum() > 0:
            return 0.0, 0.0  # A constant target leaves nothing to explain.
        ratio = own.sum() / base.sum()
        return float(1 - ratio), standard_error((own - ratio * base) / base.sum(), rows)

    def working(self, data: Data) -> Data:
        """A least-squares problem on the link's scale that resembles this one. Kernels are learned on it."""
        return data

    def quadratic(self, raw: Tensor, data: Data) -> Data:
        """The least-squares problem that matches the loss's slope and curvature at `raw`."""
        curvature = self.curvature(raw, data.y).sum(1, keepdim=True)
        curvature = curvature.clamp(min=1e-4 * float(curvature.mean()) or 1e-12)
        return replace(
            data,
            y=raw - self.gradient(raw, data.y) / curvature,
            weight=data.weights() * curvature[:, 0] / 2,
            labels=None,
            family="",
            origin=tuple(self.baseline(data).tolist()),
        )

    def for_trees(self, data: Data) -> Data:
        """The problem as boosting can take it."""
        return data

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        """What to add to raw predictions (t,) for their level to be right on these rows."""
        return raw.new_zeros(raw.shape[1])


def standard_error(influence: Tensor, rows: Data) -> float:
    """From how far each row moves a figure. Rows of one group count as one observation."""
    if rows.groups is not None:
        influence = rows.groups.unique(return_inverse=True)[1].bincount(influence)
    n = len(influence)
    return float((influence.square().sum() * n / (n - 1)).sqrt()) if n > 1 else torch.nan


@record("squared_error")
@dataclass(frozen=True, eq=False)
class SquaredError(Loss):
    """Regression. Each target counts relative to its own spread, so none dominates by its units."""

    spread: Tensor  # (t,)

    @property
    def measure(self) -> str:
        return "RMSE"

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        return ((raw - y) / self.spread).square().mean(1)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return (raw - y) * (2 / y.shape[1] / self.spread.square())

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        return (2 / y.shape[1] / self.spread.square()).expand_as(raw)

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """The root mean squared error, over all targets."""
        return float((weight @ (raw - y).square().mean(1) / weight.sum()).sqrt())


@record("log_loss")
@dataclass(frozen=True, eq=False)
class LogLoss(Loss):
    """Classes: raw predictions are logits, and the link is the softmax."""

    dispersed = False
    logarithmic = True

    @property
    def measure(self) -> str:
        return "log loss"

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        # PyTorch's softmax is many times faster along a long axis than along a few classes.
        return -(raw.T.log_softmax(0) * y.T).sum(0)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return raw.T.softmax(0).T - y

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        chance = raw.T.softmax(0).T
        return chance * (1 - chance)

    def link(self, raw: Tensor) -> Tensor:
        return raw.softmax(1)

    def baseline(self, data: Data) -> Tensor:
        # A class that the rows lack counts as half a row, so that its loss stays finite.
        rates = torch.where(data.mean() > 1e-12, data.mean(), 0.5 / len(data))
        return (rates / rates.sum()).log()
