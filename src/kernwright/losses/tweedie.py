"""Counts and amounts, through the log link."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.losses.base import Loss, LossOptions, TreeTargets

_SPARSE = 0.3  # With a larger share of zeros, a logarithm of the target says too little about its mean.
_POWERS = {"poisson": 1.0, "gamma": 2.0}


@dataclass(frozen=True, eq=False)
class Tweedie(Loss):
    """The deviance of a target whose variance is its mean to the `power`: 1 is Poisson, and 2 is gamma.

    With an exposure, targets and predictions are rates, and each row's weight includes its exposure.
    """

    power: float
    names = ("tweedie", *_POWERS)
    task = "log-link regression"
    logarithmic = True

    @classmethod
    def create(cls, data: Data, options: LossOptions) -> "Tweedie":
        power = _POWERS.get(str(options.loss), options.tweedie_power)
        if not isinstance(power, Real) or not 1 <= float(power) <= 2:
            raise InputError(f"tweedie_power must be from 1 to 2, not {power!r}.")
        return cls(float(power))

    @property
    def measure(self) -> str:
        return {1.0: "Poisson deviance", 2.0: "gamma deviance"}.get(self.power, "Tweedie deviance")

    def check(self, y: Tensor, positions: np.ndarray) -> None:
        if len(bad := (y[:, 0] <= 0 if self.power == 2 else y[:, 0] < 0).nonzero()):
            fault = "0" if y[bad[0], 0] == 0 else "negative"
            wanted = "above 0 (loss='tweedie' allows zeros)" if self.power == 2 else "of 0 or more"
            row = positions[int(bad[0])] + 1
            raise InputError(f"The {self.measure} needs targets {wanted}, but row {row:,} is {fault}.")

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        p = self.power
        if p == 1:
            half = torch.xlogy(y, y) - y * raw - y + raw.exp()
        elif p == 2:
            half = raw - y.log() + y * (-raw).exp() - 1
        else:
            half = y ** (2 - p) / (1 - p) / (2 - p) - y * (raw * (1 - p)).exp() / (1 - p)
            half = half + (raw * (2 - p)).exp() / (2 - p)
        return 2 * half[:, 0]

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return 2 * (raw.exp() - y) * (raw * (1 - self.power)).exp()

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        # The observed information can be 0, which makes Newton's method overshoot, and the expected (Fisher)
        # information can be too small too, so take the larger.
        expected = (raw * (2 - self.power)).exp()
        observed = (2 - self.power) * expected + (self.power - 1) * y * (raw * (1 - self.power)).exp()
        return 2 * torch.maximum(expected, observed)

    def link(self, raw: Tensor) -> Tensor:
        return raw.exp()

    def baseline(self, data: Data) -> Tensor:
        # Rows with nothing but zeros count as half an event, so that the logarithm stays finite.
        return torch.where(data.mean() > 0, data.mean(), 0.5 / data.weights().sum()).log()

    def measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        actual, predicted, mass = rows.y[:, 0].numpy(), raw[:, 0].exp().numpy(), rows.weights().numpy()
        totals = {"predicted_total": float(mass @ predicted), "actual_total": float(mass @ actual)}
        return super().measures(raw, rows) | {"gini": lorenz_gini(actual, predicted, mass), **totals}

    def working(self, data: Data) -> Data:
        baseline = self.baseline(data)
        ratio = data.y / baseline.exp()
        sparse = (data.y == 0).double().mean() > _SPARSE
        y = ratio - 1 if sparse else (ratio + 0.05).log()
        weight = data.weights() * (baseline * (2 - self.power)).exp()
        return replace(data, y=baseline + y, weight=weight).with_task(loss=None)

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        return (self.baseline(data).exp() * data.weights().sum() / (data.weights() @ raw.exp())).log()

    def uneventful(self, data: Data) -> Tensor:
        return data.y[:, 0] == 0

    def tree_targets(self, data: Data) -> TreeTargets:
        name = {power: name for name, power in _POWERS.items()}.get(self.power, "tweedie")
        objective = {"objective": name, "poisson_max_delta_step": 0.1}
        objective |= {"tweedie_variance_power": self.power} if name == "tweedie" else {}
        mean = data.mean().clamp(min=1e-300)
        y = data.y / mean
        l2_factor = len(y) / max(1, int(y.count_nonzero()))  # Only events carry information.
        return TreeTargets(y if y.any() else y + 1, mean.log(), torch.ones_like(mean), objective, l2_factor)

    def tree_derivatives(self, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
        # To half the deviance, for targets of mean 1.
        unit = 2 * (self.baseline(data) * (2 - self.power)).exp()
        return self.gradient(raw, data.y) / unit, self.curvature(raw, data.y) / unit


def lorenz_gini(actual: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> float:
    """Twice the area between the diagonal and the Lorenz curve of rows ordered by their prediction."""
    _, slots = np.unique(predicted, return_inverse=True)
    mass, amount = np.bincount(slots, weight), np.bincount(slots, weight * actual)
    if not amount.any():
        return 0.0
    return float(1 - mass @ (2 * amount.cumsum() - amount) / mass.sum() / amount.sum())
