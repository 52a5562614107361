"""Forecast intervals: normalized split-conformal scores |y − ŷ| / σ, from the held-out forecasts.

σ is the smoothed forecast's own scale, times learned powers of the steps ahead and of the series' noise.
"""

from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import stats
from sklearn.linear_model import GammaRegressor

from kernwright.data.series.features import FARTHEST, Baselines
from kernwright.data.series.panel import Prepared
from kernwright.forecast.backtest import backtest, panel_of
from kernwright.model import Model
from kernwright.runtime.cache import remembered
from kernwright.uncertainty.sets import score_within, supports

_POWERS = (0.03, -0.3), (0.5, 0.3)  # Lower and upper bounds. An interval always widens with the steps ahead.
_PRIOR_ROWS = 30.0
_NEW_SPREAD = 0.5  # A new series' interval extends this fraction past the known series' quantiles.


def intervals(model: Model, rows: Prepared, predicted: np.ndarray, coverage: Any) -> np.ndarray:
    """The lower and upper ends, (n, 2), about the `predicted` values."""
    panel = panel_of(model)
    powers, scores = _calibration(model)
    reach = _quantile(scores, coverage) * _sigma(rows.baselines, rows.ahead, powers)
    ends = np.c_[predicted - reach, predicted + reach]
    if rows.new.any():  # A new series could resemble any known one.
        recent = panel.latest.window(panel.history.values, panel.span)
        low, high = np.nanquantile(recent, [(1 - coverage) / 2, (1 + coverage) / 2])
        ends[rows.new, 0] = ends[rows.new, 0].clip(max=low - _NEW_SPREAD * abs(low))
        ends[rows.new, 1] = ends[rows.new, 1].clip(min=high + _NEW_SPREAD * abs(high))
    return ends.clip(panel.floor())


def _quantile(scores: np.ndarray, coverage: Any) -> float:
    """The conformal quantile, or Student's t with one pseudo-score of 1 if the scores are too few."""
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1) or supports(len(scores), float(coverage)):
        return float(score_within(torch.from_numpy(scores), coverage))
    spread = np.sqrt(np.mean(np.r_[scores, 1] ** 2))
    return max(scores[-1], spread * stats.t.ppf((1 + float(coverage)) / 2, len(scores) + 1))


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
