"""Kernels: which rows count as alike. A parameter given a value stays fixed; one left out is learned."""

from kernwright.kernels.ard import ARD
from kernwright.kernels.base import Kernel
from kernwright.kernels.data import Data
from kernwright.kernels.laplace import Laplace
from kernwright.kernels.leaf import Leaf
from kernwright.kernels.metric import Metric
from kernwright.kernels.rbf import RBF
from kernwright.kernels.split import Split
from kernwright.kernels.yat import Yat

__all__ = [
    "ARD",
    "RBF",
    "Data",
    "Kernel",
    "Laplace",
    "Leaf",
    "Metric",
    "Split",
    "Yat",
]
