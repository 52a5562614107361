"""The levels of a category: learning them, and finding them again however they are spelled.

Spacing, Unicode form and a closing full stop never make a new level. Letter case does not in a word, as in
Yes and yes, but it may in a short code, as in the genotypes AA, Aa and aa.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import column_values
from kernwright.data.names import plain_form, quote
from kernwright.data.parsing.cells import MISSING_WORDS, CellTypeError, Values, cell_text

Label = str | int | float | bool
UNSEEN = -1.0
COMMON = 5  # A word or a level is rare if fewer rows hold it. A model without rows keeps no rare one.
_NUMERAL = re.compile(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?")
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[t ]00:00:00")
_FEW_ROWS = 32
_THREE_LETTERS = re.compile(r"[^\W\d_]{3}")
_REPEATED_LETTERS = re.compile(r"(?:(.)\1+)+")
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"}, {"no", "ok"})
_USUAL_SHARE = 0.85  # If this fraction of the rows share one letter case, the other cases are typos.


def _spelling(label: Label) -> str:
    """Normalize a label's spacing, Unicode form and closing full stop, but keep its letter case."""
    text = plain_form(cell_text("", label))
    return text[:-1] if text.endswith(".") and text[-2:-1].isalnum() else text


def _shared_keys(cells: Sequence[Label], counts: Sequence[int]) -> list[str]:
    """For each distinct cell of a column, a key that it shares with its other spellings alone."""
    cased = [_spelling(cell) for cell in cells]
    rows: Counter[str] = Counter()
    for text, count in zip(cased, counts, strict=True):
        if text.casefold() not in MISSING_WORDS:
            rows[text] += count
    forms = Counter(text.casefold() for text in rows)
    if len(forms) == len(rows) or _case_is_careless(rows, forms):
        return [text.casefold() for text in cased]
    return [text.casefold() if _is_word(text.casefold()) else text for text in cased]


def _is_word(key: str) -> bool:
    return bool(_THREE_LETTERS.search(key)) and not _REPEATED_LETTERS.fullmatch(key)


def _case_is_careless(rows: Counter[str], forms: Counter[str]) -> bool:
    """Whether the column shows that the case of its codes means nothing."""
    if any(count > 1 and _is_word(key) for key, count in forms.items()):
        return True
    codes = Counter({text: count for text, count in rows.items() if not _is_word(text.casefold())})
    if "yes" in forms or any(forms.keys() == initials for initials in _INITIALS):
        return True
    usual = max(
        sum(count for text, count in codes.items() if text == case(text))
        for case in (str.upper, str.lower, str.capitalize)
    )
    return len(forms) > 1 and usual >= _USUAL_SHARE * codes.total()


def distinct(name: str, values: Values) -> tuple[np.ndarray, list[Label]]:
    """Give each row's index among the distinct cells (-1 if missing), and those cells in order."""
    try:
        codes, cells = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise CellTypeError(
            f"Column {quote(name)} holds lists or records. Flatten it or ignore it."
        ) from error
    return codes, [as_label(name, cell) for cell in pd.Index(cells, tupleize_cols=False).tolist()]


def as_label(name: str, cell: object) -> Label:
    """Keep a cell as it is if JSON can hold it, and as text otherwise."""
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    if isinstance(cell, str | int) or (isinstance(cell, float) and np.isfinite(cell)):
        return cell
    return cell_text(name, cell)


def label_key(label: Label) -> str:
    """A label's normalized spelling, with its letter case folded too."""
    return _spelling(label).casefold()


def missing_words(keys: Iterable[str]) -> frozenset[str]:
    """The words that mean a missing value. Among two-letter codes NA is Namibia, North America or sodium."""
    others = set(keys) - MISSING_WORDS
    codes = len(others) > 2 and sum(len(key) == 2 and key.isalpha() for key in others) > len(others) / 2
    return MISSING_WORDS - {"na"} if codes else MISSING_WORDS


def merge_spellings(cells: Sequence[Label], counts: np.ndarray) -> list[Label | None]:
    """Replace each distinct cell by the commonest spelling of its label, or by None if it is missing."""
    keys = _shared_keys(cells, counts.tolist())
    gaps = missing_words(map(str.casefold, keys))
    best: dict[str, Label] = {}
    for position in np.argsort(-counts, kind="stable").tolist():
        cell = cells[position]
        best.setdefault(keys[position], cell.strip() if isinstance(cell, str) else cell)
    return [None if key.casefold() in gaps else best[key] for key in keys]


def tidy_labels(column: pd.Series) -> pd.Series:
    """Give each label of a text column its commonest spelling."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    codes, cells = distinct(str(column.name), column_values(column))
    labels = merge_spellings(cells, np.bincount(codes[codes >= 0], minlength=len(cells)))
    tidy = np.array([*labels, None], dtype=object)[codes]
    return pd.Series(tidy, column.index, name=column.name).infer_objects()


def count_levels(name: str, values: Values) -> tuple[Counter[Label], int]:
    """Count a column's levels in order of first appearance, and the spellings that were merged.

    A pandas categorical has declared its levels, so they are taken exactly.
    """
    codes, cells = distinct(name, values)
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    labels = cells if isinstance(values, pd.Categorical) else merge_spellings(cells, counts)
    levels: Counter[Label] = Counter()
    for label, count in zip(labels, counts.tolist(), strict=True):
        if label is not None:
            levels[label] += count
    return levels, sum(label is not None for label in labels) - len(levels)


def _loose_key(key: str) -> str:
    """Undo what a spreadsheet does to a code: 007, 7.0 and 7 agree, as do a date and its midnight."""
    if match := _NUMERAL.fullmatch(key):
        return f"{match[1]}{match[2]}.{match[3] or ''}"
    return match[1] if (match := _MIDNIGHT.fullmatch(key)) else key


class LevelIndex:
    """Finds a cell's level: by its exact spelling, or else by the nearest form of it."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._exact = {label: float(code) for code, label in enumerate(labels)}
        self._cased = {_spelling(label): code for label, code in reversed(self._exact.items())}
        # Where two levels differ only in case, a third casing matches neither.
        forms = Counter(map(str.casefold, self._cased))
        keys = [(text.casefold(), code) for text, code in self._cased.items() if forms[text.casefold()] == 1]
        self._folded = dict(keys)
        self._loose = {_loose_key(key): code for key, code in keys}

    def code(self, label: Label) -> float:
        """The level's position, NaN if missing, or UNSEEN."""
        if label in self._exact:
            return self._exact[label]
        if (text := _spelling(label)) in self._cased:
            return self._cased[text]
        if (key := text.casefold()) in self._folded:
            return self._folded[key]
        return np.nan if key in MISSING_WORDS else self._loose.get(_loose_key(key), UNSEEN)

    def codes(self, name: str, values: Values) -> np.ndarray:
        """The code of every cell."""
        if len(values) <= _FEW_ROWS and isinstance(values.dtype, pd.StringDtype):
            # Factorizing has a fixed cost that would dominate a one-row prediction.
            cells = values.tolist()
            return np.array([self.code(cell) if isinstance(cell, str) else np.nan for cell in cells])
        codes, cells = distinct(name, values)
        return np.array([*map(self.code, cells), np.nan])[codes]


def match_labels(column: pd.Series, classes: np.ndarray) -> pd.Series:
    """Turn a file's cells into the classes that they spell. A gap becomes None; any other cell stays."""
    name, known = str(column.name), classes.tolist()
    index = LevelIndex([as_label(name, label) for label in known])
    codes, cells = index.codes(name, column_values(column)), column.to_numpy(object, copy=True)
    cells[np.isnan(codes)] = None
    cells[codes >= 0] = np.fromiter(known, object)[codes[codes >= 0].astype(int)]
    return pd.Series(cells, column.index, dtype=object, name=column.name)
