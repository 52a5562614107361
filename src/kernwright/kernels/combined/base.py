# MOVED
from kernwright.kernels.composite import Composite as Composite
