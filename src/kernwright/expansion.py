"""Another name for the forms in `kernwright.expansions`."""

from kernwright.expansions import CellExpansion, Expansion, KernelExpansion, TreeExpansion

__all__ = ["CellExpansion", "Expansion", "KernelExpansion", "TreeExpansion"]
