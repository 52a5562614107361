"""Columns of text cells: how one is written, what reading it gives, and what counts as missing."""

import datetime
import decimal
import numbers
import unicodedata
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernwright.data.names import quote
from kernwright.errors import InputError

Values = Any  # One column: a NumPy array or a pandas extension array.
MISSING_WORDS = frozenset({"", "?", "na", "n/a", "nan", "nat", "null", "<na>", "#n/a", "\\n"})
# Among words these can be real labels; among numbers or dates they can only mean missing.
_MISSING_AMONG_VALUES = MISSING_WORDS | {"none", "missing", "n.a.", ".", "-", "--", "–", "—"}
_MONTHS = "january february march april may june july august september october november december"
MONTH_NAMES = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (9, 4, 3)}
_ROWS_FOR_THREADS = 50_000
_SCALARS = (numbers.Real, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, np.generic)


class CellTypeError(InputError, TypeError):
    """A cell holds a container or another object. scikit-learn expects a TypeError here."""


@dataclass(frozen=True)
class Style:
    """How a column of values is written. A model keeps it, to read new rows as it read its training rows."""

    kind: str  # "number", "date", "clock" (a time of day), "duration" or "boolean"
    unit: str = ""  # A currency or a unit; "UTC" for dates that have a time zone.
    convention: str = ""  # The decimal mark, or whether dates start with the "day" or the "month".
    scaled: bool = False  # Whether amounts have multipliers, so that 5m is five million.
    zone: str = ""  # The time zone of the dates' local clock: "Europe/Berlin", "+05:30", or "" for UTC.
    last_year: int | None = 2068  # The latest year that two digits stand for; None lets the cells decide.
    pattern: str = ""  # Of dates that are written as codes, such as 202001. See `periods.py`.


@dataclass(frozen=True)
class Parsed:
    """A column read as values of one kind. Dates that have a time zone are in UTC."""

    style: Style
    values: np.ndarray
    strays: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # Rows that did not parse.
    proven: frozenset[str] = frozenset()  # Each convention that some cell reads under exclusively.
    ambiguous: int | None = None  # The first ambiguous row, if no other cell resolves it.


def as_text(name: str, values: Values) -> pa.Array:
    """Write a column's cells as text, with null for the missing."""
    if isinstance(values.dtype, pd.StringDtype) or pd.api.types.infer_dtype(values) == "string":
        cells = pa.array(values, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        return cells.cast(pa.large_string())
    objects = np.asarray(values, dtype=object)
    texts = [
        None if gap else cell_text(name, cell) for cell, gap in zip(objects, pd.isna(objects), strict=True)
    ]
    return pa.array(texts, pa.large_string())


def cell_text(name: str, cell: object) -> str:
    """Write one cell as text, a whole number without its point."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float | np.floating) and float(cell).is_integer() and abs(float(cell)) < 1e16:
        return str(int(cell))
    if isinstance(cell, (*_SCALARS, pd.Interval, pd.Period)) or type(cell).__str__ is not object.__str__:
        return str(cell)
    raise CellTypeError(
        f"Column {quote(name)} holds a {type(cell).__name__}, but each cell of the argument must be "
        "a string, a date or a number. Flatten the column or ignore it."
    )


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


def unread(cells: pa.Array, values: np.ndarray) -> np.ndarray:
    """The rows that have a cell, but got no value from it."""
    return np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False) & np.isnan(values))


def try_cast(cells: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    """Convert cells as Arrow does, or give None unless every one converts."""
    try:
        cells[:64].cast(kind)  # A cast that fails costs a whole pass, so try a few cells first.
        return cells.cast(kind).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def tidy_values(cells: pa.Array) -> pa.Array:
    """Trim cells that should be numbers or dates, narrow full-width forms, and null the missing ones."""
    if buffers(cells)[1].max(initial=0) > 127:
        wide = pc.match_substring_regex(cells, "[！-～]").fill_null(False)
        narrow = [unicodedata.normalize("NFKC", cell) for cell in cells.filter(wide).to_pylist()]
        cells = pc.replace_with_mask(cells, wide, pa.array(narrow, pa.large_string()))
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING_AMONG_VALUES, pa.large_string()))
    return pc.if_else(gaps, None, cells) if gaps.true_count else cells
