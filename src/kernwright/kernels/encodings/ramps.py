# MOVED
from kernwright.kernels.encoding import Ramps as Ramps
