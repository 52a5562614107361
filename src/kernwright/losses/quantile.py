"""Quantile regression, by the pinball loss."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.losses.base import Loss, LossOptions
from kernwright.losses.calibration import Calibration

_SMOOTHING = 2e-3  # Of the target's standard deviation: the width over which the loss's kink is smoothed.


@dataclass(frozen=True, eq=False)
class Quantile(Loss):
    """The pinball loss, which is least when the share `level` of the targets lie below the prediction."""

    level: float
    spread: float
    names = ("quantile",)
    task = "quantile regression"
    measure = "pinball loss"
    # The ridge chosen for squared error is too weak here: the quantile would interpolate the rows.
    ridge_factors = (256.0, 64.0, 16.0, 4.0, 1.0)

    @classmethod
    def create(cls, data: Data, options: LossOptions) -> "Quantile":
        if not isinstance(level := options.quantile, Real) or not 0 < float(level) < 1:
            raise InputError(f"quantile must lie between 0 and 1, not {level!r}.")
        return cls(float(level), float(data.spread()[0]))

    def scaled_to(self, data: Data) -> "Quantile":
        return replace(self, spread=float(data.spread()[0]))

    @property
    def quantile(self) -> float:
        return self.level

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        return torch.maximum((y - raw) * self.level, (raw - y) * (1 - self.level))[:, 0]

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return (raw - y) * self.curvature(raw, y) + 0.5 - self.level

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """The IRLS weight: the curvature of a quadratic majorizer of the loss (Hunter and Lange, 2000)."""
        return 0.5 / (raw - y).abs().clamp(min=_SMOOTHING * self.spread)

    def raw_scale(self) -> float:
        return self.spread

    def precision(self) -> float:
        return self.spread / 10

    def baseline(self, data: Data) -> Tensor:
        return self.shift(torch.zeros_like(data.y), data)

    def measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        below = rows.weights() @ (raw >= rows.y)[:, 0].double() / rows.weights().sum()
        return super().measures(raw, rows) | {"share_below": float(below)}

    def working(self, data: Data) -> Data:
        return replace(data, weight=data.weights() / (2 * self.spread)).with_task(loss=None)

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        residuals, order = (data.y - raw)[:, 0].sort()
        below = data.weights()[order].cumsum(0)
        return residuals[torch.searchsorted(below, self.level * below[-1:]).clamp(max=len(residuals) - 1)]

    def calibrate(self, scores: Tensor, linked: bool, query: Data, baseline: Tensor) -> Calibration:
        """An offset from the query rows' residuals, since training residuals understate the spread."""
        return Calibration(offset=self.shift(scores, query) if len(query) else None)

    def for_trees(self, data: Data) -> Data:
        """LightGBM has no monotone quantile objective, so monotone trees fit the mean, and are shifted."""
        return data.with_task(loss=None) if any(data.task.monotone) else data

    def tree_objective(self, spread: float) -> dict[str, Any]:
        return {"objective": "quantile", "alpha": self.level}

    def leaf_steps(self, newton: np.ndarray, leaves: np.ndarray, raw: Tensor, data: Data) -> np.ndarray:
        """The weighted quantile of each leaf's errors, and 0 for an empty leaf."""
        errors, weight = (data.y - raw)[:, 0].numpy(), (data.weights() / data.weights().mean()).numpy()
        order, mass = np.lexsort((errors, leaves)), np.bincount(leaves, weight, len(newton))
        places = weight[order].cumsum().searchsorted(mass.cumsum() - (1 - self.level) * mass)
        return np.where(mass > 0, errors[order[places.clip(max=len(order) - 1)]], 0)
