"""Exponential smoothing: a seasonal profile, and a weighted mix of Holt's damped trends for the rest.

A window is (n, periods), oldest first, with NaN if missing. Its last value is known.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

# A grid of "rules" for Holt's method with a damped trend (Gardner and McKenzie, 1985). Each is (α, β, φ) in
# error-correction form: the level's gain, the slope's gain, and the damping.
_FLAT = [(gain, 0.0, 0.0) for gain in (0.02, 0.07, 0.15, 0.3, 0.5, 0.75, 1.0)]
_STEADY = [(0.15, 0.004, 0.99), (0.3, 0.01, 0.99), (0.6, 0.02, 0.99), (1.0, 0.03, 0.99)]
_TURNING = [(0.75, 0.1, 0.98), (1.0, 0.15, 0.98), (0.5, 0.1, 0.85), (1.0, 0.4, 0.85)]
_GAIN, _SLOPE_GAIN, _DAMPING = np.array([*_FLAT, *_STEADY, *_TURNING]).T[:, :, None]
SLOW, STEADY, TURNING = 1, len(_FLAT) + 2, len(_FLAT) + len(_STEADY) + 1  # Indices of one rule of each kind.

_MEMORY = 0.985  # The discount on an error for each period that it ages.
_TEMPERING = 0.6  # Tempers the likelihood, so that rules nearly as good as the best keep some weight.
# The discount per cycle for a season of 12 or more. Shorter seasons are discounted less.
_SEASON_MEMORY = 0.7
_OUTLIER = 2.5  # Times the usual error. Larger errors are clipped to this.


def mean(values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The mean of the known values along the second axis, and NaN if there are none."""
    known = ~np.isnan(values)
    total = (known * weights).sum(1)
    return (np.where(known, values, 0) * weights).sum(1) / np.where(total > 0, total, np.nan)


def seasonal_profile(window: np.ndarray, season: int) -> np.ndarray:
    """Seasonal indices by classical decomposition, (n, season), shrunk toward 0 by their share of noise."""
    profile, cycles = np.zeros((len(window), season)), window.shape[1] // season
    if season == 1:
        return profile
    known, shape = ~np.isnan(window), (len(window), cycles, season)
    cover = _moving_average(known * 1.0, season)
    recency = _SEASON_MEMORY ** (np.arange(cycles)[::-1, None] * min(1, season / 12) ** 0.5)
    weight = recency * (known * cover**2).reshape(shape)  # The trend is less certain near missing values.
    for robust in (False, True):
        adjusted = window - np.tile(profile, cycles)
        trend = _moving_average(np.nan_to_num(adjusted), season) / cover.clip(1e-9)
        rest = (adjusted - trend).reshape(shape)
        if robust:
            limit = _OUTLIER * mean(np.abs(adjusted - trend))[:, None, None]
            rest = rest.clip(-limit, limit)
        profile += (step := np.nan_to_num(mean(rest, weight)))
    share = ((weight**2).sum(1) / (weight.sum(1) ** 2).clip(1e-12)).mean(1)
    scatter = mean(((rest - step[:, None]) ** 2).reshape(window.shape), weight.reshape(window.shape))
    noise = scatter * share / (1 - share).clip(0.1)
    signal = (1 - noise / (profile.var(1) + noise * 1e-9 + 1e-300)).clip(0)
    return profile * (signal * (known.sum(1) > season))[:, None]


def _moving_average(values: np.ndarray, length: int) -> np.ndarray:
    """Centred, with zeros past the ends. Its cost does not grow with the `length`."""
    early, late = (uniform_filter1d(values, length, mode="constant", origin=at) for at in (0, length % 2 - 1))
    return (early + late) / 2


class PerRow:
    """A record whose arrays each have an entry per row, along their last axis."""

    def take(self, rows: np.ndarray) -> Self:
        """The chosen rows alone."""
        fields = vars(self).values()
        return type(self)(*(it.take(rows) if isinstance(it, PerRow) else it[..., rows] for it in fields))


@dataclass(frozen=True)
class Smoothed(PerRow):
    """Each rule's final state on each window, (rules, n), and its weight by tempered Laplace likelihood."""

    level: np.ndarray
    slope: np.ndarray
    variance: np.ndarray  # Of its errors one period ahead.
    weight: np.ndarray
    count: np.ndarray  # (n,) the discounted number of those errors

    @classmethod
    def of(cls, window: np.ndarray) -> "Smoothed":
        """Run every rule along each window."""
        level, slope, loss, square = np.zeros((4, len(_GAIN), len(window)))
        seen, count = np.zeros((2, len(window)))
        for values in np.ascontiguousarray(window.T):
            known = ~np.isnan(values)
            counted, seen = known & (seen > 0), seen + known
            level += slope
            error = np.where(known, values - level, 0)
            limit = np.where(seen > 6, _OUTLIER * np.sqrt(square / count.clip(1e-9)), np.inf)
            loss = _MEMORY * loss + counted * np.abs(error)
            square = _MEMORY * square + counted * error**2
            count = _MEMORY * count + counted
            error = error.clip(-limit, limit)
            # At first the level and the slope are plain means, so that their start does not linger.
            level += np.maximum(_GAIN, 1 / seen.clip(1)) * error
            slope = _DAMPING * (slope + np.maximum(_SLOPE_GAIN, _GAIN / (seen + 3)) * counted * error)
        weight = ((loss.min(0) + 1e-300) / (loss + 1e-300)) ** (_TEMPERING * count)
        return cls(level, slope, square / count.clip(1e-9), weight / weight.sum(0), count)

    def rises(self, ahead: np.ndarray) -> np.ndarray:
        """Each rule's damped trend over `ahead` periods, (rules, n)."""
        return self.slope * _damped_steps(ahead)

    def forecast(self, ahead: np.ndarray) -> np.ndarray:
        """The weighted forecast, (n,)."""
        return (self.weight * (self.level + self.rises(ahead))).sum(0)

    def spread(self, ahead: np.ndarray) -> np.ndarray:
        """About the standard deviation of its error, (n,), which grows with `ahead`."""
        growth = 1 + (ahead - 1) * (_GAIN + _SLOPE_GAIN * _damped_steps(ahead) / 2) ** 2
        return np.sqrt((self.weight * self.variance * growth).sum(0))

    def gain(self) -> np.ndarray:
        """The weighted mean of the level's smoothing parameter α, (n,)."""
        return (self.weight * _GAIN).sum(0)


def _damped_steps(ahead: np.ndarray) -> np.ndarray:
    return (1 - _DAMPING**ahead) / (1 - _DAMPING)
