"""Kernels: which rows count as alike. A parameter given a value stays fixed; one left out is learned."""

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.kernels.composite import Columns, Mixture, Product, Sum
from kernwright.kernels.in_context import InContext
from kernwright.kernels.leaf import Leaf
from kernwright.kernels.linear import Additive, Linear, SparseLinear
from kernwright.kernels.radial.metric import Metric
from kernwright.kernels.radial.rbf import ARD, RBF, Bank, Laplace, Matern, Smooth
from kernwright.kernels.spectral.kernel import Spectral
from kernwright.kernels.text.embedding import Embedding
from kernwright.kernels.text.joined import Vectors, Words
from kernwright.kernels.yat import Yat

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
    "Product",
    "Smooth",
    "SparseLinear",
    "Spectral",
    "Sum",
    "Vectors",
    "Words",
    "Yat",
]
