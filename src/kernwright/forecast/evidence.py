"""Evidence for a model of series, in the target's units: held-out forecasts, intervals and witnesses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.linear_model import GammaRegressor

from kernwright.data.series.panel import Panel, Prepared
from kernwright.data.series.past import FARTHEST, Anchors, Moments
from kernwright.errors import InputError
from kernwright.explain import explanation
from kernwright.model import Model
from kernwright.model.ledger import against_naive, size_of
from kernwright.runtime.cache import remembered
from kernwright.uncertainty.rulers import score_within

# The power of the steps ahead that an interval widens by, beyond its series' own growth.
_LEAST_GROWTH = 0.03
_PRIOR_ROWS = 30.0
_NEW_SPREAD = 0.5  # Of its size: how far a new series may lie outside those that are known.


@dataclass(frozen=True)
class Backtest:
    """The held-out forecasts, (q,) each."""

    moments: Moments
    anchors: Anchors
    predicted: np.ndarray
    actual: np.ndarray

    def share_missed(self, predicted: np.ndarray) -> float:
        """The sum of the misses over the sum of the values, both without their signs."""
        return float(np.abs(predicted - self.actual).sum() / (np.abs(self.actual).sum() or np.nan))


def panel_of(model: Model) -> Panel:
    """The model's series."""
    if model.panel is None:
        raise InputError("This model has no series to forecast. Fit it with time= and series= or horizon=.")
    return model.panel


@remembered
def backtest(model: Model) -> Backtest:
    """What the ledger scored."""
    panel = panel_of(model)
    assert panel.lessons
    held, lessons = model.kept.held_out, panel.lessons
    anchors = lessons.anchors.take(rows := held.rows.numpy())
    return Backtest(
        lessons.moments.take(rows), anchors, panel.restored(held.raw.numpy(), anchors), lessons.actual[rows]
    )


def verdict(model: Model) -> str:
    """The error to expect, beside the seasonal naive forecast's."""
    panel, held, measure = panel_of(model), backtest(model), model.loss.measure
    steps, own = min(panel.horizon, int(held.moments.ahead.max())), held.share_missed(held.predicted)
    naive = held.share_missed(held.anchors.naive)
    shares = f" Its misses add up to {own:.1%} of the values, and the naive's to {naive:.1%}." * (own >= 0)
    return (
        f"On {len(held.actual):,} forecasts of {panel.target} that it never saw, up to {steps:,} "
        f"{panel.history.calendar.unit}{'s' * (steps > 1)} ahead, the model has {measure} "
        f"{size_of(model.ledger[-1].error)}. {against_naive(model.ledger, measure)}{shares}"
    )


def intervals(model: Model, rows: Prepared, predicted: np.ndarray, coverage: Any) -> np.ndarray:
    """The lower and upper ends, (n, 2): each row's width times a quantile of the held-out scores."""
    panel, (powers, scores) = panel_of(model), _ruler(model)
    widths = _widths(rows.anchors, rows.ahead, powers)
    reach = float(score_within(torch.from_numpy(scores), coverage)) * widths
    ends = np.c_[predicted - reach, predicted + reach]
    if rows.new.any():  # It could be like any of the others.
        recent = panel.latest.window(panel.history.values, panel.span)
        low, high = np.nanquantile(recent, [(1 - coverage) / 2, (1 + coverage) / 2])
        ends[rows.new, 0] = ends[rows.new, 0].clip(max=low - _NEW_SPREAD * abs(low))
        ends[rows.new, 1] = ends[rows.new, 1].clip(min=high + _NEW_SPREAD * abs(high))
    return ends.clip(panel.floor)


@remembered
def _ruler(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The powers of `_signs` that best correct the series' scales, and the misses over the widths, sorted."""
    held = backtest(model)
    misses, signs = np.abs(held.actual - held.predicted), _signs(held.anchors, held.moments.ahead)
    relative = (misses / held.anchors.scale).clip(0.01, FARTHEST)
    powers = GammaRegressor(alpha=_PRIOR_ROWS / len(misses)).fit(signs, relative).coef_
    powers = powers.clip([_LEAST_GROWTH, -0.3], [0.5, 0.3])
    return powers, np.sort(misses / _widths(held.anchors, held.moments.ahead, powers))


def _signs(anchors: Anchors, ahead: np.ndarray) -> np.ndarray:
    """The steps ahead; and the noise, since a series that seems very calm or wild tends to be less so."""
    return np.log(np.c_[ahead, anchors.scale / (anchors.size + anchors.scale)])


def _widths(anchors: Anchors, ahead: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return anchors.scale * np.exp(_signs(anchors, ahead) @ powers)


def explain(model: Model, rows: Prepared, **options: Any) -> explanation.Explanation:
    """The explanation in the target's units, with each witness named as a series and a moment."""
    panel, scale = panel_of(model), rows.anchors.scale
    assert panel.lessons
    found = explanation.explain(_numbered(model), model.level_means(torch.from_numpy(rows.x)), **options)
    history, lessons, seen = panel.history, panel.lessons, found.witnesses
    if found.centers.dtype.kind != "i" or len(found.centers) != len(lessons.actual):
        raise InputError("This model's solver keeps centers, which are no moments of a series. Use reasons.")
    moments = lessons.moments.take(own := seen["witness"].to_numpy())
    lead = seen.loc[:, :"target"].assign(
        witness=model.kept.labels[own],
        contribution=seen["contribution"] * scale[seen["row"]],
        target=lessons.actual[own],
    )
    when = pd.DataFrame({"origin": history.when(moments.origin), "guess": lessons.anchors.guess[own]})
    named = history.named(moments.series).assign(**{str(history.schema.time): history.when(moments.period)})
    rest = seen.iloc[:, lead.shape[1] :].drop(columns=list(history.keys), errors="ignore")
    named = named.rename(columns={name: f"{name} (column)" for name in (*lead, *when)})
    return replace(
        found,
        base=rows.anchors.guess + scale * found.base,
        contributions=sparse.csr_array(found.contributions * scale[:, None]),
        centers=pd.Index(model.kept.labels[found.centers], tupleize_cols=False),
        witnesses=pd.concat([lead, named, when, rest], axis=1),
        by_kernel=found.by_kernel.mul(scale, axis=0),
        disagreement=found.disagreement * scale,
    )


@remembered
def _numbered(model: Model) -> Model:
    """The model with its training rows labelled by position: a user's row may stand behind several."""
    return replace(model, training=replace(model.kept, labels=np.arange(len(model.kept.labels))))
