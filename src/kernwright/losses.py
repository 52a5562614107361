"""Each task's loss and link. A raw prediction is what the link turns into the answer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.kernels.data import Data
from kernwright.runtime.records import record


@dataclass(frozen=True, eq=False)
class Loss:
    """How raw predictions (n, t) are judged against targets (n, t)."""

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, (n,)."""
        raise NotImplementedError

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        """The derivative of `pointwise` in `raw`, (n, t)."""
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


@record("squared_error")
@dataclass(frozen=True, eq=False)
class SquaredError(Loss):
    """Regression. Each target counts relative to its own spread, so none dominates by its units."""

    spread: Tensor  # (t,)

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        return ((raw - y) / self.spread).square().mean(1)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return (raw - y) * (2 / y.shape[1] / self.spread.square())

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """The root mean squared error, over all targets."""
        return float((weight @ (raw - y).square().mean(1) / weight.sum()).sqrt())


@record("log_loss")
@dataclass(frozen=True, eq=False)
class LogLoss(Loss):
    """Classes: raw predictions are logits, and the link is the softmax."""

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        # PyTorch's softmax is many times faster along a long axis than along a few classes.
        return -(raw.T.log_softmax(0) * y.T).sum(0)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return raw.T.softmax(0).T - y

    def link(self, raw: Tensor) -> Tensor:
        return raw.softmax(1)

    def baseline(self, data: Data) -> Tensor:
        # A class that the rows lack counts as half a row, so that its loss stays finite.
        rates = torch.where(data.mean() > 1e-12, data.mean(), 0.5 / len(data))
        return (rates / rates.sum()).log()


def loss_for(data: Data) -> Loss:
    """The loss of the task that `data` poses."""
    return SquaredError(data.spread()) if data.labels is None else LogLoss()
