"""Kernels: which rows count as alike. A parameter given a value stays fixed; one left out is learned."""

from kernwright.kernels.additive import Additive
from kernwright.kernels.ard import ARD
from kernwright.kernels.bank import Bank
from kernwright.kernels.base import Kernel
from kernwright.kernels.columns import Columns
from kernwright.kernels.embedding import Embedding
from kernwright.kernels.in_context import InContext, Polished
from kernwright.kernels.laplace import Laplace
from kernwright.kernels.leaf import Leaf
from kernwright.kernels.linear import Linear
from kernwright.kernels.matern import Matern
from kernwright.kernels.metric import Metric
from kernwright.kernels.product import Product
from kernwright.kernels.rbf import RBF
from kernwright.kernels.smooth import Smooth
from kernwright.kernels.spectral import Spectral
from kernwright.kernels.split import Split
from kernwright.kernels.sums import Mixture, Sum
from kernwright.kernels.vectors import Vectors
from kernwright.kernels.words import Words
from kernwright.kernels.yat import Yat
from kernwright.tables.data import Data

__all__ = [
    "ARD",
    "RBF",
    "Additive",
    "Bank",
    "Columns",
    "Data",
    "Embedding",
    "InContext",
    "Kernel",
    "Laplace",
    "Leaf",
    "Linear",
    "Matern",
    "Metric",
    "Mixture",
    "Polished",
    "Product",
    "Smooth",
    "Spectral",
    "Split",
    "Sum",
    "Vectors",
    "Words",
    "Yat",
]
