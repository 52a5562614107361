"""The evenly spaced periods that some times fall on, and how many of them make a season.

A time is a float: for dates, days since 1970 in UTC.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset
from scipy.fft import irfft, next_fast_len, rfft

from kernwright.data.parsing.dates import days_since_1970, from_local, stamps_of, to_local
from kernwright.runtime.records import record

_MONTH = 365.2425 / 12  # In days.
_DAY = 86_400_000  # In milliseconds.
_TOLERANCE = 0.2  # Of a step: how far a time may lie from its period's.
_DAYS_OF_MONTH = ("MS", "ME", "BMS", "BME")  # The first and the last day, or business day.
_UNITS = {1 / 1440: "minute", 1 / 24: "hour", 1: "day", 7: "week"}
_UNITS |= {_MONTH: "month", 3 * _MONTH: "quarter", 12 * _MONTH: "year"}
_LONGEST_SEASON = 400  # Periods, of a season that is found from values.
_LEAST_CORRELATION = 0.2
_MOST_SERIES = 500


@record("calendar")
@dataclass(frozen=True)
class Calendar:
    """Numbers the periods, from 0 at `start`.

    Periods follow the clock of the `zone`, so that 8:00 keeps its place in the day across a clock change. The
    hour that a change skips is a period without a value, and the hour that it repeats is one period.
    """

    start: float  # On that clock.
    step: float
    dates: bool
    months: int = 0  # In a step, if steps are whole months.
    week: int = 1  # Steps in a week, if some of them never occur, as weekends may not.
    open: tuple[int, ...] = (0,)  # Those that do.
    zone: str = ""  # Empty for UTC.
    day_of_month: str = ""  # A pandas offset such as "ME", the month's end. Empty for the day of `start`.

    @classmethod
    def of(cls, times: np.ndarray, *, dates: bool, zone: str = "") -> "Calendar":
        """The calendar of the commonest gap between neighbouring times, or else of the shortest."""
        times = np.unique(times)
        here, utc = (np.unique((it % 1).round(6)) for it in (_local(times, zone), times))  # Times of day.
        if len(here) > len(utc) or (here.any() and not utc.any()):
            zone = ""  # Displayed in a zone, but sampled on UTC's clock.
        known = np.unique(_local(times, zone))
        gaps = np.diff(known) if len(known) > 1 else np.ones(1)
        sizes, counts = np.unique(np.round(np.log(gaps) * 4), return_counts=True)
        usual = np.median(gaps[np.round(np.log(gaps) * 4) == sizes[counts.argmax()]])
        found = [replace(cls._with_step(known, gaps, step, dates), zone=zone) for step in (usual, gaps.min())]
        return next((each for each in found if not each.between_periods(times).any()), found[0])

    @classmethod
    def _with_step(cls, known: np.ndarray, gaps: np.ndarray, step: float, dates: bool) -> "Calendar":
        start, months = float(known[0]), round(step / _MONTH)
        if not dates:
            return cls(start, float(gaps[np.abs(gaps / step - 1) < _TOLERANCE].mean()), False)
        # Periods of four weeks are not months, though a February is as long.
        four_weeks = not (gaps.round() % 7).any() and (months % 12 or (gaps.round() == 364).all())
        if months and abs(step - months * _MONTH) < 3.5 and not four_weeks:
            stamps = stamps_of(known)
            fitting = (day for day in _DAYS_OF_MONTH if all(map(to_offset(day).is_on_offset, stamps)))
            return cls(start, months * _MONTH, True, months, day_of_month=next(fitting, ""))
        step = float(round(step) if step > 0.9 else max(1, round(step * _DAY)) / _DAY)
        week = round(7 / step)
        if step <= 1 and abs(week * step - 7) < 1e-6 and known[-1] - start >= 20:
            used = np.unique(np.round((known - start) / step).astype(np.int64) % week)
            if len(used) < week and len(known) > len(used) * (known[-1] - start) / 7 / 2:
                return cls(start, step, True, 0, week, tuple(used.tolist()))
        return cls(start, step, True)

    def local(self, times: np.ndarray) -> np.ndarray:
        """The times on the calendar's clock."""
        return _local(times, self.zone)

    def _steps(self, times: np.ndarray) -> np.ndarray:
        if not self.months:
            return (self.local(times) - self.start) / self.step
        months = stamps_of(np.r_[self.start, self.local(times)]).to_period("M").asi8
        return (months[1:] - months[0]) / self.months

    def between_periods(self, times: np.ndarray) -> np.ndarray:
        """Marks the times that fall on no period."""
        steps = self._steps(times)
        between = np.abs(steps - steps.round()) > (0 if self.months else _TOLERANCE)
        return between | ~np.isin(steps.round() % self.week, self.open)

    def periods(self, times: np.ndarray) -> np.ndarray:
        """Each time's period."""
        weeks, within = np.divmod(self._steps(times).round().astype(np.int64), self.week)
        return weeks * len(self.open) + np.searchsorted(self.open, within)

    def times(self, periods: np.ndarray) -> np.ndarray:
        """Each period's time."""
        weeks, within = np.divmod(periods, len(self.open))
        steps = weeks * self.week + np.array(self.open)[within]
        times = self._months_later(steps * self.months) if self.months else self.start + steps * self.step
        return days_since_1970(from_local(stamps_of(times).to_numpy(), self.zone)) if self.zone else times

    def _months_later(self, months: np.ndarray) -> np.ndarray:
        [first] = stamps_of(np.array([self.start]))
        distinct, at = np.unique(months, return_inverse=True)
        later = [first + pd.DateOffset(months=int(count)) for count in distinct]
        if self.day_of_month:
            later = [to_offset(self.day_of_month).rollforward(it.replace(day=1)) for it in later]
        return days_since_1970(pd.DatetimeIndex(later).to_numpy("M8[us]"))[at]

    def after(self, time: float, count: int) -> np.ndarray:
        """The next `count` times. Hourly and shorter steps follow elapsed time across clock changes."""
        ahead = np.arange(1, count + 1)
        if self.zone and self.step <= 1 / 24 and self.week == 1:
            return time + ahead * self.step
        return self.times(self.periods(np.array([time])) + ahead)

    def cycles(self) -> tuple[int, ...]:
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
        return _UNITS.get(self.step, "period") if self.dates else "period"


def seasons_of(calendar: Calendar, length: int) -> tuple[int, ...]:
    """The calendar's cycles that `length` periods have passed through, shortest first.

    One pass through a day of minutes shows nothing but noise, so a first cycle that long must come twice.
    """
    cycles = calendar.cycles()
    if cycles and cycles[0] > max(_LONGEST_SEASON, length / 2):
        return ()
    return tuple(cycle for cycle in cycles if cycle <= length)


def season_in(values: np.ndarray) -> int:
    """The lag at which the changes in `values`, (series, periods), are most autocorrelated; 1 if at none."""
    changes = np.ma.masked_invalid(np.diff(values[:_MOST_SERIES]))
    changes = ((changes - changes.mean(1)[:, None]) / changes.std(1)[:, None]).clip(-3, 3).filled(0)
    length = changes.shape[1]
    if (longest := min(length // 2, _LONGEST_SEASON)) < 2 or not changes.any():
        return 1
    size = next_fast_len(2 * length)
    covariance = irfft((np.abs(rfft(changes, size)) ** 2).sum(0), size)
    correlation = covariance[: longest + 1] / covariance[0]
    # Noise hides a smooth season in first differences, but it still shows as a dip in the variogram.
    variogram = np.r_[0, np.cumsum(2 * np.cumsum(correlation[:-1]) - 1)]
    dips = 1 - variogram[2:] / np.maximum.accumulate(variogram)[2:]
    clear = max(_LEAST_CORRELATION, 4 / np.count_nonzero(changes) ** 0.5)
    strength = correlation[2:] if correlation[2:].max() > clear else dips / 2
    if strength.max() <= clear:
        return 1
    peaks = strength >= np.r_[strength[1:], -1]
    return 2 + int(np.argmax(peaks & (strength >= 0.8 * strength.max())))  # Not a multiple of the season.


def _local(days: np.ndarray, zone: str) -> np.ndarray:
    return days_since_1970(to_local(stamps_of(days).to_numpy(), zone)) if zone else days
