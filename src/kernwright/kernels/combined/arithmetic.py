# MOVED
from kernwright.kernels.composite import Sum as Sum
