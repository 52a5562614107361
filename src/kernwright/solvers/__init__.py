"""Solvers: how a kernel is fitted. Each returns an expansion, with its status, residual and iterations."""

from kernwright.expansions.base import Solution
from kernwright.solvers.base import Solver
from kernwright.solvers.boosting import Boosting
from kernwright.solvers.cells import Cells
from kernwright.solvers.centers import Centers
from kernwright.solvers.cholesky import Cholesky
from kernwright.solvers.conjugate_gradient import ConjugateGradient
from kernwright.solvers.newton import Newton
from kernwright.solvers.nystrom import Nystrom
from kernwright.solvers.primal import Primal, RandomFeatures

__all__ = [
    "Boosting",
    "Cells",
    "Centers",
    "Cholesky",
    "ConjugateGradient",
    "Newton",
    "Nystrom",
    "Primal",
    "RandomFeatures",
    "Solution",
    "Solver",
]
