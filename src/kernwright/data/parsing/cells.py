"""Columns of text cells: what counts as missing, and grouping cells by their shape.

A column of a million numbers or dates has only a few shapes, such as ``$9,999.99``. So the parsers
study each shape once in Python and convert all its cells together in NumPy.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = frozenset({"", "?", "na", "n/a", "nan", "nat", "null", "<na>", "#n/a", "\\n"})
# Among words these can be real labels; among numbers or dates they can only be gaps.
_MISSING_AMONG_VALUES = MISSING_WORDS | {"none", "missing", "n.a.", ".", "-", "--", "–", "—"}
_ZERO, _NINE = ord("0"), ord("9")
_LONGEST_VALUE = 400
_ROWS_FOR_THREADS = 50_000


@dataclass
class Parsed:
    """A text column read as values of one kind.

    `strays` are the rows that hold something else. `shown` holds each convention that some cell
    proves: a decimal mark, or "day" or "month" for what a date starts with. `doubt` is the first row
    that reads two ways, when the column does not settle it, and `convention` is the one that was
    used, when it is worth remembering.
    """

    kind: str
    values: np.ndarray
    strays: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    unit: str = ""
    shown: frozenset[str] = frozenset()
    doubt: int | None = None
    convention: str = ""


@dataclass(frozen=True)
class Lookalikes:
    """The cells that look alike: their pattern, their rows and their bytes, (rows, width)."""

    text: str
    rows: np.ndarray
    raw: np.ndarray

    def part(self, match: re.Match[str], group: str) -> np.ndarray:
        """The bytes of every cell under one group of a match against the pattern."""
        start, end = (len(self.text[:edge].encode()) for edge in match.span(group))
        return self.raw[:, start:end]

    def integer(self, match: re.Match[str], group: str) -> np.ndarray:
        """The whole number that every cell has under one group of a match, or 0 if it matched nothing."""
        total = np.zeros(len(self.rows), np.int64)
        if match[group] is None:
            return total
        for digits in self.part(match, group).T:
            total = total * 10 + (digits - _ZERO)
        return total


def map_columns(work: Callable[[Any], Any], columns: Iterable[Any], *, rows: int) -> list[Any]:
    """Apply `work` to each column, on as many threads as Arrow uses if the columns are long."""
    if rows < _ROWS_FOR_THREADS:
        return [*map(work, columns)]
    with ThreadPoolExecutor(min(8, pa.cpu_count())) as pool:
        return list(pool.map(work, columns))


def buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """View a large-string array as its offsets and its bytes, without a copy."""
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int64, len(cells) + 1, cells.offset * 8)
    return edges - edges[0] if edges[0] else edges, np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]


def from_buffers(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """Make a large-string array from offsets and bytes."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def present(cells: pa.Array) -> np.ndarray:
    """Mark the cells that are not null."""
    return cells.is_valid().to_numpy(zero_copy_only=False)


def try_cast(cells: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    """Convert cells as Arrow does, or give None unless every one converts."""
    try:
        cells[:64].cast(kind)  # A cast that fails costs a whole pass, so try a few cells first.
        return cells.cast(kind).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def tidy_values(cells: pa.Array) -> pa.Array:
    """Trim cells that should be numbers or dates, narrow full-width forms, and null the gaps."""
    if buffers(cells)[1].max(initial=0) > 127:
        wide = pc.match_substring_regex(cells, "[！-～]").fill_null(False)
        narrow = [unicodedata.normalize("NFKC", cell) for cell in cells.filter(wide).to_pylist()]
        cells = pc.replace_with_mask(cells, wide, pa.array(narrow, pa.large_string()))
    cells = pc.utf8_trim_whitespace(cells)
    if np.diff(buffers(cells)[0]).min(initial=_LONGEST_VALUE) > max(map(len, _MISSING_AMONG_VALUES)):
        return cells
    gaps = pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING_AMONG_VALUES, pa.large_string()))
    return pc.if_else(gaps, None, cells) if gaps.true_count else cells


def shapes(cells: pa.Array) -> Iterator[Lookalikes]:
    """Group cells by pattern: a zero that starts a run of digits stays 0, any other digit becomes 9."""
    offsets, data = buffers(cells)
    digit = data - _ZERO < 10  # Bytes below zero wrap around.
    follows_digit = np.concatenate([[False], digit])
    follows_digit[offsets] = False
    digit &= follows_digit[:-1] | (data != _ZERO)
    masked = np.maximum(data, digit.view(np.uint8) * _NINE)
    rows = np.flatnonzero(present(cells))
    patterns = from_buffers(offsets, masked).dictionary_encode()
    codes = patterns.indices.to_numpy()[rows]
    if len(patterns.dictionary) < 2**16:
        codes = codes.astype(np.uint16)  # NumPy sorts these by radix, in linear time.
    groups = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    for text, members in zip(patterns.dictionary.to_pylist(), groups, strict=False):
        width = len(text.encode())
        if len(members) and 0 < width <= _LONGEST_VALUE:
            windows = np.lib.stride_tricks.sliding_window_view(data, width)
            yield Lookalikes(text, members, windows[offsets[members]])
