# MOVED
from kernwright.kernels.linear import Additive as Additive
