"""How a row carries what is not a number: a text, a vector, or a row of a sparse matrix.

Each is a *payload*: some bytes, which one feature of the encoded row names by a *key*. A key is a negative
hash of the bytes, so equal payloads have equal keys in any process, and code that does not read payloads sees
a category's unseen level. Rows can then be sliced, mixed and compared as plain numbers.

Payloads belong to the `Data`, or the encoded table, that names them, and are freed with it. The index from
keys to payloads owns none.
"""

import hashlib
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from kernwright.data.columns.frames import Frame, as_frame
from kernwright.data.columns.kinds import Column, Feature
from kernwright.data.limits import MAX_SPARSE_COLUMNS
from kernwright.data.names import quote
from kernwright.data.parsing.cells import CellTypeError, Values
from kernwright.errors import InputError
from kernwright.runtime.records import record

T = TypeVar("T")

NOTHING = -1.0  # Replaces a redacted key. Like a missing value, it reads as no bytes.
ENTRY = np.dtype([("column", "<i4"), ("value", "<f8")])  # Of a sparse row.
NUMBER = np.dtype("<f8")  # Of a vector.
_NARROW = 64  # A row of no more columns takes less room as plain numbers than as a payload.
_SEQUENCES = (list, tuple, np.ndarray)


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Payload:
    """Some bytes, and their key."""

    key: float
    content: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return payload_of, (self.content,)


_EMPTY = Payload(np.nan, b"")
_by_key: weakref.WeakValueDictionary[float, Payload] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def payload_of(content: bytes) -> Payload:
    """The interned payload with these bytes. Empty bytes mean a missing value."""
    if not content:
        return _EMPTY
    digest = int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
    key = -2.0 - (digest >> 12)  # A float64 holds 52 bits exactly.
    with _lock:
        return _by_key.setdefault(key, Payload(key, content))


def keys_of(contents: Iterable[bytes], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The key of each content, or of those that `rows` picks. The array keeps their payloads alive."""
    payloads = [payload_of(content) for content in contents]
    return _keep_alive(np.array([payload.key for payload in payloads], np.float64)[rows], payloads)


def look_up(keys: np.ndarray) -> list[Payload]:
    """The payload of each key."""
    try:
        return [_by_key[key] if key < NOTHING else _EMPTY for key in keys.tolist()]
    except KeyError:
        raise LookupError("These encoded rows name a text or a vector that nothing holds any more.") from None


def holding(x: T, features: Sequence[Feature]) -> T:
    """Keep the payloads of encoded rows, an array or a tensor, alive for as long as the rows are."""
    return _keep_alive(x, payloads) if (payloads := named_in(x, features)) else x


def named_in(x: Any, features: Sequence[Feature]) -> list[Payload]:
    """The distinct payloads of encoded rows."""
    if not (carried := carriers(features)):
        return []
    keys = np.asarray(x)[:, carried]
    return look_up(np.unique(keys[keys < NOTHING]))


def carriers(features: Sequence[Feature]) -> list[int]:
    """The positions of the features that hold keys."""
    return [j for j, feature in enumerate(features) if feature.payload]


def withheld(x: Any, features: Sequence[Feature]) -> Any:
    """Encoded rows with their keys blanked. A key is a hash, so it would confirm a guess at a text."""
    if not (carried := carriers(features)):
        return x
    x = x * 1
    x[:, carried] = x[:, carried].clip(min=NOTHING)
    return x


def _keep_alive(owner: T, payloads: list[Payload]) -> T:
    weakref.finalize(owner, payloads.clear)
    return owner


@record("shelf")
@dataclass(frozen=True, eq=False)
class TextStore:
    """The text store: the training rows' payloads as one array. It keeps their keys valid after loading."""

    content: np.ndarray  # uint8
    bounds: np.ndarray  # (k + 1,) where each starts

    def __post_init__(self) -> None:
        _keep_alive(self, [payload_of(content) for content in cut(self.content.tobytes(), self.bounds)])

    def __reduce__(self) -> tuple[Any, ...]:
        return TextStore, (self.content, self.bounds)

    @classmethod
    def of(cls, payloads: Sequence[Payload]) -> "TextStore | None":
        """The store of these payloads, if there are any."""
        return cls(*joined([each.content for each in payloads], np.dtype(np.uint8))) if payloads else None


def cut(content: bytes, bounds: np.ndarray) -> list[bytes]:
    """The runs of bytes between neighbouring bounds."""
    return [content[start:end] for start, end in pairwise(bounds.tolist())]


def joined(contents: Sequence[bytes], kind: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The items of all the contents in one array, and where each content's items start."""
    return np.frombuffer(b"".join(contents), kind), np.cumsum([0, *map(len, contents)]) // kind.itemsize


def sparse_contents(matrix: Any) -> list[bytes]:
    """Each row of a CSR matrix, as bytes."""
    entries = np.empty(matrix.nnz, ENTRY)
    entries["column"], entries["value"] = matrix.indices, matrix.data
    return cut(entries.tobytes(), matrix.indptr.astype(np.int64) * ENTRY.itemsize)


def sparse_rows(contents: Sequence[bytes], width: int) -> sparse.csr_array:
    """The matrix that `sparse_contents` took apart."""
    entries, bounds = joined(contents, ENTRY)
    parts = entries["value"].copy(), entries["column"].copy(), bounds.astype(np.int32)
    return sparse.csr_array(parts, shape=(len(contents), width))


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
        return cls(name="sparse row", kind="sparse", note=note, width=width, filled=filled)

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
