"""Learning kernels on support rows, and crediting them on query rows. `Study` does so for any kernel."""

from kernwright.analysis.credit import LeakWarning
from kernwright.analysis.displays import AlphaPathDisplay, CapacityDisplay, FusionDisplay, LedgerDisplay
from kernwright.analysis.study import KernelFusion, Study
from kernwright.fitting.risk import AlphaPath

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
