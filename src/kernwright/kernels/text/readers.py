"""Vectorizers, here called readers: from a column's payloads (texts or vectors, as bytes) to a matrix."""

from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from kernwright.data.columns.payloads import (
    ENTRY,
    NUMBER,
    Payload,
    joined,
    look_up,
    sparse_contents,
    sparse_rows,
)
from kernwright.data.columns.texts import words_in
from kernwright.runtime.records import record

Matrix = Any  # A NumPy array or a sparse one.

_SHORT = 100  # Bytes. In longer texts, character n-grams cost several times the words and add little.
_RUNS = (3, 4)
_SAMPLE = 5_000
_MOST_RELATIVE_RMS = 4.0  # Times the median sparse column's RMS. A larger column is scaled down to it.


@dataclass(frozen=True, eq=False)
class Reader:
    """Gives each payload of one column a vector, of about unit length."""

    def __call__(self, keys: np.ndarray) -> Matrix:
        """A row for each payload's key. A missing value gets zeros."""
        return self.stack(self.readings(look_up(keys)))

    def readings(self, payloads: list[Payload]) -> list[bytes]:
        """What `stack` takes for each payload: by default, its own bytes."""
        return [each.content for each in payloads]

    def stack(self, readings: list[bytes]) -> Matrix:
        """The readings as the rows of a matrix."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # Without the caches.


@dataclass(frozen=True, eq=False)
class TextReader(Reader):
    """A reader that caches each distinct text's vector, since computing it is expensive."""

    def read(self, texts: list[str]) -> list[bytes]:
        """Each text's vector, as bytes."""
        raise NotImplementedError

    @cached_property
    def known(self) -> WeakKeyDictionary[Payload, bytes]:
        """The cached vectors. Each is freed with its text."""
        return WeakKeyDictionary()

    def readings(self, payloads: list[Payload]) -> list[bytes]:
        known = self.known
        if new := [each for each in dict.fromkeys(payloads) if each.content and each not in known]:
            known.update(zip(new, self.read([each.content.decode() for each in new]), strict=True))
        return [known.get(each, b"") for each in payloads]


@record("vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary(TextReader):
    """L2-normalized TF-IDF with sublinear counts: (1 + log count) × `rarity`, which is the IDF."""

    terms: tuple[str, ...]
    rarity: np.ndarray
    letters: bool

    @classmethod
    def fit(cls, payloads: list[Payload], max_terms: int, min_rows: int) -> "Vocabulary":
        texts = Counter(each for each in payloads if each.content)
        letters = sum(len(each.content) for each in texts) <= _SHORT * len(texts)
        found = [_terms(each.content.decode(), letters=letters) for each in texts]
        if not any(found):
            return cls((), np.zeros(0), letters)
        counter = CountVectorizer(analyzer=iter)
        counts = csr_array(counter.fit_transform(found))
        rows = np.array(list(texts.values())) @ counts.sign()
        kept = np.argsort(-rows, kind="stable")[: min(max_terms, (rows >= min_rows).sum())]
        rarity = 1 + np.log((1 + texts.total()) / (1 + rows[kept]))
        made = cls(tuple(counter.get_feature_names_out()[kept]), rarity, letters)
        made.known.update(zip(texts, made._weighed(counts[:, kept]), strict=True))
        return made

    @cached_property
    def _counter(self) -> CountVectorizer:
        return CountVectorizer(analyzer=partial(_terms, letters=self.letters), vocabulary=self.terms).fit([])

    def read(self, texts: list[str]) -> list[bytes]:
        return self._weighed(self._counter.transform(texts)) if self.terms else [b""] * len(texts)

    def _weighed(self, counts: Matrix) -> list[bytes]:
        counts = counts.astype(np.float64).sorted_indices()
        counts.data = (1 + np.log(counts.data)) * self.rarity[counts.indices]
        return sparse_contents(normalize(counts) if self.terms else counts)

    def stack(self, readings: list[bytes]) -> Matrix:
        return sparse_rows(readings, len(self.terms))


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


def _terms(text: str, *, letters: bool) -> list[str]:
    """The text's word unigrams and bigrams, and with `letters` its character n-grams, prefixed with #."""
    words = words_in(text)
    terms = [*words, *map(" ".join, pairwise(words))]
    for word in words if letters else ():
        spaced = f" {word} "
        terms += [f"#{spaced[k : k + size]}" for size in _RUNS for k in range(len(spaced) - size + 1)]
    return terms
