"""Regression."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from torch import Tensor

from kernwright.data.columns.frames import as_pandas
from kernwright.data.rows.table import require_rows, seed_of, weights_of
from kernwright.errors import InputError, one_warning
from kernwright.estimators.tabular import CalibratedEstimator, ObservedEstimator
from kernwright.losses.base import LossOptions
from kernwright.model.outputs import per_output, predictions
from kernwright.runtime.parameters import count_of
from kernwright.suggest.experiments import Goal, first_runs, next_runs
from kernwright.uncertainty import conformal
from kernwright.uncertainty.conformal import require_coverage


class NumberEstimator(RegressorMixin, LossOptions, ObservedEstimator):
    """What the regressor and the forecaster share, given each one's `predict` and `predict_interval`."""

    _task: ClassVar[str] = "regression"

    def _answers(self, X: Any, coverage: float | None) -> dict[Any, np.ndarray]:
        model, bounds = self._model, {}
        if coverage is not None:
            ends = self.predict_interval(X, coverage)
            bounds = per_output(model, "lower", ends[..., 0]) | per_output(model, "upper", ends[..., 1])
        names = [f"{name} (target)" if name in bounds else name for name in model.target_names]
        return dict(zip(names, self.predict(X).reshape(-1, len(names)).T, strict=True)) | bounds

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
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The prediction for each row: (n,), or (n, targets) if `y` had that shape.

        With `return_std`, a pair: the predictions, and the standard deviation of a new observation at each.
        """
        if return_std:
            both = self._ask(X, lambda found, predicted, *_: torch.stack([predicted, found.std()], 1))
            return both[..., 0], both[..., 1]
        raw, exposure = self._raw(X), self._model.schema.exposure(X)
        return predictions(self._model, raw, None if exposure is None else torch.tensor(exposure))

    @one_warning()
    def _ask(self, X: Any, question: conformal.Question) -> np.ndarray:
        x, exposure = conformal.encoded_with_exposure(self._model, X)
        return self._shaped(self._run(lambda: conformal.ask(self._model, x, exposure, question)))

    def _shaped(self, answers: Tensor) -> np.ndarray:
        return (answers[:, 0] if self._model.flat else answers).numpy()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The central interval of each row's predictive distribution: (n, 2), or (n, targets, 2).

        It is calibrated on held-out rows, so its coverage is measured and not guaranteed.
        """
        require_coverage(coverage)
        return self._ask(X, lambda found, *_: found.interval(float(coverage)))

    def predict_quantiles(self, X: Any, quantiles: Any = (0.1, 0.5, 0.9)) -> np.ndarray:
        """Each row's predictive quantiles, which never cross: (n, quantiles), or (n, targets, quantiles)."""
        levels = _numbers("quantiles", quantiles).reshape(-1)
        if not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"quantiles must be above 0 and below 1, such as [0.1, 0.9], not {quantiles!r}.")
        return self._ask(X, lambda found, *_: found.quantiles(levels))

    def predict_chance(self, X: Any, above: Any = None, below: Any = None) -> np.ndarray:
        """The chance that each row's outcome is strictly `above` one value and `below` another.

        Either may be left out. Each is a number, or an array that broadcasts to the shape of `predict`'s.
        """
        if above is None and below is None:
            raise InputError("predict_chance needs above=, below= or both.")
        shape, bounds = (np.shape(X := as_pandas(X))[0], len(self.target_names_)), []
        for name, given, default in (("above", above, -np.inf), ("below", below, np.inf)):
            values = _numbers(name, default if given is None else given)
            try:
                bounds.append((values.reshape(-1, 1) if self._model.flat else values).expand(shape))
            except RuntimeError:
                raise InputError(f"{name} must be one number, or one for each prediction.") from None
        low, high = bounds
        if (low >= high).any():
            raise InputError("above must be less than below: the chance is that of an outcome between them.")
        return self._ask(X, lambda found, _, rows, k: found.chance(low[rows, k], high[rows, k]))

    @one_warning()
    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Joint draws of new observations at the rows: (n, n_samples), or (n, targets, n_samples).

        Rows are correlated as in the kernel's posterior. Targets are drawn independently, and so are the
        rows under a model that keeps none.
        """
        count = count_of("n_samples", n_samples)
        generator = torch.Generator().manual_seed(seed_of(random_state))
        x, exposure = conformal.encoded_with_exposure(self._model, X)
        return self._shaped(self._run(lambda: conformal.draws(self._model, x, exposure, count, generator)))

    @one_warning()
    def suggest(
        self,
        candidates: Any,
        n: int = 5,
        goal: str | float = "max",
        pending: Any = None,
        *,
        target: Any = None,
        limits: Any = None,
        repeats: bool = False,
    ) -> pd.DataFrame:
        """The `n` experiments to run next, by expected improvement over the rows that were fitted.

        An estimator that is not fitted yet spreads its runs out, and predicts nothing.

        Parameters
        ----------
        candidates : a table, or a dict
            The dict has for each column a tuple (lowest, highest), a list of choices, or one value.
        goal : "max", "min", or a value to aim at
        pending : a table, optional
            Runs that are under way. The batch keeps away from them.
        target : name, optional
            Which of several targets to improve. By default, the one that has no limit.
        limits : dict, optional
            For some of the targets, (lowest, highest), with None for no end.
        repeats : bool
            Whether a finished run may be suggested again.

        Returns
        -------
        Those rows under their own index, best first, with `prediction`, `std`, `chance_to_beat` the best
        finished run, and with limits `chance_within_limits`.
        """
        n = count_of("n", n)
        aim = Goal.of(goal)
        if not hasattr(self, "model_"):
            return first_runs(candidates, n, pending, seed_of(self.random_state) % 2**32)
        return self._run(lambda: next_runs(self._model, candidates, n, aim, pending, target, limits, repeats))


def _numbers(name: str, value: Any) -> Tensor:
    """A number or an array of them, without gaps."""
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if np.isnan(numbers).any():
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r}.")
    return torch.from_numpy(numbers)
