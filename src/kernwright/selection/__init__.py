"""Kernel selection: learning kernels on support rows and scoring them on query rows, with `Study`."""

from kernwright.fit.risk import AlphaPath
from kernwright.selection.credit import LeakWarning
from kernwright.selection.displays import AlphaPathDisplay, CapacityDisplay, FusionDisplay, LedgerDisplay
from kernwright.selection.study import KernelFusion, Study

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
