"""Columns that are read by their words: free text, and categories of many spelled-out levels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import Values
from kernwright.data.columns.kinds import CategoryColumn, Column, Feature, stand_in
from kernwright.data.columns.levels import Label, distinct, label_key
from kernwright.data.columns.payloads import keys_of, look_up
from kernwright.data.parsing.cells import MISSING_WORDS
from kernwright.data.parsing.words import without_word, words_in

_WORD = re.compile(r"\w+")


def words_of(label: Label) -> list[str]:
    """The folded words of a text, as `TextColumn` counts them."""
    return _WORD.findall(label_key(label))


def _content(text: Label) -> bytes:
    return str(text).strip().encode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class _ColumnWithText(Column):
    """A column whose last feature carries its text."""

    def _text_feature(self) -> Feature:
        return Feature(f"{self.name} (text)", self.name, levels=1, role="words")

    def _with_texts(self, cells: list[Label | None], keys: np.ndarray) -> list[Label | None]:
        return [each.content.decode() or cell for each, cell in zip(look_up(keys), cells, strict=True)]

    def omissions(self, content: bytes) -> Iterator[tuple[str, bytes]]:
        text = content.decode()
        return ((word, _content(without_word(text, word))) for word in dict.fromkeys(words_in(text)))


@dataclass(frozen=True, kw_only=True)
class TextColumn(_ColumnWithText):
    """Free text: its count of words, whether it has each of its commonest words, and the text if `whole`."""

    tag: ClassVar[str] = "text"
    words: tuple[str, ...] = ()
    whole: bool = False

    def features(self) -> list[Feature]:
        parts = ["words", *(f'has "{word}"' for word in self.words)]
        counted = [Feature(f"{self.name} ({part})", self.name, role="text") for part in parts]
        return [*counted, self._text_feature()] if self.whole else counted

    def counts(self, block: np.ndarray) -> np.ndarray:
        return np.nansum(block[:, 1 : 1 + len(self.words)], 0)

    def withholding(self, marked: np.ndarray, block: np.ndarray, *, trim: bool) -> Column:
        block[:, 1 + np.flatnonzero(marked)] *= 0
        words = (str(stand_in(word, k)) if marked[k] else word for k, word in enumerate(self.words))
        return replace(self, words=tuple(words))

    def without_payload(self) -> Column:
        return replace(self, whole=False, note="its count of words, and its commonest words")

    def encode(self, values: Values) -> list[np.ndarray]:
        codes, cells = distinct(self.name, values)
        slots = {word: slot for slot, word in enumerate(self.words, 1)}
        table, contents = np.zeros((len(slots) + 1, len(cells) + 1), np.float32), [b""] * (len(cells) + 1)
        table[:, -1] = np.nan
        for position, cell in enumerate(cells):
            key = label_key(cell)
            if key in MISSING_WORDS:
                table[:, position] = np.nan
                continue
            words, contents[position] = _WORD.findall(key), _content(cell)
            table[0, position] = len(words)
            for word in slots.keys() & words:
                table[slots[word], position] = 1
        return [*table[:, codes], keys_of(contents, codes)] if self.whole else list(table[:, codes])

    def decode(self, block: np.ndarray) -> Values:
        """Where the text itself is not kept, this gives those of its words that are."""
        words, flags = np.array(self.words, dtype=object), block[:, 1 : 1 + len(self.words)] >= 0.5
        texts: list[Label | None] = [
            None if np.isnan(count) else " ".join([*words[has], "…"])
            for count, has in zip(block[:, 0], flags, strict=True)
        ]
        return np.array(self._with_texts(texts, block[:, -1]) if self.whole else texts, dtype=object)


@dataclass(frozen=True, kw_only=True)
class SpelledColumn(_ColumnWithText, CategoryColumn):
    """A category whose levels are words, such as job titles: its code, and its text, seen before or not."""

    tag: ClassVar[str] = "spelled"

    def features(self) -> list[Feature]:
        return [Feature(self.name, self.name, levels=max(1, len(self.labels))), self._text_feature()]

    def without_payload(self) -> Column:
        return CategoryColumn(
            name=self.name, kind=self.kind, note=f"{len(self.labels):,} levels", labels=self.labels
        )

    def encode(self, values: Values) -> list[np.ndarray]:
        rows, cells = distinct(self.name, values)
        codes = [*map(self._index.code, cells), np.nan]
        contents = [
            b"" if np.isnan(code) else _content(cell if code < 0 else self.labels[int(code)])
            for code, cell in zip(codes, [*cells, ""], strict=True)
        ]
        return [np.array(codes)[rows], keys_of(contents, rows)]

    def decode(self, block: np.ndarray) -> Values:
        texts = self._with_texts([None] * len(block), block[:, 1])
        known = super().decode(block)
        cells = [text if pd.isna(label) else label for label, text in zip(known, texts, strict=True)]
        return pd.Series(cells, dtype=object).infer_objects().array
