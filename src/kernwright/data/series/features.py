"""Lag features: what was known of a series at a forecast's origin, measured against exponential smoothing.

A window is (n, periods), oldest first, with NaN if missing. Its last value is known.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from kernwright.runtime.records import record

FARTHEST = 8.0  # Targets and features are clipped at this many scales from the smoothed forecast.
NAIVE_COLUMN, MEDIAN_COLUMN = "a season ago", "median of five seasons"

_WINDOW, _CYCLES = 84, 6  # How far back features look: so many periods, or so many seasons if that is more.
_SMOOTHED = 1_000  # Periods. Earlier ones have negligible weight in exponential smoothing.
_USUAL_SPREAD = 0.2  # The prior error scale for a short series, as a fraction of its size.
_CELLS_AT_ONCE = 1 << 20

# A grid of "rules" for Holt's method with a damped trend (Gardner and McKenzie, 1985). Each is (α, β, φ) in
# error-correction form: the level's gain, the slope's gain, and the damping.
_FLAT_RULES = [(gain, 0.0, 0.0) for gain in (0.02, 0.07, 0.15, 0.3, 0.5, 0.75, 1.0)]
_STEADY_RULES = [(0.15, 0.004, 0.99), (0.3, 0.01, 0.99), (0.6, 0.02, 0.99), (1.0, 0.03, 0.99)]
_TURNING_RULES = [(0.75, 0.1, 0.98), (1.0, 0.15, 0.98), (0.5, 0.1, 0.85), (1.0, 0.4, 0.85)]
_GAIN, _SLOPE_GAIN, _DAMPING = np.array([*_FLAT_RULES, *_STEADY_RULES, *_TURNING_RULES]).T[:, :, None]
_SLOW, _STEADY, _TURNING = 1, 9, 12  # The position of one rule of each kind, which gives a feature.

_MEMORY = 0.985  # The discount on an error for each period that it ages.
_TEMPERING = 0.6  # Tempers the likelihood, so that rules nearly as good as the best keep some weight.
# The discount per cycle for a season of 12 or more. Shorter seasons are discounted less.
_SEASON_MEMORY = 0.7
_OUTLIER = 2.5  # Times the usual error. Larger errors are clipped to this.


class PerRow:
    """A record whose arrays each have an entry per row."""

    def take(self, rows: np.ndarray) -> Self:
        """The rows at these positions."""
        return type(self)(*(field.take(rows) for field in vars(self).values()))


@record("forecast_moments")
@dataclass(frozen=True, eq=False)
class ForecastIndex(PerRow):
    """Which forecasts to make, (n,) each: of a series, for a period, from an origin at which it has a value.

    Features get their values through `read` alone, so none can see past its origin.
    """

    series: np.ndarray
    origin: np.ndarray
    period: np.ndarray

    @property
    def ahead(self) -> np.ndarray:
        """The periods from the origin to the one that is forecast."""
        return self.period - self.origin

    def origins(self) -> tuple["ForecastIndex", np.ndarray]:
        """One forecast for each distinct (series, origin), and each forecast's index among them."""
        pairs = self.series * (self.origin.max(initial=0) + 2) + self.origin
        _, first, places = np.unique(pairs, return_index=True, return_inverse=True)
        return self.take(first), places

    def read(self, values: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """Each series' `values` (series, periods) in some `periods` (n, k): NaN for any after its origin."""
        known = (periods >= 0) & (periods <= self.origin[:, None])
        return np.where(known, values[self.series[:, None], np.where(known, periods, 0)], np.nan)

    def window(self, values: np.ndarray, length: int) -> np.ndarray:
        """Each series' latest `length` values at its origin, (n, length), oldest first."""
        return self.read(values, self.origin[:, None] + np.arange(1 - length, 1))


@record("anchors")
@dataclass(frozen=True, eq=False)
class Baselines(PerRow):
    """What a machine's output is relative to, (n,) each. A forecast is `smoothed` + `scale` × that output."""

    smoothed: np.ndarray  # The forecast by exponential smoothing.
    scale: np.ndarray  # About the standard deviation of its error.
    naive: np.ndarray  # The seasonal naive forecast.
    size: np.ndarray  # The recent mean absolute value.

    def relative(self, values: np.ndarray) -> np.ndarray:
        """Values relative to the smoothed forecast, scaled and clipped: the machines' targets."""
        return ((values - self.smoothed) / self.scale).clip(-FARTHEST, FARTHEST)


def lag_features(
    values: np.ndarray, index: ForecastIndex, seasons: tuple[int, ...]
) -> tuple[Baselines, dict[str, np.ndarray]]:
    """Each forecast's baselines and features, from the `values` (series, periods) up to its origin.

    The first of the `seasons` gets a seasonal profile. A second, longer one only gives lags from its last
    cycle. The cost is that of one window for each origin, however many forecasts are made from it.
    """
    cycles = max(-(-_WINDOW // seasons[0]), min(_CYCLES, values.shape[1] // seasons[0] + 2))
    block = index.origins()[1] // max(64, _CELLS_AT_ONCE // (cycles * seasons[0]))
    order = block.argsort(kind="stable")
    blocks, back = np.split(order, np.flatnonzero(np.diff(block[order])) + 1), order.argsort()
    parts = [_features(values, index.take(rows), seasons, cycles) for rows in blocks]
    baselines = Baselines(*map(np.concatenate, zip(*(vars(own).values() for own, _ in parts), strict=True)))
    features = {name: np.concatenate([own[name] for _, own in parts])[back] for name in parts[0][1]}
    return baselines.take(back), features


def _features(
    values: np.ndarray, index: ForecastIndex, seasons: tuple[int, ...], cycles: int
) -> tuple[Baselines, dict[str, np.ndarray]]:
    origins, own = index.origins()
    season, ahead = seasons[0], index.ahead
    recent = origins.window(values, cycles * season)
    logged = (recent <= 0).sum(1) == 0  # A positive series is modelled on a log scale.
    profile = seasonal_profile(transformed := _logs(recent, logged), season)
    adjusted = transformed - np.tile(profile, cycles)
    holt = _Holt(adjusted[:, -min(max(_WINDOW, 2 * season), _SMOOTHED) :], own, ahead)
    logged, last = logged[own], adjusted[own, -1]
    phase, span = (ahead - 1) % season, max(season, 4)

    def average(start: int, stop: int | None = None) -> np.ndarray:
        return mean(adjusted[:, start:stop])[own]

    size, level = mean(np.abs(recent[:, -max(season, 12) :]))[own], holt.forecast
    prior = _USUAL_SPREAD * np.where(logged | (size == 0), 1, size)
    prior_weight = 1 / (1 + holt.count**2 / 4)
    spread = np.maximum(holt.spread, prior * np.where(size > 0, 1e-6, 0.1))
    spread = spread ** (1 - prior_weight) * prior**prior_weight
    level = np.where(logged, level.clip(last - 10, last + 10), level)
    seasonal = level + profile[own, phase]
    smoothed = np.where(logged, np.exp(seasonal * logged), seasonal)

    same = phase[:, None] + season * np.arange(cycles)[::-1]  # The same phase of each season, latest first.
    earlier = np.c_[recent[own[:, None], same], recent[own, -1]]
    naive = earlier[np.arange(len(own)), np.isnan(earlier).argmin(1)]
    median = np.nanmedian(np.c_[naive, earlier[:, 1 : min(5, cycles)]], 1)
    baselines = Baselines(smoothed, spread * np.where(logged, smoothed, 1), naive, size)

    gaps = {
        "last value": last - level,
        "last three": average(-3) - level,
        "last season": average(-span) - level,
        "slow level": holt.level[_SLOW] - level,
        "long run": average(0) - level,
        "steady trend": holt.rise[_STEADY],
        "recent trend": holt.rise[_TURNING],
        "growth": (average(-3) - average(-3 - span, -span)) * ahead / span,
        "seasonal move": profile[own, phase] - profile[own, -1],
        "move a season ago": adjusted[own, same[:, 0]] - adjusted[own, -season - 1],
        "two seasons ago": adjusted[own, same[:, 1]] - level,
    }
    for long in seasons[1:2]:
        gaps |= _long_ago(values, index, logged, seasonal, season, long)
    features = {name: np.nan_to_num(gap / spread).clip(-FARTHEST, FARTHEST) for name, gap in gaps.items()}
    return baselines, features | {
        NAIVE_COLUMN: baselines.relative(naive),
        MEDIAN_COLUMN: baselines.relative(median),
        "steps ahead": ahead * 1.0,
        "persistence": holt.gain,
        "size": np.log(size + baselines.scale),
        "noise": np.log(baselines.scale / (size + baselines.scale)),
    }


def _long_ago(
    values: np.ndarray, index: ForecastIndex, logged: np.ndarray, smoothed: np.ndarray, season: int, long: int
) -> dict[str, np.ndarray]:
    """What happened at this point of the last long season: a year ago for days, and a week ago for hours."""
    then = index.period - long * -(-index.ahead // long)

    def around(periods: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return mean(_logs(index.read(values, periods[:, None] + offsets), logged))

    here, beside = np.array([0]), season * np.array([-2, -1, 1, 2])
    return {
        "a long season ago": around(then, here) - smoothed,
        "oddity a long season ago": around(then, here) - around(then, beside),
        # A year is a day longer than 52 weeks, and some holidays keep their date.
        "oddity just before that": around(then - 1, here) - around(then - 1, beside),
        "move a long season ago": around(then, np.arange(season) - season // 2)
        - around(then - index.ahead, -np.arange(2 * season)),
    }


def _logs(values: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """The logarithms of the rows that are marked as `logged`, and the other rows as they are."""
    return np.where(logged[:, None], np.log(np.where(values > 0, values, np.nan)), values)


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


class _Holt:
    """Holt's method by every rule, with the rules weighed by their tempered Laplace likelihood.

    Each of n forecasts continues the window that `own` gives it, for `ahead` periods.
    """

    def __init__(self, window: np.ndarray, own: np.ndarray, ahead: np.ndarray) -> None:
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
        weight = (weight / weight.sum(0))[:, own]
        variance = (square / count.clip(1e-9))[:, own]  # Of the errors one period ahead.
        steps = (1 - _DAMPING**ahead) / (1 - _DAMPING)
        growth = 1 + (ahead - 1) * (_GAIN + _SLOPE_GAIN * steps / 2) ** 2

        self.level = level[:, own]  # (rules, n)
        self.rise = slope[:, own] * steps  # (rules, n) the damped trend
        self.forecast = (weight * (self.level + self.rise)).sum(0)
        self.spread = np.sqrt((weight * variance * growth).sum(0))  # About the deviation of its error.
        self.gain = (weight * _GAIN).sum(0)  # The mean of α.
        self.count = count[own]  # The discounted number of errors that all this rests on.
