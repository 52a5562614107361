"""Learning kernels on support rows, and crediting them on query rows. `Study` does so for any kernel."""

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
