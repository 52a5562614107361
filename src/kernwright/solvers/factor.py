# MOVED
from kernwright.solvers.cholesky import Exact as Exact
