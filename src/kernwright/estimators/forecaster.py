"""Forecasting."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.frames import as_pandas
from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import require_rows
from kernwright.data.rows.targets import Targets
from kernwright.data.series.panel import Prepared
from kernwright.edit import adding
from kernwright.errors import InputError, one_warning, warn
from kernwright.estimators.regressor import NumberEstimator
from kernwright.evaluation.measures import by_segment, number_measures, segments_of
from kernwright.explain.explanation import Explanation
from kernwright.fit.settings import Settings
from kernwright.forecast.evidence import explain_forecasts, forecast_drift
from kernwright.forecast.fitting import fit_forecasts
from kernwright.forecast.prediction import backtest, forecasts, intervals, panel_of, verdict
from kernwright.model import Model
from kernwright.model.outputs import read_new_rows
from kernwright.monitor.drift import Drift
from kernwright.runtime import memory
from kernwright.runtime.parameters import count_of
from kernwright.runtime.threads import thread_count

_SEEN = (
    "Most of these rows are from periods that the model knows, so this score flatters it. Score later ones."
)


@dataclass(kw_only=True, eq=False, repr=False)
class KernelForecaster(NumberEstimator):
    """Forecasts one series, or many, from their own past. See `KernelEstimator` for the shared settings.

    Parameters
    ----------
    time : column name or position
        Evenly spaced dates, numbers, or codes such as 202001 and 2020-W05. It is required.
    series : column name or names, optional
        The columns that tell the series apart, such as the store.
    horizon : int, optional
        How many periods ahead to forecast and to score. By default, one season.
    loss, quantile
        `loss="quantile"` forecasts that quantile.

    Examples
    --------
    >>> X = pd.DataFrame({"month": [year + k for year in (202100, 202200, 202300) for k in range(1, 13)]})
    >>> model = KernelForecaster(kernel="linear", time="month", horizon=2).fit(X, np.arange(36.0))
    >>> model.forecast()["month"].tolist()
    [202401, 202402]
    """

    series: Any = None
    horizon: int | None = None
    _saved_as: ClassVar[str] = "forecaster"

    def _fitted(self, settings: Settings, X: Any, y: Targets, weight: Any, groups: Any, unseen: Any) -> Model:
        return fit_forecasts(X, y, weight, groups, settings)

    def _prepared(self, X: Any) -> Prepared:
        return panel_of(self._model).prepare(X, self._model.schema)

    def _forecasts(self, X: Any) -> tuple[Prepared, np.ndarray]:
        rows = self._prepared(X)
        return rows, forecasts(self._model, rows, thread_count(self.n_jobs), self.device)

    @one_warning()
    def predict(self, X: Any) -> np.ndarray:
        """The forecast for each row's series and time, from the last value that the series has before it."""
        return self._forecasts(X)[1].reshape((-1,) if self._model.flat else (-1, 1))

    @one_warning()
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The lower and upper end for each row, (n, 2), from the errors of held-out forecasts.

        Intervals follow each series' scale, and widen with the steps ahead.
        """
        ends = intervals(self._model, *self._forecasts(X), coverage)
        return ends if self._model.flat else ends[:, None]

    @one_warning()
    def forecast(self, coverage: float | None = 0.9) -> pd.DataFrame:
        """The next `horizon` periods of every series: its name, the time, `prediction`, `lower` and `upper`.

        With `coverage=None` there is no interval. If other columns' futures are known, use `predict`.
        """
        history, table = panel_of(self._model).history, panel_of(self._model).future()
        rows, predicted = self._forecasts(table)
        found = {"prediction": predicted}
        if coverage is not None:
            found["lower"], found["upper"] = intervals(self._model, rows, predicted, coverage).T
        named = table[[*history.keys, history.schema.time]]
        return named.rename(columns={name: f"{name} (column)" for name in found}).assign(**found)

    def expected_error(self) -> str:
        """The error to expect, beside the seasonal naive forecast's, in plain words."""
        return verdict(self._model)

    @one_warning()
    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, by: Any = None) -> dict[str, Any]:
        """Score forecasts of later rows. `score` is against the seasonal naive forecast, of `naive_error`.

        `by` is a column of `X`, or a value for each row. The result's "by" then lists the mean forecast
        against the mean outcome for each of its values.
        """
        X, targets, loss = as_pandas(X), self._targets(y), self._model.loss
        known, truth, own, naive = self._scored(X, targets, sample_weight)
        figures: dict[str, Any] = {"rows": len(known), "skipped": len(targets.values) - len(known)}
        figures["score"], figures["score_se"] = loss.score(own, naive, truth)
        figures["error"], figures["naive_error"] = (
            loss.error(it, truth.y, truth.weights()) for it in (own, naive)
        )
        if by is not None:
            column = segments_of(by, X, len(targets.values)).iloc[known]
            figures["by"] = by_segment(column, truth, own, truth.y, self.target_names_)
        return figures | number_measures(loss, own, truth)

    def _scored(self, X: Any, y: Targets, weight: Any) -> tuple[np.ndarray, Data, Tensor, Tensor]:
        """The positions of the labelled rows, those rows, their forecasts and the naive ones."""
        rows, predicted = self._forecasts(X)
        truth, known = read_new_rows(self._model, X, y, weight)
        if rows.past[known].mean() > 0.5:
            warn(_SEEN)
        own, naive = (torch.from_numpy(it[known, None]) for it in (predicted, rows.baselines.naive))
        return known, truth, own, naive

    def _with_rows(self, X: Any, y: Any, weight: Any) -> Model:
        X, targets = as_pandas(X), self._targets(y)
        panel = panel_of(self._model)
        require_rows("y", targets.values, len(X))
        if not targets.known.any():
            raise InputError(f"No row has a value of {quote(panel.target)}, so there is nothing to add.")
        panel = replace(panel, history=panel.history.with_rows(X, targets.values[:, 0]))
        with one_warning(silent=True):  # New series and corrections are what is expected.
            _, truth, own, naive = self._scored(X, targets, weight)
        return adding.with_history(self._model, panel, own, naive, truth)

    def explain(self, X: Any, top: int = 10, *, target: Any = None) -> Explanation:
        """Each forecast as a sum over past ones. Its `top` witnesses name a series, period and origin."""
        rows, budget = self._prepared(X), memory.budget(self.max_memory)
        return self._run(lambda: explain_forecasts(self._model, rows, count_of("top", top), target, budget))

    def reasons(self, X: Any, top: int = 4, *, target: Any = None, reference: Any = 16) -> Any:
        """As `KernelEstimator.reasons`, in the target's units. The lag features count among the columns."""
        found = super().reasons(X := as_pandas(X), top, target=target, reference=reference)
        with one_warning(silent=True):  # They were given a moment ago.
            baselines = self._prepared(X).baselines
        found.values[:] *= baselines.scale[:, None]
        found.base_values[:] = baselines.smoothed + baselines.scale * found.base_values
        found.top["effect"] *= baselines.scale[found.top["row"]]
        return found

    def drift(self, X: Any, level: float = 0.05) -> Drift:
        """As `KernelEstimator.drift`, in the columns that `X` gives. The time and the lags are not tested."""
        return self._run(lambda: forecast_drift(self._model, *self._forecasts(as_pandas(X)), level))

    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        past, predicted = backtest(self._model)
        return predicted, past.actual

    def _held_out_scores(self) -> dict[str, Any]:
        predicted, actual = (torch.from_numpy(it)[:, None] for it in self._held_out())
        return number_measures(self._model.loss, predicted, replace(self._model.kept.query, y=actual))

    def report(self, path: str | os.PathLike[str], rows: bool = False) -> Path:
        """As `KernelEstimator.report`, with the next forecasts. `rows=True` draws and names some series."""
        from kernwright.report.forecasts import write_forecast_report  # Matplotlib is slow to import.

        return self._run(lambda: write_forecast_report(self._model, path, rows=bool(rows)))
