# MOVED
from kernwright.solvers.primal import Readout as Readout
from kernwright.solvers.primal import readout as readout
from kernwright.solvers.primal import ridge_sums as ridge_sums
