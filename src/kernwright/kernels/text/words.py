"""The kernel on the words of texts."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.payloads import Payload, sparse_contents, sparse_rows
from kernwright.data.parsing.words import words_in
from kernwright.kernels.base import Tags
from kernwright.kernels.text.joined import Joined
from kernwright.kernels.text.readers import Matrix, Reader, TextReader
from kernwright.runtime.parameters import require_count
from kernwright.runtime.records import record

_SHORT = 100  # Bytes. In longer texts, character n-grams cost several times the words and add little.
_RUNS = (3, 4)


def _terms(text: str, *, letters: bool) -> list[str]:
    """The text's word unigrams and bigrams, and with `letters` its character n-grams, prefixed with #."""
    words = words_in(text)
    terms = [*words, *map(" ".join, pairwise(words))]
    for word in words if letters else ():
        spaced = f" {word} "
        terms += [f"#{spaced[k : k + size]}" for size in _RUNS for k in range(len(spaced) - size + 1)]
    return terms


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


class Words(Joined, name="words"):
    """Compares texts by the cosine of their TF-IDF, together with the other columns.

    It reads free text and categories of many spelled-out levels. The terms are word unigrams and bigrams, and
    in short texts character 3- and 4-grams, which tolerate misspelling. `Joined` has the formula.

    Parameters
    ----------
    max_terms : int
        The most terms to keep for a column. The commonest stay.
    min_rows : int
        The fewest rows that must hold a term.
    products : bool, optional
        False leaves only the sum, whose cost is linear in the rows. Left out, it is true up to 12,000 rows.
    """

    tags = Tags(reads=("words",))

    def __init__(self, *, max_terms: int = 100_000, min_rows: int = 2, products: bool | None = None) -> None:
        super().__init__()
        self.max_terms = max_terms
        self.min_rows = min_rows
        self.products = products

    def reader(self, feature: Feature, payloads: list[Payload]) -> Reader:
        require_count(self, "max_terms")
        require_count(self, "min_rows")
        return Vocabulary.fit(payloads, self.max_terms, self.min_rows)
