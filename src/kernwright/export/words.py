"""The kernel on words in ONNX, for categories whose levels are words. An unseen level reads as no words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from kernwright.data.columns.payloads import NOTHING
from kernwright.export.graph import Graph
from kernwright.export.tracing import traced, value_of
from kernwright.kernels import Words


@dataclass(frozen=True)
class Levels:
    """What `Joined` asks of one column: the vector of each of its levels, and each traced row's level."""

    vectors: csr_array
    of_row: Tensor

    def norms(self) -> Tensor:
        return torch.from_numpy((self.vectors * self.vectors).sum(1))[self.of_row]

    def times(self, slopes: Tensor) -> Tensor:
        return torch.from_numpy(self.vectors @ slopes.numpy())[self.of_row]

    def against(self, other: "Levels") -> Tensor:
        if not self.vectors.nnz:
            return torch.zeros((), dtype=torch.float64)
        chosen = (self.of_row == torch.arange(self.vectors.shape[0])[:, None]).double()
        return _times(self.vectors, _times(csr_array(self.vectors.T), chosen))[other.of_row].T


def split(kernel: Words, z: Tensor) -> tuple[list[Levels], Tensor, Tensor]:
    """`Joined._split`, for traced rows."""
    columns = []
    for k, (keys, vectors) in enumerate(vocabularies(kernel, value_of(z).graph)):
        level = value_of(z[:, k]).look_up(keys, range(len(keys)), 0)
        columns.append(Levels(vectors, traced(level, rows=len(z)).long()))
    start, end = len(columns), len(columns) + len(kernel.centre_)
    return columns, z[:, start:end], z[:, end:]


def vocabularies(kernel: Words, graph: Graph) -> Iterator[tuple[np.ndarray, csr_array]]:
    """For each column: its levels' keys after `NOTHING`, and the TF-IDF vector of each."""
    for reader, column in zip(kernel.readers_, kernel.columns_, strict=True):
        keys = np.r_[NOTHING, np.unique(graph.texts[column][graph.texts[column] < NOTHING])]
        yield keys, reader(keys)


def _times(matrix: csr_array, dense: Tensor) -> Tensor:
    """A sparse matrix times a dense one, as differences of a running sum over its entries."""
    terms = dense[np.r_[0, matrix.indices]] * torch.from_numpy(np.r_[0, matrix.data])[:, None]
    sums = terms.cumsum(0)[matrix.indptr]
    return sums[1:] - sums[:-1]
