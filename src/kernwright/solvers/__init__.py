"""Solvers: how a kernel is fitted. Each returns an expansion, with its status, residual and iterations."""

from kernwright.solvers.base import Solution, Solver
from kernwright.solvers.boosting import Boosting
from kernwright.solvers.cells import Cells
from kernwright.solvers.cholesky import Cholesky
from kernwright.solvers.conjugate_gradient import ConjugateGradient

__all__ = [
    "Boosting",
    "Cells",
    "Cholesky",
    "ConjugateGradient",
    "Solution",
    "Solver",
]
