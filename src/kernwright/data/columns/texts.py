"""Text: the columns that are read by their words, and what counts as a word in any script."""

import random
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd

from kernwright.data.columns.kinds import CategoryColumn, Column, Feature, stand_in
from kernwright.data.columns.levels import COMMON, Label, distinct, label_key
from kernwright.data.columns.payloads import keys_of, look_up
from kernwright.data.names import fold
from kernwright.data.parsing.cells import MISSING_WORDS, Values

_PLAIN_WORD = re.compile(r"\w+")  # As `TextColumn` counts words. The text kernels use `words_in`.
_SAMPLE = 5_000
_MOST_WORDS = 16
_MANY_PHRASES, _MANY_NAMES = 32, 64  # Levels, past which a category is read by its words too.
# Thai, Lao, Myanmar, Khmer, kana and Han leave no space between words, so each character counts as one.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_EMOJI = "!?\u2600-\u27bf\U0001f300-\U0001faff"
_EMOTICONS = (
    r"[:;=]['^-]?(?:[)(\][|*]|[/\\](?![/\\\w])|[dpo3sx](?!\w))|[)(]-?[:;](?!\S)"  # :-) ;P :/ (:
    r"|</?3|[-^>;ot]_+[-^<;ot](?!\w)|\^\^"  # <3 ^_^ T_T
)
_FLAGS = "[\U0001f1e6-\U0001f1ff]{2}|[\U000e0020-\U000e007f]+"  # A country's, and the tags of a region's.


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
                words = Counter(_PLAIN_WORD.findall(key))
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


def words_in(text: str) -> list[str]:
    """The words of a text, in order and without their case, and then its emoticons, flags and symbols.

    Those come last so that they do not part a pair of neighbouring words.
    """
    folded = fold(text)
    return _word().findall(folded) + _symbol().findall(folded)


def without_word(text: str, word: str) -> str:
    """The folded text, with `word` taken out wherever it stands."""
    pattern = _word() if _word().fullmatch(word) else _symbol()
    return pattern.sub(lambda found: "" if found[0] == word else found[0], fold(text))


def is_prose(levels: Counter[Label]) -> bool:
    """Whether the cells are several real words, unlike a code such as ``SW1A 1AA``."""
    return bool(np.mean([_real_words(str(label)) for label in _sample(levels)]) >= 1.5)


def is_spelled_out(levels: Counter[Label]) -> bool:
    """Whether a category has many levels, and they are phrases or names, unlike a code such as ``IAH``."""
    if len(levels) <= _MANY_PHRASES:
        return False
    named = [len(str(label)) > 4 and _real_words(str(label)) >= 1 for label in _sample(levels)]
    return is_prose(levels) or (len(levels) > _MANY_NAMES and bool(np.mean(named) > 0.5))


def common_words(levels: Counter[Label]) -> tuple[str, ...]:
    """The commonest words that some rows have and others lack."""
    sample = _sample(levels)
    rows = sum(levels[label] for label in sample)
    counts: Counter[str] = Counter()
    for label in sample:
        counts.update(dict.fromkeys(_PLAIN_WORD.findall(label_key(label)), levels[label]))
    least = max(COMMON, rows / 100)
    useful = [(-count, word) for word, count in counts.items() if least <= count <= rows - least]
    return tuple(word for _, word in sorted(useful)[:_MOST_WORDS])


def _sample(levels: Counter[Label]) -> list[Label]:
    return random.Random(0).sample(list(levels), min(len(levels), _SAMPLE))


def _content(text: Label) -> bytes:
    return str(text).strip().encode(errors="replace")


def _text_feature(column: str) -> Feature:
    return Feature(f"{column} (text)", column, levels=1, role="words")


@cache
def _word() -> re.Pattern[str]:
    # Python's \w leaves out combining marks, which would break a Hindi word at each vowel.
    marks = "".join(each for each in map(chr, range(0x10000)) if unicodedata.category(each)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*|'{letter}+)*|[{_UNSPACED}][{marks}]*|[{_EMOJI}]")


@cache
def _symbol() -> re.Pattern[str]:
    symbols = "".join(each for each in map(chr, range(0x20000)) if unicodedata.category(each)[0] == "S")
    # The class is long and slow to search, so letters and spaces are turned away first.
    return re.compile(rf"{_EMOTICONS}|{_FLAGS}|(?![\w\s{_EMOJI}])[{re.escape(symbols)}%#*@&§†•‰]")


def _real_words(text: str) -> float:
    """How many words a text has, leaving out codes such as ``SW1A``. Two unspaced characters make one."""
    spaced = sum(_lettered(word[:2]) and _lettered(word[-2:-1]) for word in text.split())
    return max(spaced, len(re.findall(f"[{_UNSPACED}]", text)) / 2)


def _lettered(text: str) -> bool:
    return bool(text) and all(unicodedata.category(each)[0] in "LM" for each in text)
