"""What was known of a series at an origin, about a later period. Only `Moments.read` gives a value."""

from dataclasses import dataclass

import numpy as np

from kernwright.data.series.smoothing import SLOW, STEADY, TURNING, Smoothed, mean, profile_of
from kernwright.runtime.records import record

FARTHEST = 8.0  # In scales. A value further from the guess teaches no more than one this far.
NAIVE_COLUMN = "a season ago"

_WINDOW, _FEWEST_CYCLES = 84, 6
_USUAL_SPREAD = 0.2  # Of its size: what is assumed of a series that has yet to show its own.
_CELLS_AT_ONCE = 1 << 19


@record("forecast_moments")
@dataclass(frozen=True, eq=False)
class Moments:
    """Forecasts to make, (n,) each: of a series, for a period, from an origin at which it has a value."""

    series: np.ndarray
    origin: np.ndarray
    period: np.ndarray

    def __len__(self) -> int:
        return len(self.series)

    @property
    def ahead(self) -> np.ndarray:
        """The periods from the origin to the one that is forecast."""
        return self.period - self.origin

    def take(self, rows: np.ndarray | slice) -> "Moments":
        """The chosen ones."""
        return Moments(self.series[rows], self.origin[rows], self.period[rows])

    def read(self, values: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """Each series' `values` (series, periods) in some `periods` (n, k): NaN for any after its origin."""
        known = (periods >= 0) & (periods <= self.origin[:, None])
        return np.where(known, values[self.series[:, None], np.where(known, periods, 0)], np.nan)

    def window(self, values: np.ndarray, length: int) -> np.ndarray:
        """Each series' latest `length` values at its origin, (n, length), oldest first."""
        return self.read(values, self.origin[:, None] + np.arange(1 - length, 1))


@record("anchors")
@dataclass(frozen=True, eq=False)
class Anchors:
    """What a machine's output is relative to, (n,) each. A forecast is `guess` + `scale` × that output."""

    guess: np.ndarray
    scale: np.ndarray  # About the size of the guess's miss.
    naive: np.ndarray  # The seasonal naive forecast.
    size: np.ndarray  # Of the series' recent values.

    def take(self, rows: np.ndarray | slice) -> "Anchors":
        """The chosen rows'."""
        return Anchors(*(values[rows] for values in vars(self).values()))

    def relative(self, values: np.ndarray) -> np.ndarray:
        """Values as the machines take them."""
        return ((values - self.guess) / self.scale).clip(-FARTHEST, FARTHEST)


def describe(
    values: np.ndarray, moments: Moments, seasons: tuple[int, ...]
) -> tuple[Anchors, dict[str, np.ndarray]]:
    """Each moment's anchors and its columns, from the `values` (series, periods) up to its origin.

    The first of the `seasons` is smoothed over. Of a second, longer one, only the last is looked at.
    """
    cycles = max(_FEWEST_CYCLES, -(-_WINDOW // seasons[0]))
    step = max(16, _CELLS_AT_ONCE // (cycles * seasons[0]))
    starts = range(0, max(1, len(moments)), step)
    parts = [_describe(values, moments.take(slice(at, at + step)), seasons, cycles) for at in starts]
    anchors = Anchors(*map(np.concatenate, zip(*(vars(own).values() for own, _ in parts), strict=True)))
    return anchors, {name: np.concatenate([own[name] for _, own in parts]) for name in parts[0][1]}


def _describe(
    values: np.ndarray, moments: Moments, seasons: tuple[int, ...], cycles: int
) -> tuple[Anchors, dict[str, np.ndarray]]:
    season, ahead = seasons[0], moments.ahead
    # Forecasts from one origin of one series share the smoothing.
    pairs = moments.series * values.shape[1] + moments.origin
    _, first, own = np.unique(pairs, return_index=True, return_inverse=True)
    recent = moments.take(first).window(values, cycles * season)
    logged = (recent <= 0).sum(1) == 0  # A series that stays above 0 moves by shares of its level.
    profile = profile_of(bent := _bent(recent, logged), season)
    plain = bent - np.tile(profile, cycles)
    rules = Smoothed.of(plain[:, -max(_WINDOW, 2 * season) :]).take(own)
    recent, logged, plain, phase = recent[own], logged[own], plain[own], (ahead - 1) % season

    size, level = mean(np.abs(recent[:, -max(season, 12) :])), rules.guess(ahead)
    usual, doubt = _USUAL_SPREAD * np.where(logged | (size == 0), 1, size), 1 / (1 + rules.misses**2 / 4)
    spread = np.maximum(rules.spread(ahead), usual * np.where(size > 0, 1e-6, 0.1))
    spread = spread ** (1 - doubt) * usual**doubt
    level = np.where(logged, level.clip(plain[:, -1] - 10, plain[:, -1] + 10), level)
    smooth = level + profile[own, phase]
    guess = np.where(logged, np.exp(smooth * logged), smooth)

    same = phase[:, None] + season * np.arange(cycles)[::-1]  # This place in each season, latest first.
    earlier = np.c_[np.take_along_axis(recent, same, 1), recent[:, -1]]
    naive = np.take_along_axis(earlier, np.isnan(earlier).argmin(1)[:, None], 1)[:, 0]
    anchors = Anchors(guess, spread * np.where(logged, guess, 1), naive, size)

    span, rises, adjusted = max(season, 4), rules.rises(ahead), np.take_along_axis(plain, same[:, :2], 1)
    gaps = {
        "last value": plain[:, -1] - level,
        "last three": mean(plain[:, -3:]) - level,
        "last season": mean(plain[:, -span:]) - level,
        "slow level": rules.level[SLOW] - level,
        "long run": mean(plain) - level,
        "steady trend": rises[STEADY],
        "recent trend": rises[TURNING],
        "growth": (mean(plain[:, -3:]) - mean(plain[:, -3 - span : -span])) * ahead / span,
        "seasonal move": profile[own, phase] - profile[own, -1],
        "move a season ago": adjusted[:, 0] - plain[:, -season - 1],
        "two seasons ago": adjusted[:, 1] - level,
    }
    for long in seasons[1:2]:
        gaps |= _long_ago(values, moments, logged, smooth, season, long)
    columns = {name: np.nan_to_num(gap / spread).clip(-FARTHEST, FARTHEST) for name, gap in gaps.items()}
    return anchors, columns | {
        NAIVE_COLUMN: anchors.relative(naive),
        "steps ahead": ahead * 1.0,
        "persistence": rules.gain(),
        "size": np.log(size + anchors.scale),
        "noise": np.log(anchors.scale / (size + anchors.scale)),
    }


def _long_ago(
    values: np.ndarray, moments: Moments, logged: np.ndarray, smooth: np.ndarray, season: int, long: int
) -> dict[str, np.ndarray]:
    """What happened at this point of the last long season: a year ago for days, and a week ago for hours."""
    then = moments.period - long * -(-moments.ahead // long)

    def around(periods: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return mean(_bent(moments.read(values, periods[:, None] + offsets), logged))

    here, beside, whole = np.array([0]), season * np.array([-2, -1, 1, 2]), np.arange(season)
    return {
        "a long season ago": around(then, here) - smooth,
        "oddity a long season ago": around(then, here) - around(then, beside),
        # A year is a day longer than 52 weeks, and some holidays keep their date.
        "oddity just before that": around(then - 1, here) - around(then - 1, beside),
        "move a long season ago": around(then, whole - season // 2)
        - around(then - moments.ahead, -np.arange(2 * season)),
    }


def _bent(values: np.ndarray, logged: np.ndarray) -> np.ndarray:
    return np.where(logged[:, None], np.log(np.where(values > 0, values, np.nan)), values)
