"""Regression."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import Tensor

from kernwright.analysis.measures import lorenz_gini
from kernwright.errors import InputError
from kernwright.estimators.observed import ObservedEstimator
from kernwright.evidence import conformal
from kernwright.evidence.outputs import predictions
from kernwright.losses import Quantile, SquaredError
from kernwright.tables.data import Data

_LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "quantile")


@dataclass(kw_only=True, eq=False, repr=False)
class KernelRegressor(RegressorMixin, ObservedEstimator):
    """Predicts one number, or several, with learned kernels. See `KernelEstimator` for the shared settings.

    Parameters
    ----------
    loss : "squared_error", "poisson", "gamma", "tweedie" or "quantile"
        Poisson, gamma and Tweedie work through the log link, and so never predict below 0.
    exposure : column name or position
        For those three: the time or size that each target accrued over. Predictions are proportional to it.
    tweedie_power : float
        From 1, which is Poisson, to 2, which is gamma.
    quantile : float
        The level for `loss="quantile"`, between 0 and 1.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = KernelRegressor(kernel="rbf").fit(X, y)
    >>> bool(model.ledger_.loc["fused", "query"] > 0.4)
    True
    """

    loss: str = "squared_error"
    exposure: str | int | None = None
    tweedie_power: float = 1.5
    quantile: float = 0.5
    _task: ClassVar[str] = "regression"
    _saved_as: ClassVar[str] = "regressor"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _with_loss(self, data: Data) -> Data:
        if self.loss not in _LOSSES:
            raise InputError(f"loss must be one of {', '.join(_LOSSES)}; not {self.loss!r}.")
        if self.exposure is not None and self.loss in ("squared_error", "quantile"):
            raise InputError("exposure needs a loss with the log link: 'poisson', 'gamma' or 'tweedie'.")
        if self.loss == "squared_error":
            return data
        if data.y.shape[1] > 1:
            raise InputError(f"loss={self.loss!r} takes one target, not {data.y.shape[1]}.")
        if self.loss == "quantile":
            if not isinstance(self.quantile, Real) or not 0 < self.quantile < 1:
                raise InputError(f"quantile must lie between 0 and 1, not {self.quantile!r}.")
            return replace(data, family="quantile", family_parameter=float(self.quantile))
        power = {"poisson": 1, "gamma": 2}.get(self.loss, self.tweedie_power)
        if not isinstance(power, Real) or not 1 <= power <= 2:
            raise InputError(f"tweedie_power must be from 1 to 2, not {power!r}.")
        return replace(data, family="tweedie", family_parameter=float(power))

    def _measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        loss = self._model.loss
        exposure = torch.ones(len(rows), dtype=torch.float64) if rows.exposure is None else rows.exposure
        weight, rates = rows.weights() / exposure, loss.link(raw)
        miss = (rates - rows.y) * exposure[:, None]
        figures = {
            "rmse": float((weight @ miss.square().mean(1) / weight.sum()).sqrt()),
            "mae": float(weight @ miss.abs().mean(1) / weight.sum()),
        }
        if isinstance(loss, Quantile):
            figures["share_below"] = float(weight @ (miss[:, 0] >= 0).double() / weight.sum())
        if loss.logarithmic:
            actual, predicted, mass = rows.y[:, 0].numpy(), rates[:, 0].numpy(), rows.weights().numpy()
            totals = {"predicted_total": float(mass @ predicted), "actual_total": float(mass @ actual)}
            figures |= {"gini": lorenz_gini(actual, predicted, mass), **totals}
        return figures

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row: (n,), or (n, targets) if `y` had that shape."""
        raw, exposure = self._raw(X), self._model.schema.exposure(X)
        return predictions(self._model, raw, None if exposure is None else torch.tensor(exposure))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The lower and upper end for each row, (n, 2) or (n, targets, 2), from the errors of held-out rows.

        Intervals are wider where witnesses are far or disagree. Coverage is measured, not guaranteed.
        """
        model = self._model
        x, given = model.encode(X), model.schema.exposure(X)
        exposure = torch.tensor(np.ones(len(x)) if given is None else given)[:, None]
        ends = self._run(lambda: conformal.intervals(model, x, exposure, coverage)).numpy()
        return ends[:, 0] if model.flat else ends

    def expected_error(self) -> str:
        """One plain sentence on the error to expect, from the query rows."""
        fused, loss, names = self._model.ledger[-1], self._model.loss, ", ".join(self._model.target_names)
        size = f"{fused.error:,.0f}" if fused.error >= 1000 else f"{fused.error:.3g}"
        if not isinstance(loss, SquaredError):
            gain = f"{fused.query:.1%} less than" if fused.query > 0 else "no better than"
            measure = f"{loss.measure} for {names}"
            return f"On rows it never saw, the model's {measure} is {size}: {gain} a constant's."
        earned = (
            f"explains {fused.query:.1%} of the variance"
            if fused.query > 0
            else "does no better than the mean"
        )
        miss = f"misses {names} by about {size} (root mean square)"
        return f"On rows it never saw, the model {miss}, and {earned}."
