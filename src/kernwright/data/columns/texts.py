"""Columns that are read by their words: free text, and categories of many spelled-out levels."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import Values
from kernwright.data.columns.kinds import CategoryColumn, Column, Feature, stand_in
from kernwright.data.columns.levels import Label, distinct, label_key
from kernwright.data.columns.payloads import keys_of, look_up
from kernwright.data.parsing.cells import MISSING_WORDS

_WORD = re.compile(r"\w+")


def words_of(label: Label) -> list[str]:
    """The folded words of a text, as `TextColumn` counts them."""
    return _WORD.findall(label_key(label))


def _content(text: Label) -> bytes:
    return str(text).strip().encode(errors="replace")


def _text_feature(column: str) -> Feature:
    return Feature(f"{column} (text)", column, levels=1, role="words")


@dataclass(frozen=True, kw_only=True)
class TextColumn(Column):
    """Free text: its count of words, whether it has each of its commonest words, and the text if `whole`."""

    tag: ClassVar[str] = "text"
    words: tuple[str, ...] = ()
    whole: bool = False

    def features(self) -> list[Feature]:
        parts = ["words", *(f'has "{word}"' for word in self.words)]
        counted = [Feature(f"{self.name} ({part})", self.name, role="text") for part in parts]
        return [*counted, _text_feature(self.name)] if self.whole else counted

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
        # A column for each distinct cell, and a last one for the missing.
        table = np.full((len(self.words) + 1, len(cells) + 1), np.nan, np.float32)
        contents = [b""] * (len(cells) + 1)
        for position, cell in enumerate(cells):
            if (key := label_key(cell)) not in MISSING_WORDS:
                words = Counter(_WORD.findall(key))
                table[:, position] = [words.total(), *(word in words for word in self.words)]
                contents[position] = _content(cell)
        return [*table[:, codes], keys_of(contents, codes)] if self.whole else list(table[:, codes])

    def decode(self, block: np.ndarray) -> Values:
        """Where the text itself is not kept, this gives those of its words that are."""
        words, flags = np.array(self.words, dtype=object), block[:, 1 : 1 + len(self.words)] >= 0.5
        payloads = look_up(block[:, -1] if self.whole else np.full(len(block), np.nan))
        texts = [
            payload.content.decode() or (None if np.isnan(count) else " ".join([*words[has], "…"]))
            for payload, count, has in zip(payloads, block[:, 0], flags, strict=True)
        ]
        return np.array(texts, dtype=object)


@dataclass(frozen=True, kw_only=True)
class SpelledColumn(CategoryColumn):
    """A category whose levels are words, such as job titles: its code, and its text, seen before or not."""

    tag: ClassVar[str] = "spelled"

    def features(self) -> list[Feature]:
        return [Feature(self.name, self.name, levels=max(1, len(self.labels))), _text_feature(self.name)]

    def without_payload(self) -> Column:
        note = f"{len(self.labels):,} levels"
        return CategoryColumn(name=self.name, kind=self.kind, note=note, labels=self.labels)

    def encode(self, values: Values) -> list[np.ndarray]:
        rows, cells = distinct(self.name, values)
        codes = [*map(self._index.code, cells), np.nan]
        contents = [
            b"" if np.isnan(code) else _content(cell if code < 0 else self.labels[int(code)])
            for code, cell in zip(codes, [*cells, ""], strict=True)
        ]
        return [np.array(codes)[rows], keys_of(contents, rows)]

    def decode(self, block: np.ndarray) -> Values:
        known, texts = super().decode(block), (it.content.decode() or None for it in look_up(block[:, 1]))
        cells = [text if pd.isna(label) else label for label, text in zip(known, texts, strict=True)]
        return pd.Series(cells, dtype=object).infer_objects().array
