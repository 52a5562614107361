"""Deciding, from its cells and its name, what to do with a column. No label is looked at."""

import random
import re
from collections import Counter

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import Values
from kernwright.data.columns.kinds import (
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    cycle,
    days_since_1970,
)
from kernwright.data.columns.levels import Label, as_label, count_levels
from kernwright.data.columns.texts import SpelledColumn, TextColumn, words_of
from kernwright.data.names import name_key, quote
from kernwright.data.parsing.cells import Parsed
from kernwright.data.parsing.forms import Style
from kernwright.data.parsing.words import COMMON, count_real_words

_THINGS = "account|case|client|customer|employee|item|loan|order|passenger|patient|product|record|row|user"
_ID_NAME = re.compile(rf"(^|\W|{_THINGS})(id|uuid|guid)$|^id\W")
_CAMEL_CASE_ID = re.compile(r"[a-z]I[dD]$")
_COUNTER_NAME = re.compile(
    rf"unnamed: \d+|index|#|no\.?|row ?(names)?|({_THINGS}|serial) ?(number|num|no\.?)"
)
_POSTCODE_NAME = re.compile(r"(^|\W)(zip|zip ?code|post(al)? ?code|plz)$")
_ENOUGH_ROWS = 20  # With fewer, all values can differ by chance.
_TEXT_SAMPLE = 5_000
_MOST_WORDS = 16
_MANY_PHRASES, _MANY_NAMES = 32, 64  # Levels, past which a category is read by its words too.
_SLIPS = "case, spacing or a full stop (--exact, or the category dtype, keeps them apart)"
_MEASURES = {"duration": "in seconds", "clock": "as hours since midnight"}


def infer_values(name: str, values: Values, parsed: Parsed, style: Style, *, is_time: bool) -> Column:
    """Fit a column that was read as numbers or dates."""
    gaps = np.isnan(parsed.values)
    known = parsed.values[~gaps] if gaps.any() else parsed.values
    missing = len(gaps) - len(known)
    if not len(known):
        return Column(name=name, kind="empty", note="left out: every value is missing", style=style)
    # One value and some gaps is a tick box: the gaps carry the information.
    if not missing and known.min() == known.max():
        return Column(name=name, kind="constant", note="left out: every row has the same value", style=style)
    notes = [f"{missing:,} missing" if missing else ""]
    if parsed.kind == "date":
        cycles = _supported_cycles(known)
        parts = dict.fromkeys("time of year" if part.startswith("year") else part for part in cycles)
        order = f"{style.convention} first" if style.convention else ""
        note = _join(", ".join(["trend", *parts]), order, "in UTC" if style.unit else "", *notes)
        return DateColumn(name=name, kind="date", note=note, style=style, cycles=cycles)
    if parsed.kind == "number" and not is_time and (coded := _infer_code(name, values, known)):
        return coded
    measure = f"in {style.unit}" if style.unit else _MEASURES.get(parsed.kind, "")
    note = _join("orders the rows" if is_time else "", measure, *notes)
    role = "trend" if is_time else "value"
    return NumberColumn(name=name, kind=parsed.kind, note=note, style=style, role=role)


def infer_special(name: str, parsed: Parsed, style: Style, codes: tuple[float, ...]) -> Column:
    """Fit a column of numbers in which the `codes` stand for something else."""
    counts = ", ".join(f"{code:.15g} in {(parsed.values == code).sum():,}" for code in codes)
    missing = np.isnan(parsed.values).sum()
    note = _join(f"special codes: {counts} rows", f"{missing:,} missing" if missing else "")
    return NumberColumn(name=name, kind="number", note=note, style=style, special=codes)


def infer_words(name: str, values: Values, *, categorical: bool) -> Column:
    """Fit a column of labels or text. If `categorical`, the user has said that it is a category."""
    levels, merged = count_levels(name, values)
    filled = levels.total()
    missing = len(values) - filled
    if not levels:
        return Column(name=name, kind="empty", note="left out: every value is missing")
    if len(levels) == 1 and not missing:
        return Column(name=name, kind="constant", note="left out: every row has the same value")
    gaps = f"{missing:,} missing" if missing else ""
    if isinstance(values, pd.Categorical) and values.ordered and not categorical:
        ranks = tuple(as_label(name, cell) for cell in values.categories.tolist())
        note = _join(f"{len(ranks):,} levels, by rank", gaps)
        return CategoryColumn(name=name, kind="ordered", note=note, labels=ranks, ordered=True)
    if not categorical and filled >= _ENOUGH_ROWS and len(levels) > filled / 2:
        if _is_prose(levels):
            note = _join("read by its words", gaps)
            return TextColumn(name=name, kind="text", note=note, words=_common_words(levels), whole=True)
        if len(levels) >= 0.98 * filled:
            return Column(name=name, kind="identifier", note="left out: nearly every row has its own value")
    labels = tuple(label for label, _ in levels.most_common())
    size = f"{len(labels):,} levels" if len(labels) > 1 else f"{quote(labels[0], 20)} or missing"
    spellings = f"{merged:,} merged as slips of {_SLIPS}" if merged else ""
    if not categorical and _is_spelled_out(levels):
        note = _join(f"{size}, also read by their words", spellings, gaps)
        return SpelledColumn(name=name, kind="category", note=note, labels=labels)
    return CategoryColumn(name=name, kind="category", note=_join(size, spellings, gaps), labels=labels)


def _join(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _infer_code(name: str, values: Values, known: np.ndarray) -> Column | None:
    """Whole numbers that name things. Only the column's name can tell: 1, 2, 3… may be a real input."""
    key = name_key(name)
    names_things = _ID_NAME.search(key) or _CAMEL_CASE_ID.search(name)
    counts_rows, is_postcode = _COUNTER_NAME.fullmatch(key), _POSTCODE_NAME.search(key)
    if not (names_things or counts_rows or is_postcode) or (known != np.round(known)).any():
        return None
    if np.isinf(known).any():
        return None
    share = len(pd.unique(known)) / len(known)
    if (names_things and share >= 0.9) or (counts_rows and share == 1):
        return Column(name=name, kind="identifier", note="left out: it numbers the rows; rename it to use it")
    return None if counts_rows else infer_words(name, values, categorical=True)


def _supported_cycles(stamps: np.ndarray) -> tuple[str, ...]:
    """The cycles that vary and come round often enough to be told from the trend."""
    days = days_since_1970(stamps)
    span = np.ptp(days)
    cycles = []
    for part, least_span, least_values in (("hour", 2, 2), ("weekday", 14, 2), ("day of month", 360, 8)):
        if span >= least_span and len(pd.unique(cycle(part, stamps))) >= least_values:
            cycles.append(part)
    # The first of each month falls on every weekday, and that means nothing.
    if "weekday" in cycles and np.median(np.diff(np.sort(pd.unique(np.floor(days))))) >= 28:
        cycles.remove("weekday")
    if span >= 360 and len(pd.unique(stamps.astype("M8[M]").view(np.int64) % 12)) > 1:
        cycles += ["year sin", "year cos"]
    return tuple(cycles)


def _sample(levels: Counter[Label]) -> list[Label]:
    return random.Random(0).sample(list(levels), min(len(levels), _TEXT_SAMPLE))


def _is_prose(levels: Counter[Label]) -> bool:
    """Whether the cells are several real words, unlike a code such as ``SW1A 1AA``."""
    return bool(np.mean([count_real_words(str(label)) for label in _sample(levels)]) >= 1.5)


def _is_spelled_out(levels: Counter[Label]) -> bool:
    """Whether a category has many levels, and they are phrases or names, unlike a code such as ``IAH``."""
    if len(levels) <= _MANY_PHRASES:
        return False
    named = [len(str(label)) > 4 and count_real_words(str(label)) >= 1 for label in _sample(levels)]
    return _is_prose(levels) or (len(levels) > _MANY_NAMES and bool(np.mean(named) > 0.5))


def _common_words(levels: Counter[Label]) -> tuple[str, ...]:
    sample = _sample(levels)
    rows = sum(levels[label] for label in sample)
    counts: Counter[str] = Counter()
    for label in sample:
        counts.update(dict.fromkeys(words_of(label), levels[label]))
    least = max(COMMON, rows / 100)
    useful = [(-count, word) for word, count in counts.items() if least <= count <= rows - least]
    return tuple(word for _, word in sorted(useful)[:_MOST_WORDS])
