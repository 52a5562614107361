"""Columns that hold many numbers in each cell: vectors of one length, and the rows of a sparse matrix."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from kernwright.data.columns.frames import CellTypeError, Frame, Values, as_frame
from kernwright.data.columns.kinds import Column, Feature
from kernwright.data.columns.payloads import ENTRY, NUMBER, keys_of, look_up, sparse_contents
from kernwright.data.limits import MAX_SPARSE_COLUMNS
from kernwright.data.names import quote
from kernwright.errors import InputError

SPARSE = "sparse row"  # What a sparse matrix's one column is called.
_NARROW = 64  # A row of no more columns takes less room as plain numbers than as a payload.
_SEQUENCES = (list, tuple, np.ndarray)


@dataclass(frozen=True, kw_only=True)
class VectorColumn(Column):
    """A list of `length` numbers in each cell, such as an embedding."""

    tag: ClassVar[str] = "vector"
    length: int

    @classmethod
    def infer(cls, name: str, values: Values) -> "VectorColumn | None":
        """The column, if its first cell with a value holds several numbers."""
        if values.dtype.kind != "O" or isinstance(values.dtype, pd.StringDtype | pd.CategoricalDtype):
            return None
        first = next((cell for cell in values if not _is_gap(cell)), None)
        if (vector := _vector(first)) is None or len(vector) < 2:
            return None
        note = f"{len(vector):,} numbers, taken as one"
        return cls(name=name, kind="vector", note=note, length=len(vector))

    def features(self) -> list[Feature]:
        return [Feature(self.name, self.name, levels=1, role="vector")]

    def without_payload(self) -> Column:
        raise InputError(
            f"The vectors in {quote(self.name)} cannot be fitted on a cluster. Put them in ignore."
        )

    def encode(self, values: Values) -> list[np.ndarray]:
        return [keys_of(self._content(row, cell) for row, cell in enumerate(values))]

    def _content(self, row: int, cell: object) -> bytes:
        if _is_gap(cell):
            return b""
        if (vector := _vector(cell)) is None or len(vector) != self.length:
            held = "something else" if vector is None else f"{len(vector):,}"
            raise CellTypeError(
                f"Column {quote(self.name)} holds lists of {self.length:,} numbers, but row {row + 1:,} has "
                f"{held}. Give every row as many, or ignore the column."
            )
        if np.isnan(vector).all():
            return b""
        if not np.isfinite(vector).all():
            raise InputError(
                f"The vector in row {row + 1:,} of column {quote(self.name)} holds NaN or infinity. "
                "Fill it in, or leave the whole cell missing."
            )
        return vector.tobytes()

    def decode(self, block: np.ndarray) -> Values:
        vectors = (np.frombuffer(each.content, NUMBER).tolist() or None for each in look_up(block[:, 0]))
        return np.fromiter(vectors, object, len(block))


def _is_gap(cell: Any) -> bool:
    return not len(cell) if isinstance(cell, _SEQUENCES) and np.iterable(cell) else pd.isna(cell) is True


def _vector(cell: Any) -> np.ndarray | None:
    if not isinstance(cell, _SEQUENCES):
        return None
    try:
        vector = np.asarray(cell)
    except ValueError:  # Lists of lists of different lengths.
        return None
    return vector.astype(NUMBER) if vector.ndim == 1 and vector.dtype.kind in "biuf" else None


@dataclass(frozen=True, kw_only=True)
class SparseColumn(Column):
    """The rows of a sparse matrix of `width` columns. The few `filled` columns are plain numbers as well."""

    tag: ClassVar[str] = "sparse"
    width: int
    filled: tuple[int, ...] = ()

    @classmethod
    def infer(cls, X: Any) -> "SparseColumn | None":
        """The one column that `X` makes, if it is a sparse matrix of more than a few columns."""
        if not sparse.issparse(X) or X.ndim != 2 or X.shape[1] <= _NARROW or not X.shape[0]:
            return None
        if (width := X.shape[1]) > MAX_SPARSE_COLUMNS:
            raise InputError(f"The sparse matrix has {width:,} columns; the limit is {MAX_SPARSE_COLUMNS:,}.")
        used, counts = np.unique(_canonical(X).indices, return_counts=True)
        top = np.argsort(-counts, kind="stable")[:_NARROW]
        filled = tuple(sorted(used[top[counts[top] > X.shape[0] / 2]].tolist()))
        note = f"{width:,} columns, of which {len(used):,} hold a value"
        return cls(name=SPARSE, kind="sparse", note=note, width=width, filled=filled)

    def frame(self, X: Any) -> Frame:
        """Any matrix of numbers with these columns, sparse or not, as a table of this one column."""
        matrix = _canonical(X if sparse.issparse(X) else as_frame(X, widest=self.width).data)
        if matrix.ndim != 2 or matrix.shape[1] != self.width:
            raise InputError(
                f"X has {matrix.shape[-1]} features, but kernwright is expecting {self.width} "
                "features as input."
            )
        return Frame((self.name,), matrix)

    def features(self) -> list[Feature]:
        plain = [Feature(f"x{j}", self.name) for j in self.filled]
        return [*plain, Feature(self.name, self.name, levels=1, role="sparse")]

    def encode(self, values: Values) -> list[np.ndarray]:
        return [*values[:, list(self.filled)].toarray().T, keys_of(sparse_contents(values))]

    def decode(self, block: np.ndarray) -> Values:
        """Each row as a dict from its columns' positions to their values."""
        rows = (dict(np.frombuffer(each.content, ENTRY).tolist()) for each in look_up(block[:, -1]))
        return np.fromiter(rows, object, len(block))


def _canonical(X: Any) -> sparse.csr_array:
    """A copy in canonical CSR form, so that equal rows have equal entries. NaN counts as 0."""
    if np.iscomplexobj(X):
        raise InputError("Complex data not supported.")
    try:
        matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The model was fitted on a sparse matrix, so X must hold numbers: {error}"
        ) from error
    matrix.sum_duplicates()
    if len(bad := np.flatnonzero(np.isinf(matrix.data))):
        row = np.searchsorted(matrix.indptr, bad[0], side="right")
        raise InputError(f"X holds infinity, first in row {row:,}. Replace it with a finite number.")
    np.nan_to_num(matrix.data, copy=False)
    matrix.eliminate_zeros()
    return matrix
