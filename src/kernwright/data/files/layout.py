"""Finding the table on a page: its header below any titles, and its rows above any totals."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from kernwright.data.names import fold, quote
from kernwright.data.parsing.cells import MISSING_WORDS
from kernwright.data.parsing.forms import Context
from kernwright.data.parsing.numbers import UNIT
from kernwright.errors import InputError, warn

HEAD_ROWS = 100
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d.,:/ -]*(e[-+]?\d+)?[%)]?", re.IGNORECASE)
_HAS_AMOUNT = re.compile(r"(?<![a-z^])\d", re.IGNORECASE)  # Unlike the 2 of m2 or s^2.
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt|totale|totaal")

logger = logging.getLogger("kernwright")


@dataclass(frozen=True, kw_only=True)
class Page(Context):
    """A file's table before typing, in which text stays text."""

    frame: pd.DataFrame


def find_header(head: Sequence[Sequence[str]]) -> int:
    """Find the header among a page's first rows: the first that spans the columns which hold data."""
    filled = [{at for at, cell in enumerate(row) if cell.strip()} for row in head]
    rows = [index for index, cells in enumerate(filled) if cells and not is_remark(head[index])]
    if not rows:
        raise InputError("It is empty.")
    width = int(np.median([len(head[index]) for index in rows[len(rows) // 2 :]]))
    used = {at for index in rows[len(rows) // 2 :] for at in filled[index] if at < width}
    # pandas and R leave the name of a first column of row labels empty.
    spanning = [
        i for i in rows if filled[i] >= used - {0} or len(filled[i] & used) >= max(3, 0.7 * len(used))
    ]
    header = spanning[0] if spanning else rows[0]
    for index in spanning[1:20]:
        # In a narrow table, "Exported on, Monday" spans it too, but an empty row then follows.
        preamble = not filled[index - 1] and max(map(len, filled[:index])) <= 2
        if preamble and _heads_values(head[index], head[index + 1 : index + 4]):
            header = index
            break
    if _is_data(head[header]) or (header > rows[0] and _is_short_data(head[header])):
        if header == rows[0]:
            raise InputError("Its first row holds numbers, not column names. Add a header row.")
        header = rows[rows.index(header) - 1]
    if header > rows[0]:
        logger.info(
            "Skipped what stands above the header, starting %s.", quote(" ".join(head[rows[0]]).strip())
        )
    return header


def is_remark(row: Sequence[str]) -> bool:
    """Whether a row is a lone comment or a code fence."""
    return len(row) == 1 and row[0].startswith(("# ", "##", "```"))


def _heads_values(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    words = not any(_VALUE.fullmatch(cell.strip()) or fold(cell) in MISSING_WORDS - {""} for cell in row)
    return words and any(_VALUE.fullmatch(cell.strip()) for other in below for cell in other)


def _is_data(row: Sequence[str]) -> bool:
    """Whether a row is mostly numbers that, unlike 0, 1, 2, years or wavelengths, are in no order."""
    cells = [cell.strip() for cell in row if cell.strip()]
    numbers = [float(cell) for cell in cells if _DECIMAL.fullmatch(cell)]
    ordered = abs(np.sign(np.diff(numbers)).sum()) > 0.9 * (len(numbers) - 1)
    return len(numbers) > max(1, len(cells) / 2) and not ordered


def _is_short_data(row: Sequence[str]) -> bool:
    """Whether a row is too few values to be years or wavelengths, as when 1,5 is split at its comma."""
    return len(row) <= 3 and all(_VALUE.fullmatch(cell.strip()) for cell in row)


def make_page(
    header: Sequence[str], frame: pd.DataFrame, place: Callable[[int], str], separator: str = ""
) -> Page:
    """Name the columns, and drop empty rows, repeated headers, units, totals and unnamed empty columns."""
    titles = [" ".join(title.split()) for title in header]
    kept = [at for at, title in enumerate(titles) if title or not _blank(frame.iloc[:, at]).all()]
    frame = frame if len(kept) == len(titles) else frame.iloc[:, kept]
    frame.columns = pd.Index(unique_names([titles[at] or f"Unnamed: {at}" for at in kept]))
    dropped = np.zeros(len(frame), dtype=bool)
    dropped[_rows_where(frame, lambda at, column: _blank(column))] = True
    if len(kept) > 1:
        dropped[_rows_where(frame, lambda at, column: (column == header[kept[at]]).to_numpy(bool))] = True
    rows = np.flatnonzero(~dropped)
    if len(rows) and (inside := int(dropped[: rows[-1]].sum())):
        logger.info(
            "Skipped empty or repeated header rows: %d, first on %s.", inside, place(int(dropped.argmax()))
        )
    if len(rows) > 1 and _is_total(frame, rows[-1]):
        warn(f"Skipped {place(int(rows[-1]))}, which holds totals.")
        rows = rows[:-1]
    if len(rows) > 1 and _is_units(frame, rows[:20]):
        warn(f"Skipped {place(int(rows[0]))}, which holds units or dashes.")
        rows = rows[1:]
    if len(rows) < len(frame):
        frame = frame.take(rows).reset_index(drop=True)
    return Page(lambda row: place(int(rows[row])), separator, frame=frame)


def unique_names(titles: Sequence[str]) -> list[str]:
    """Number the repeats of a column name, with a warning."""
    names, taken = list(titles), set(titles)
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for at in np.flatnonzero(pd.Index(titles).duplicated()).tolist():
        while names[at] in taken:
            names[at] = f"{titles[at]} ({next(numbers[titles[at]])})"
    for title in numbers:
        warn(f"Several columns are named {quote(title)}. The later ones were numbered (2) and up.")
    return names


def _blank(column: pd.Series) -> np.ndarray:
    gaps = column.isna().to_numpy()
    return gaps | column.str.isspace().to_numpy(bool) if isinstance(column.dtype, pd.StringDtype) else gaps


def _rows_where(frame: pd.DataFrame, test: Callable[[int, pd.Series], np.ndarray]) -> np.ndarray:
    """The rows whose every cell passes a test. The first column nearly always rules them all out."""
    rows = np.arange(len(frame))
    for at, name in enumerate(frame.columns):
        if not len(rows):
            break
        rows = rows[test(at, frame[name].take(rows) if at else frame[name])]
    return rows


def _is_units(frame: pd.DataFrame, rows: np.ndarray) -> bool:
    """Whether the first row holds nothing but dashes, or words that stand above columns of values."""
    words, has_dashes = [], False
    for _, column in frame.items():
        first, *below = column.array[rows]
        has_dashes |= bool(_text(first))
        if (word := _text(first)).strip("-–()[]") == "":
            continue
        values = [_VALUE.fullmatch(text) for text in map(_text, below) if text]
        if _HAS_AMOUNT.search(word) or not values or not all(values):
            return False
        words.append(word)
    if not words:
        return has_dashes  # They mean no unit, or a rule under the header.
    # One strange word in an otherwise empty row is more likely a typo.
    return len(words) > 1 or any(UNIT.fullmatch(word.strip("()[]")) for word in words)


def _text(cell: object) -> str:
    text = "" if pd.isna(cell) else str(cell).strip()
    return "" if fold(text) in MISSING_WORDS else text


def _is_total(frame: pd.DataFrame, row: int) -> bool:
    for _, column in frame.items():
        if pd.notna(first := column.iloc[row]):
            return bool(_TOTAL.fullmatch(fold(str(first))) and (column == first).sum() == 1)
    return False
