"""Regression."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import PredictionErrorDisplay, r2_score
from sklearn.utils import Tags

from kernwright.data.rows.table import require_rows, weights_of
from kernwright.errors import one_warning
from kernwright.estimators.observed import CalibratedEstimator, ObservedEstimator
from kernwright.evaluation import headline
from kernwright.losses.base import LossOptions
from kernwright.model.outputs import per_output, predictions
from kernwright.model.variants import by_kind, kinds_sentence
from kernwright.uncertainty import conformal


class NumberEstimator(RegressorMixin, LossOptions, ObservedEstimator):
    """What the regressor and the forecaster share, given each one's `predict` and `predict_interval`."""

    _task: ClassVar[str] = "regression"

    def _answers(self, X: Any, coverage: float | None) -> dict[Any, np.ndarray]:
        found = dict(
            zip(self.target_names_, self.predict(X).reshape(-1, len(self.target_names_)).T, strict=True)
        )
        if coverage is not None:
            ends = self.predict_interval(X, coverage)
            bounds = per_output(self._model, "lower", ends[..., 0]) | per_output(
                self._model, "upper", ends[..., 1]
            )
            found = {
                f"{name} (target)" if name in bounds else name: it for name, it in found.items()
            } | bounds
        return found

    def _plot(self, predicted: np.ndarray, actual: np.ndarray, ax: Any) -> None:
        actual, predicted = (values.reshape(len(values), -1)[:, 0] for values in (actual, predicted))
        PredictionErrorDisplay.from_predictions(
            actual, predicted, kind="actual_vs_predicted", random_state=0, scatter_kwargs={"s": 12}, ax=ax
        )
        ax.set(xlabel=f"predicted {self.target_names_[0]}", ylabel=f"actual {self.target_names_[0]}")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """scikit-learn's R² on the rows that have a target."""
        targets, given = self._targets(y), self.predict(X)
        require_rows("y", targets.values, len(given))
        weight, known = weights_of(sample_weight, len(given)), targets.known
        return float(r2_score(targets.values[known], given[known], sample_weight=weight[known]))


@dataclass(kw_only=True, eq=False, repr=False)
class KernelRegressor(NumberEstimator, CalibratedEstimator):
    """Predicts one number, or several, with learned kernels. See `KernelEstimator` for the shared settings.

    Parameters
    ----------
    loss : "squared_error", "poisson", "gamma", "tweedie", "quantile" or "huber"
        Poisson, gamma and Tweedie work through the log link, and so never predict below 0.
        Huber's loss lets no wild target pull the fit far.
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

    _saved_as: ClassVar[str] = "regressor"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @one_warning()
    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row: (n,), or (n, targets) if `y` had that shape."""
        raw, exposure = self._raw(X), self._model.schema.exposure(X)
        return predictions(self._model, raw, None if exposure is None else torch.tensor(exposure))

    @one_warning()
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The lower and upper end for each row, (n, 2) or (n, targets, 2), from the errors of held-out rows.

        Intervals are wider where witnesses are far or disagree. Coverage is measured, not guaranteed.
        """
        model = self._model
        x, given = model.encode(X), model.schema.exposure(X)
        exposure = torch.tensor(np.ones(len(x)) if given is None else given)[:, None]
        ends = self._run(
            lambda: by_kind(
                model, x, lambda it, own, rows: conformal.intervals(it, own, exposure[rows], coverage)
            )
        ).numpy()
        return ends[:, 0] if model.flat else ends

    def expected_error(self) -> str:
        """The error to expect, from the query rows, in plain words. With `time`, the naive's follows."""
        return f"{headline.of_numbers(self._model)} {kinds_sentence(self._model)}".strip()
