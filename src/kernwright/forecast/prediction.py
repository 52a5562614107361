"""A forecaster's forecasts and intervals, and the held-out forecasts that score and calibrate them."""

import numpy as np
import torch
from scipy import stats
from sklearn.linear_model import GammaRegressor

from kernwright.data.series.features import FARTHEST, Baselines
from kernwright.data.series.panel import Examples, Panel, Prepared
from kernwright.model import Model
from kernwright.model.ledger import against_naive, size_of
from kernwright.runtime.cache import remembered
from kernwright.uncertainty.conformal import require_coverage, score_within, supports

_POWERS = (0.03, -0.3), (0.5, 0.3)  # Lower and upper bounds. An interval always widens with the steps ahead.
_PRIOR_ROWS = 30.0
_NEW_SPREAD = 0.5  # A new series' interval extends this fraction past the known series' quantiles.


def panel_of(model: Model) -> Panel:
    """The forecaster's `Panel`."""
    assert model.panel is not None
    return model.panel


def forecasts(model: Model, rows: Prepared, threads: int | None = None, device: str = "cpu") -> np.ndarray:
    """The forecast for each row, (n,), in the target's units."""
    raw = model.raw(model.encoder(torch.from_numpy(rows.x)), threads, device)
    return panel_of(model).restored(raw.numpy(), rows.baselines)


@remembered
def backtest(model: Model) -> tuple[Examples, np.ndarray]:
    """The examples that the ledger scored, and their held-out forecasts."""
    panel, held = panel_of(model), model.kept.held_out
    assert panel.examples
    past = panel.examples.take(held.rows.numpy())
    return past, panel.restored(held.raw.numpy(), past.baselines, past.index.origin)


def verdict(model: Model) -> str:
    """The error to expect, beside the seasonal naive forecast's."""
    panel, measure = panel_of(model), model.loss.measure
    past, predicted = backtest(model)
    steps, total = min(panel.horizon, int(past.index.ahead.max())), np.abs(past.actual).sum() or np.nan
    own, naive = (np.abs(each - past.actual).sum() / total for each in (predicted, past.baselines.naive))
    shares = f" Its misses add up to {own:.1%} of the values, and the naive's to {naive:.1%}."
    return (
        f"On {len(past.actual):,} forecasts of {panel.target} that it never saw, up to {steps:,} "
        f"{panel.history.calendar.unit}{'s' * (steps > 1)} ahead, the model has {measure} "
        f"{size_of(model.ledger[-1].error)}. {against_naive(model.ledger, measure)}"
    ) + shares * bool(own >= 0)


def intervals(model: Model, rows: Prepared, predicted: np.ndarray, coverage: float) -> np.ndarray:
    """The lower and upper ends, (n, 2), from normalized split-conformal scores |y − ŷ| / σ.

    σ is the smoothed forecast's own scale, times learned powers of the steps ahead and of the series' noise.
    """
    require_coverage(coverage)
    panel = panel_of(model)
    powers, scores = _calibration(model)
    reach = _quantile(scores, float(coverage)) * _sigma(rows.baselines, rows.index.ahead, powers)
    ends = np.c_[predicted - reach, predicted + reach]
    if rows.new.any():  # A new series could resemble any known one.
        recent = panel.latest.window(panel.history.values, panel.span)
        low, high = np.nanquantile(recent, [(1 - coverage) / 2, (1 + coverage) / 2])
        ends[rows.new, 0] = ends[rows.new, 0].clip(max=low - _NEW_SPREAD * abs(low))
        ends[rows.new, 1] = ends[rows.new, 1].clip(min=high + _NEW_SPREAD * abs(high))
    return ends.clip(panel.floor())


def _quantile(scores: np.ndarray, coverage: float) -> float:
    """The conformal quantile, or Student's t with one pseudo-score of 1 if the scores are too few."""
    if supports(len(scores), coverage):
        return float(score_within(torch.from_numpy(scores), coverage))
    spread = np.sqrt(np.mean(np.r_[scores, 1] ** 2))
    return max(scores[-1], spread * stats.t.ppf((1 + coverage) / 2, len(scores) + 1))


@remembered
def _calibration(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The powers, and the sorted scores."""
    past, predicted = backtest(model)
    errors, ahead = np.abs(past.actual - predicted), past.index.ahead
    relative = (errors / past.baselines.scale).clip(0.01, FARTHEST)
    regression = GammaRegressor(alpha=_PRIOR_ROWS / len(errors)).fit(_logs(past.baselines, ahead), relative)
    powers = regression.coef_.clip(*_POWERS)
    return powers, np.sort(errors / _sigma(past.baselines, ahead, powers))


def _logs(baselines: Baselines, ahead: np.ndarray) -> np.ndarray:
    """The log steps ahead, and the log relative noise, whose estimate regresses to the mean."""
    return np.log(np.c_[ahead, baselines.scale / (baselines.size + baselines.scale)])


def _sigma(baselines: Baselines, ahead: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return baselines.scale * np.exp(_logs(baselines, ahead) @ powers)
