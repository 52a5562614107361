"""Questioning a forecaster in its user's terms: witnesses as past periods, and drift in the given columns."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from kernwright.data.series.panel import Prepared
from kernwright.errors import InputError
from kernwright.explain.explanation import Explanation, explain
from kernwright.forecast.prediction import panel_of
from kernwright.model import Model
from kernwright.monitor.drift import Drift, compare
from kernwright.monitor.reference import DriftReference, cluster_size
from kernwright.runtime.cache import remembered


def explain_forecasts(model: Model, rows: Prepared, top: int, target: Any, budget: int) -> Explanation:
    """The explanation in the target's units, with each witness named as a series, a period and an origin."""
    panel, scale = panel_of(model), rows.baselines.scale
    assert panel.examples
    x = model.encoder(torch.from_numpy(rows.x))
    found = explain(_numbered(model), x, top=top, target=target, budget=budget)
    history, examples, seen = panel.history, panel.examples, found.witnesses
    if found.centers.dtype.kind != "i" or len(found.centers) != len(examples.actual):
        raise InputError("This model's solver keeps centers, which are no periods of a series. Use reasons.")
    index = examples.index.take(own := seen["witness"].to_numpy())
    lead = seen.loc[:, :"target"].assign(
        witness=model.kept.labels[own],
        contribution=seen["contribution"] * scale[seen["row"]],
        target=examples.actual[own],
    )
    when = pd.DataFrame({"origin": history.when(index.origin), "guess": examples.baselines.smoothed[own]})
    named = history.named(index.series).assign(**{str(history.schema.time): history.when(index.period)})
    rest = seen.iloc[:, lead.shape[1] :].drop(columns=list(history.keys), errors="ignore")
    named = named.rename(columns={name: f"{name} (column)" for name in (*lead, *when)})
    return replace(
        found,
        base=rows.baselines.smoothed + scale * found.base,
        contributions=sparse.csr_array(found.contributions * scale[:, None]),
        centers=pd.Index(model.kept.labels[found.centers], tupleize_cols=False),
        witnesses=pd.concat([lead, named, when, rest], axis=1),
        by_kernel=found.by_kernel.mul(scale, axis=0),
        disagreement=found.disagreement * scale,
    )


def forecast_drift(model: Model, rows: Prepared, predicted: np.ndarray, level: float) -> Drift:
    """Test some rows, and their forecasts, against the training examples, except in time and lag features.

    Rows of one period are correlated (a holiday, the weather), so sample sizes take Kish's design effect.
    """
    reference, correlations, crowd = _reference(model)
    effects = 1 + np.outer(correlations, [crowd - 1, cluster_size(torch.from_numpy(rows.index.period)) - 1])
    x = _known_or_new(model, torch.from_numpy(rows.x))
    return compare(model, reference, x, torch.from_numpy(predicted)[:, None], level, effects)


@remembered
def _numbered(model: Model) -> Model:
    """The model with its training rows labelled by position, since one user's row can give several."""
    return replace(model, training=replace(model.kept, labels=np.arange(len(model.kept.labels))))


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
    reference = DriftReference.fit(model, data, torch.from_numpy(predicted)[:, None])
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
