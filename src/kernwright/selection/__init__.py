"""Kernel selection: learning kernels on support rows and scoring them on query rows, with `Study`."""

from kernwright.fit.risk import AlphaPath
from kernwright.selection.credit import KernelFusion, LeakWarning
from kernwright.selection.displays import AlphaPathDisplay, CapacityDisplay, FusionDisplay, LedgerDisplay
from kernwright.selection.study import Study

__all__ = [
    "AlphaPath",
    "AlphaPathDisplay",
    "CapacityDisplay",
    "FusionDisplay",
    "KernelFusion",
    "LeakWarning",
    "LedgerDisplay",
    "Study",
]
