"""Drift for a forecaster: in the columns that users give, since the time and the lag features must move."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kernwright.data.series.panel import Prepared
from kernwright.forecast.backtest import panel_of
from kernwright.model import Model
from kernwright.monitor.drift import Drift, drift
from kernwright.monitor.reference import DriftReference, cluster_size
from kernwright.runtime.cache import remembered


def forecast_drift(model: Model, rows: Prepared, predicted: np.ndarray, level: float) -> Drift:
    """Test some rows, and their forecasts, against the training examples.

    Rows of one period are correlated (a holiday, the weather), so sample sizes take Kish's design effect.
    """
    reference, correlations, crowd = _reference(model)
    effects = 1 + np.outer(correlations, [crowd - 1, cluster_size(torch.from_numpy(rows.period)) - 1])
    x = _known_or_new(model, torch.from_numpy(rows.x))
    return drift(model, reference, x, torch.from_numpy(predicted)[:, None], level, effects)


@remembered
def _reference(model: Model) -> tuple[DriftReference, np.ndarray, float]:
    """The reference, each column's intraclass correlation within periods, and the mean rows per period."""
    panel = panel_of(model)
    assert panel.examples
    index = panel.examples.index
    once = np.unique(np.c_[index.series, index.period], axis=0, return_index=True)[1]
    data, periods = model.kept.data.take(once), torch.from_numpy(index.period[once])
    predicted = panel.restored(model.raw(data.x).numpy(), panel.examples.baselines.take(once))
    data = replace(data, x=_known_or_new(model, data.x))
    derived = [column.name for column in model.schema.fitted if column.kind == "derived"]
    reference = DriftReference.fit(model, data, torch.from_numpy(predicted)[:, None], derived)
    scores = (reference.scores(model, features[0], data.x) for features in reference.features(model))
    return reference, np.array([_intraclass(it, periods) for it in scores]), cluster_size(periods)


def _known_or_new(model: Model, x: Tensor) -> Tensor:
    """The rows with one code for all known series, since which of them are forecast is not drift."""
    features, keys = model.schema.features, panel_of(model).history.keys
    x, naming = x[:, : len(features)], torch.tensor([it.column in keys for it in features])
    return model.encoder(torch.where(naming, x.clamp(max=0), x))


def _intraclass(scores: Tensor, groups: Tensor) -> float:
    """The intraclass correlation of the scores (n, k) within groups."""
    centred = scores - scores.mean(0)
    sums = centred.new_zeros(int(groups.max()) + 1, scores.shape[1]).index_add_(0, groups, centred)
    found = (sums.square().sum() / centred.square().sum() - 1) / (cluster_size(groups) - 1)
    return float(found.nan_to_num().clamp(0, 1))
