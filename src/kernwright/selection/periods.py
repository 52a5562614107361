"""Bringing in the spectral kernel when a column shows a period."""

from kernwright.kernels import Data, Kernel


def seasonal_kernel(support: Data) -> Kernel | None:
    """A kernel for the periods that the support rows show, if any."""
    return None
