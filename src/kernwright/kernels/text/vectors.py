# MOVED
from kernwright.kernels.text.joined import Vectors as Vectors
from kernwright.kernels.text.readers import SparseReader as SparseReader
