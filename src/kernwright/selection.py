"""The public name of `kernwright.analysis`: `Study`, its results and its displays."""

from kernwright.analysis import (
    AlphaPath,
    AlphaPathDisplay,
    CapacityDisplay,
    FusionDisplay,
    KernelFusion,
    LeakWarning,
    LedgerDisplay,
    Study,
)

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
