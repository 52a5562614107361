"""How a row carries what is not a number: a text, a vector, or a row of a sparse matrix.

Each is a *payload*: some bytes, which one feature of the encoded row names by a *key*. A key is a negative
hash of the bytes, so equal payloads have equal keys in any process, and code that does not read payloads sees
a category's unseen level. Rows can then be sliced, mixed and compared as plain numbers.

A key can be looked up for as long as something holds its payload: an encoded table, or a model's `TextStore`.
"""

import hashlib
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from kernwright.runtime.records import record

T = TypeVar("T")

NOTHING = -1.0  # Replaces a redacted key. Like a missing value, it reads as no bytes.
ENTRY = np.dtype([("column", "<i4"), ("value", "<f8")])  # Of a sparse row.
NUMBER = np.dtype("<f8")  # Of a vector.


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


def holding(x: T, features: Sequence[Any]) -> T:
    """Keep the payloads of encoded rows, an array or a tensor, alive for as long as the rows are."""
    return _keep_alive(x, payloads) if (payloads := named_in(x, features)) else x


def named_in(x: Any, features: Sequence[Any]) -> list[Payload]:
    """The distinct payloads of encoded rows."""
    if not (carried := carriers(features)):
        return []
    keys = np.asarray(x)[:, carried]
    return look_up(np.unique(keys[keys < NOTHING]))


def carriers(features: Sequence[Any]) -> list[int]:
    """The positions of the features that hold keys."""
    return [j for j, feature in enumerate(features) if feature.payload]


def withheld(x: Any, features: Sequence[Any]) -> Any:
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
    def of(cls, x: Any, features: Sequence[Any]) -> "TextStore | None":
        """The payloads that encoded rows name, if there are any."""
        contents = [payload.content for payload in named_in(x, features)]
        return cls(*joined(contents, np.dtype(np.uint8))) if contents else None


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


def sparse_rows(contents: Sequence[bytes], width: int) -> csr_array:
    """The matrix that `sparse_contents` took apart."""
    entries, bounds = joined(contents, ENTRY)
    parts = entries["value"].copy(), entries["column"].copy(), bounds.astype(np.int32)
    return csr_array(parts, shape=(len(contents), width))
