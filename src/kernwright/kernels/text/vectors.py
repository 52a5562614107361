"""The kernel on a column of vectors, and on the rows of a sparse matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.payloads import ENTRY, NUMBER, Payload, joined
from kernwright.kernels.base import Tags
from kernwright.kernels.text.joined import Joined
from kernwright.kernels.text.readers import Matrix, Reader
from kernwright.runtime.parameters import require_count
from kernwright.runtime.records import record

_SAMPLE = 5_000
_MOST_RELATIVE_RMS = 4.0  # Times the median sparse column's RMS. A larger column is scaled down to it.


@record("dense_reader")
@dataclass(frozen=True, eq=False)
class DenseReader(Reader):
    """Centres vectors and divides them by one common scale. A missing vector is imputed by the mean."""

    centre: np.ndarray
    unit: float

    @classmethod
    def fit(cls, readings: list[bytes]) -> "DenseReader":
        some = [each for each in readings if each][:_SAMPLE]
        if not some:
            return cls(np.zeros(0), 1.0)
        vectors = joined(some, NUMBER)[0].reshape(len(some), -1)
        return cls(vectors.mean(0), float(np.sqrt(vectors.var(0).sum())) or 1.0)

    def stack(self, readings: list[bytes]) -> Matrix:
        if not len(self.centre):
            return np.zeros((len(readings), 0))
        gap = self.centre.astype(NUMBER).tobytes()
        numbers, _ = joined([each or gap for each in readings], NUMBER)
        return (numbers.reshape(-1, len(self.centre)) - self.centre) / self.unit


@record("sparse_reader")
@dataclass(frozen=True, eq=False)
class SparseReader(Reader):
    """The columns of sparse rows that are in use, scaled so that a row's mean squared length is 1."""

    columns: np.ndarray  # (m,) ascending
    scales: np.ndarray  # (m,)

    @classmethod
    def fit(cls, readings: list[bytes], min_rows: int) -> "SparseReader":
        entries, _ = joined(readings, ENTRY)
        columns, slots, counts = np.unique(entries["column"], return_inverse=True, return_counts=True)
        if not (kept := counts >= min_rows).any():
            return cls(columns[kept], np.zeros(0))
        sizes, counts = np.sqrt(np.bincount(slots, entries["value"] ** 2) / counts)[kept], counts[kept]
        scales = np.minimum(1, _MOST_RELATIVE_RMS * np.median(sizes) / sizes)
        return cls(columns[kept], scales / np.sqrt(counts @ (sizes * scales) ** 2 / len(readings)))

    def stack(self, readings: list[bytes]) -> Matrix:
        entries, bounds = joined(readings, ENTRY)
        slots = np.searchsorted(self.columns, entries["column"])
        used = np.append(self.columns, -1)[slots] == entries["column"]
        values, starts = entries["value"][used] * self.scales[slots[used]], np.r_[0, used.cumsum()][bounds]
        return csr_array((values, slots[used], starts), shape=(len(readings), len(self.columns)))


class Vectors(Joined, name="vectors"):
    """Compares vectors, or the rows of a sparse matrix, each as one thing, together with the other columns.

    `Joined` has the formula. A sparse matrix is never made dense.

    Parameters
    ----------
    products : bool, optional
        False leaves only the sum, whose cost is linear in the rows. Left out, it is true up to 12,000 rows.
    min_rows : int
        A column of a sparse matrix is used if so many rows have a value in it.
    """

    tags = Tags(reads=("vector", "sparse"))

    def __init__(self, *, products: bool | None = None, min_rows: int = 1) -> None:
        super().__init__()
        self.products = products
        self.min_rows = min_rows

    def reader(self, feature: Feature, payloads: list[Payload]) -> Reader:
        require_count(self, "min_rows")
        readings = [each.content for each in payloads]
        if feature.role == "sparse":
            return SparseReader.fit(readings, self.min_rows)
        return DenseReader.fit(readings)
