"""How many periods make a season: as the calendar says, or else as the values show."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from kernwright.data.series.calendar import Calendar

_LONGEST = 400  # Periods, of a season that is found from values.
_LEAST_CORRELATION = 0.2
_MOST_SERIES = 500


def seasons_of(calendar: Calendar, length: int) -> tuple[int, ...]:
    """The calendar's cycles that `length` periods have passed through, shortest first.

    One pass through a day of minutes shows nothing but noise, so a first cycle that long must come twice.
    """
    cycles = calendar.cycles()
    if cycles and cycles[0] > max(_LONGEST, length / 2):
        return ()
    return tuple(cycle for cycle in cycles if cycle <= length)


def season_in(values: np.ndarray) -> int:
    """The lag at which the changes in `values`, (series, periods), are most autocorrelated; 1 if at none."""
    changes = np.ma.masked_invalid(np.diff(values[:_MOST_SERIES]))
    changes = ((changes - changes.mean(1)[:, None]) / changes.std(1)[:, None]).clip(-3, 3).filled(0)
    length = changes.shape[1]
    if (longest := min(length // 2, _LONGEST)) < 2 or not changes.any():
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
