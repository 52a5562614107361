"""What the regressor does differently when it has `series` or `horizon`."""

from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.frames import as_pandas
from kernwright.data.rows.data import Data
from kernwright.data.rows.outcomes import Targets
from kernwright.data.rows.table import labelled, require_rows, weights_of
from kernwright.data.series.panel import Prepared
from kernwright.edit import adding
from kernwright.errors import InputError, one_warning, warn
from kernwright.estimators.calls import count_of
from kernwright.estimators.observed import ObservedEstimator
from kernwright.evaluation.measures import by_segment, number_measures, segments_of
from kernwright.explain.explanation import Explanation
from kernwright.fit.settings import Settings
from kernwright.forecast import evidence as forecasts
from kernwright.forecast.evidence import panel_of
from kernwright.forecast.fitting import fit_forecasts
from kernwright.model import Model
from kernwright.runtime import memory
from kernwright.runtime.threads import thread_count

_SEEN = (
    "Most of these rows are from periods that the model knows, so this score flatters it. Score later ones."
)


def _not_for_series(name: str, advice: str) -> Any:
    """The inherited method of that name, which a model of series refuses."""

    def method(self: "Forecasting", *args: Any, **options: Any) -> Any:
        if self._model.panel is not None:
            raise InputError(f"{name} cannot serve a model with series or horizon. {advice}")
        return getattr(super(Forecasting, self), name)(*args, **options)

    return wraps(getattr(ObservedEstimator, name))(method)


class Forecasting(ObservedEstimator):
    """The machines of a model of series answer relative to each series' past. These methods undo that."""

    series: Any
    horizon: int | None

    export_onnx = _not_for_series("export_onnx", "ONNX cannot hold their history; serve the saved model.")
    compress = _not_for_series("compress", "Its forecasts need the history, so it cannot drop its rows.")
    without = _not_for_series("without", "Correct a value with with_rows, or fit again without it.")
    suspect_labels = _not_for_series("suspect_labels", "Compare oof_prediction_ with the values instead.")
    recalibrate = _not_for_series("recalibrate", "Fit again with the later periods.")
    predict_dataset = _not_for_series("predict_dataset", "Use predict.")

    def _fitted(self, settings: Settings, X: Any, y: Targets, weight: Any, groups: Any, unseen: Any) -> Model:
        if self.series is None and self.horizon is None:
            return super()._fitted(settings, X, y, weight, groups, unseen)
        return fit_forecasts(X, y, weight, groups, settings)

    def _forecasts(self, X: Any) -> tuple[Prepared, np.ndarray]:
        model, panel = self._model, panel_of(self._model)
        rows = panel.prepare(X, model.schema)
        x = model.level_means(torch.from_numpy(rows.x))
        raw = model.raw(x, thread_count(self.n_jobs), self.device)
        return rows, panel.restored(raw.numpy(), rows.anchors)

    def forecast(self, coverage: float | None = 0.9) -> pd.DataFrame:
        """The next `horizon` periods of every series: its name, the time, `prediction`, `lower` and `upper`.

        With `coverage=None` there is no interval. If other columns' futures are known, use `predict`.
        """
        history, table = panel_of(self._model).history, panel_of(self._model).future()
        rows, predicted = self._forecasts(table)
        found = {"prediction": predicted}
        if coverage is not None:
            found["lower"], found["upper"] = forecasts.intervals(self._model, rows, predicted, coverage).T
        named = table[[*history.keys, history.schema.time]]
        return named.rename(columns={name: f"{name} (column)" for name in found}).assign(**found)

    def _with_rows(self, X: Any, y: Any, weight: Any) -> Model:
        if (model := self._model).panel is None:
            return super()._with_rows(X, y, weight)
        targets, X = self._targets(y), as_pandas(X)
        require_rows("y", targets.values, len(X))
        panel = model.panel.with_rows(X, np.where(targets.known, targets.values.reshape(-1), np.nan))
        with one_warning(silent=True):  # New series and corrections are what is expected.
            _, truth, own, naive = self._scored_forecasts(X, targets, weight)
        return adding.with_history(model, panel, own, naive, truth)

    def _scored_forecasts(self, X: Any, y: Targets, weight: Any) -> tuple[np.ndarray, Data, Tensor, Tensor]:
        """The positions of the labelled rows, those rows, their forecasts and the naive ones."""
        rows, predicted = self._forecasts(X)
        require_rows("y", y.values, len(predicted))
        weight = weights_of(weight, len(predicted))
        if not len(known := np.flatnonzero(y.known & (weight > 0))):
            raise InputError("No row has a target, so there is nothing to score.")
        if rows.past[known].mean() > 0.5:
            warn(_SEEN)
        own, naive = (torch.from_numpy(it[known, None]) for it in (predicted, rows.anchors.naive))
        return known, labelled(y, known, weight, None), own, naive

    @one_warning()
    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, by: Any = None, *, against: Any = None
    ) -> dict[str, Any]:
        model, other = self._model, getattr(against, "model_", None)
        if model.panel is None and getattr(other, "panel", None) is None:
            return super().evaluate(X, y, sample_weight, by, against=against)
        if against is not None:
            raise InputError("against cannot compare models with series or horizon. Evaluate each by itself.")
        X, targets, loss = as_pandas(X), self._targets(y), model.loss
        known, truth, own, naive = self._scored_forecasts(X, targets, sample_weight)
        figures: dict[str, Any] = {"rows": len(known), "skipped": len(targets.values) - len(known)}
        figures["score"], figures["score_se"] = loss.score(own, naive, truth)
        figures["error"], figures["naive_error"] = (
            loss.error(it, truth.y, truth.weights()) for it in (own, naive)
        )
        if by is not None:
            column = segments_of(by, X, len(targets.values)).iloc[known]
            figures["by"] = by_segment(column, truth, own, truth.y, self.target_names_)
        return figures | number_measures(loss, own, truth)

    def explain(self, X: Any, top: int = 10, *, target: Any = None) -> Explanation:
        if (model := self._model).panel is None:
            return super().explain(X, top, target=target)
        rows, budget = model.panel.prepare(X, model.schema), memory.budget(self.max_memory)
        options = {"top": count_of("top", top), "target": target, "budget": budget}
        return self._run(lambda: forecasts.explain(model, rows, **options))

    def reasons(self, X: Any, top: int = 4, *, target: Any = None, reference: Any = 16) -> Any:
        found = super().reasons(X := as_pandas(X), top, target=target, reference=reference)
        if (panel := self._model.panel) is not None:
            with one_warning(silent=True):  # They were given a moment ago.
                anchors = panel.prepare(X, self._model.schema).anchors
            found.values[:] *= anchors.scale[:, None]
            found.base_values[:] = anchors.guess + anchors.scale * found.base_values
            found.top["effect"] *= anchors.scale[found.top["row"]]
        return found
