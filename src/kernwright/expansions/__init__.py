"""The fitted function f(x) = c + Σ_j a_j k(x, z_j), in the forms that solvers return."""

from kernwright.expansions.base import Expansion, Solution
from kernwright.expansions.cells import CellExpansion
from kernwright.expansions.centers import KernelExpansion, LearnedCenters
from kernwright.expansions.terms import FeatureExpansion, TermExpansion
from kernwright.expansions.trees import TreeExpansion

__all__ = [
    "CellExpansion",
    "Expansion",
    "FeatureExpansion",
    "KernelExpansion",
    "LearnedCenters",
    "Solution",
    "TermExpansion",
    "TreeExpansion",
]
