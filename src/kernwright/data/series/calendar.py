"""The regular periods that some times fall on, and how many of them make a season."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.fft import irfft, next_fast_len, rfft

from kernwright.runtime.records import record

_MONTH = 365.2425 / 12  # In days.
_DAY = 86_400_000  # In milliseconds.
_ZONES = 14 / 24  # Midnight in any time zone is at most this long before midnight in UTC.
_ASTRAY = 0.2  # Of a step. Summer time moves a date by less.
_LONGEST_SEASON = 400
_ECHO = 0.2  # The least autocorrelation that counts as a season.


@record("calendar")
@dataclass(frozen=True)
class Calendar:
    """Numbers the periods, from 0 at `start`. Times are floats: days since 1970, for dates."""

    start: float
    step: float
    dates: bool
    months: int = 0  # In a step, if steps are whole months.
    week: int = 1  # Steps in a week, if some of them never occur, as weekends may not.
    open: tuple[int, ...] = (0,)  # Those that do.

    @classmethod
    def of(cls, times: np.ndarray, *, dates: bool) -> "Calendar":
        """The calendar of the commonest distance between neighbouring times, or else of the shortest."""
        known = np.unique(times)
        gaps = np.diff(known) if len(known) > 1 else np.ones(1)
        sizes, counts = np.unique(np.round(np.log(gaps) * 4), return_counts=True)
        usual = np.median(gaps[np.round(np.log(gaps) * 4) == sizes[counts.argmax()]])
        found = [cls._stepping(known, gaps, step, dates) for step in (usual, gaps.min())]
        return next((each for each in found if not each.astray(known).any()), found[0])

    @classmethod
    def _stepping(cls, known: np.ndarray, gaps: np.ndarray, step: float, dates: bool) -> "Calendar":
        start, months = float(known[0]), round(step / _MONTH)
        if not dates:
            return cls(start, float(gaps[np.abs(gaps / step - 1) < _ASTRAY].mean()), False)
        # Periods of four weeks are not months, though a February is as long.
        if months and abs(step - months * _MONTH) < 3.5 and (months % 12 == 0 or (gaps.round() % 7).any()):
            return cls(start, months * _MONTH, True, months)
        step = float(round(step) if step > 0.9 else max(1, round(step * _DAY)) / _DAY)
        week = round(7 / step)
        if step <= 1 and abs(week * step - 7) < 1e-6 and known[-1] - start >= 20:
            used = np.unique(np.round((known - start) / step).astype(np.int64) % week)
            if len(used) < week and len(known) > len(used) * (known[-1] - start) / 7 / 2:
                return cls(start, step, True, 0, week, tuple(used.tolist()))
        return cls(start, step, True)

    def _steps(self, times: np.ndarray) -> np.ndarray:
        if self.months:
            return (_month(times) - _month(np.array(self.start))) / self.months
        return (times - self.start) / self.step

    def astray(self, times: np.ndarray) -> np.ndarray:
        """Marks the times that fall between periods."""
        steps = self._steps(times)
        between = np.abs(steps - steps.round()) > (0 if self.months else _ASTRAY)
        return between | ~np.isin(steps.round() % self.week, self.open)

    def periods(self, times: np.ndarray) -> np.ndarray:
        """Each time's period."""
        weeks, within = np.divmod(self._steps(times).round().astype(np.int64), self.week)
        return weeks * len(self.open) + np.searchsorted(self.open, within)

    def times(self, periods: np.ndarray) -> np.ndarray:
        """Each period's time."""
        weeks, within = np.divmod(periods, len(self.open))
        steps = weeks * self.week + np.array(self.open)[within]
        if not self.months:
            return self.start + steps * self.step
        first = _month(np.array(self.start))
        at_end = int(_month(np.array(self.start + 1)) > first)
        months = first + steps * self.months
        times = _first_day(months + at_end) + (self.start - _first_day(first + at_end))
        return np.where(_month(times) > months, _first_day(months + 1) - 1, times)  # There is no 30 February.

    def shown(self, periods: np.ndarray) -> pd.Index:
        """Each period's time as a user writes it: a date, or a number."""
        times = self.times(periods)
        if self.dates:
            return pd.DatetimeIndex(np.round(times * _DAY).astype("M8[ms]").astype("M8[us]"))
        return pd.Index(times.astype(np.int64) if self.start % 1 == self.step % 1 == 0 else times.round(9))

    def seasons(self) -> tuple[int, ...]:
        """The periods in each cycle that dates go through, shortest first: of a day, a week and a year."""
        if self.months or not self.dates:
            return (12 // self.months,) if self.months in (1, 2, 3, 4, 6) else ()
        week = 7 / self.step * len(self.open) / self.week
        days = len(np.unique(np.floor(np.array(self.open) * self.step + self.start % 1 + 1e-6)))
        cycles = (week / (days if self.week > 1 else 7), week) if self.step < 1 else (week, 52 * week)
        whole = (round(cycle) for cycle in cycles if abs(cycle - round(cycle)) < 1e-6)
        return tuple(cycle for cycle in whole if cycle > 1)

    @property
    def unit(self) -> str:
        """What one period is called."""
        named = {
            1 / 24: "hour",
            1: "day",
            7: "week",
            _MONTH: "month",
            3 * _MONTH: "quarter",
            12 * _MONTH: "year",
        }
        return named.get(self.step, "period") if self.dates else "period"


def season_in(values: np.ndarray) -> int:
    """The lag at which the changes of some series, (series, periods), repeat most clearly; 1 if at none."""
    changes = np.ma.masked_invalid(np.diff(values))
    changes = ((changes - changes.mean(1)[:, None]) / changes.std(1)[:, None]).clip(-3, 3).filled(0)
    length = changes.shape[1]
    if (longest := min(length // 2, _LONGEST_SEASON)) < 2 or not changes.any():
        return 1
    size = next_fast_len(2 * length)
    echo = irfft((np.abs(rfft(changes, size)) ** 2).sum(0), size)
    echo = echo[: longest + 1] / echo[0]
    # Noise hides a smooth season in single changes. Summed twice, the echoes give the variogram.
    apart = np.r_[0, np.cumsum(2 * np.cumsum(echo[:-1]) - 1)]
    dips = 1 - apart[2:] / np.maximum.accumulate(apart)[2:]
    clear = max(_ECHO, 4 / np.count_nonzero(changes) ** 0.5)
    strength = echo[2:] if echo[2:].max() > clear else dips / 2
    if strength.max() <= clear:
        return 1
    peaks = strength >= np.r_[strength[1:], -1]
    return 2 + int(np.argmax(peaks & (strength >= 0.8 * strength.max())))  # Not a multiple of the season.


def _month(times: np.ndarray) -> np.ndarray:
    return np.floor(times + _ZONES).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)


def _first_day(months: np.ndarray) -> np.ndarray:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)
