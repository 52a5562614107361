"""The fitted function f(x) = c + Σ_j a_j k(x, z_j), in the forms that solvers return."""

from kernwright.expansions.base import (
    CellExpansion,
    Expansion,
    KernelExpansion,
    TreeExpansion,
    evaluate_cell,
    route,
    runs_of,
)

__all__ = [
    "CellExpansion",
    "Expansion",
    "KernelExpansion",
    "TreeExpansion",
    "evaluate_cell",
    "route",
    "runs_of",
]
