"""Regression."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import Tensor

from kernwright.errors import InputError
from kernwright.estimators.base import KernelEstimator
from kernwright.estimators.evidence import IntervalMixin
from kernwright.estimators.inputs import Targets, target_frame
from kernwright.kernels.data import Data
from kernwright.model import Model


class KernelRegressor(RegressorMixin, IntervalMixin, KernelEstimator):
    """Predicts one number, or several, with learned kernels. See `KernelEstimator` for the settings.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = KernelRegressor(kernel="rbf").fit(X, y)
    >>> bool(model.ledger_.loc["fused", "query"] > 0.4)
    True
    """

    _saved_as = "regressor"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, fitted: Model | None = None) -> Targets:
        frame, flat = target_frame(y)
        if fitted is not None and set(map(str, frame.columns)) == set(fitted.target_names):
            frame = frame.rename(columns=str)[list(fitted.target_names)]
        if fitted is not None and frame.shape[1] != len(fitted.target_names):
            raise InputError(
                f"The model predicts {len(fitted.target_names)} target(s), but y has {frame.shape[1]}."
            )
        values = np.column_stack([_numbers(column) for _, column in frame.items()])
        return Targets(values, tuple(map(str, frame.columns)), flat)

    def _measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        weight = rows.weights()
        mae = float(weight @ (raw - rows.y).abs().mean(1) / weight.sum())
        return {"rmse": self._model.loss.error(raw, rows.y, weight), "mae": mae}

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row: (n,), or (n, targets) if `y` had that shape."""
        predicted = self._model.loss.link(self._raw(X)).numpy()
        return predicted[:, 0] if self._model.flat else predicted

    def expected_error(self) -> str:
        """One plain sentence on the error to expect, from the query rows."""
        fused = self._model.ledger[-1]
        size = f"{fused.error:,.0f}" if fused.error >= 1000 else f"{fused.error:.3g}"
        earned = (
            f"explains {fused.query:.1%} of the variance"
            if fused.query > 0
            else "does no better than the mean"
        )
        return (
            f"On rows it never saw, the model misses {', '.join(self._model.target_names)} by about {size} "
            f"(root mean square), and {earned}."
        )


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "cmM":
        what = (
            "Complex data not supported"
            if column.dtype.kind == "c"
            else "Dates and durations are not supported"
        )
        raise InputError(f"{what} in the target {column.name!r}. Convert it to plain numbers.")
    plain = column if column.dtype.kind in "biuf" else pd.to_numeric(column.astype(object), errors="coerce")
    values = plain.to_numpy(np.float64, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(values) & column.notna().to_numpy())):
        cell = column.iloc[bad[0]]
        found = "infinity" if np.isinf(values[bad[0]]) else f"{cell!r} (to predict labels, use a classifier)"
        raise InputError(
            f"The target {column.name!r} must hold finite numbers, but row {bad[0] + 1:,} has {found}."
        )
    return values
