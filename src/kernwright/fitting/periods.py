"""Bringing in the spectral kernel when a column shows a period, or the model is to run forward in time."""

from kernwright.kernels import Data, Kernel, Spectral
from kernwright.kernels.periodogram import find_periods


def seasonal_kernel(support: Data) -> Kernel | None:
    """The spectral kernel, if the support rows have a time order or show a period.

    The other default kernels go flat past the last row, so a trend needs it even without a season.
    """
    timed = support.times is not None and any(feature.role == "trend" for feature in support.features)
    return Spectral() if timed or find_periods(support) else None
