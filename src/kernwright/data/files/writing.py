"""Writing CSV in which text stays text when a spreadsheet opens it."""

import csv
import re
import unicodedata
from typing import IO

import pandas as pd

_PHONE = re.compile(r"\+(?:[ ()./-]*\d){7,15}")
# The formulas that a sign can start.
_RUNNABLE = re.compile(
    r"[|!\[]"  # A link to a program, a sheet or a file.
    r"|^(?=.*\()(?=.*[^\W\d])"  # A function call.
    r"|(?<![\w.])\$?[a-z]{1,3}\$?\d+\b|^[-+@\s]+[^\W\d]\S*$"  # A reference to a cell, or a name.
    r"|[\d)%\"]\s*[-+*/^&=<>]+\s*[\d(.\"]",  # Arithmetic.
    re.IGNORECASE | re.DOTALL,
)
_BATCH_ROWS = 50_000


def as_inert_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run. Other text is left as it is."""
    if not isinstance(cell, str) or cell.lstrip()[:1] not in ("=", "+", "-", "@", "＝", "＋", "－", "＠"):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip()
    runs = text.strip("=<>") if text[0] == "=" else _RUNNABLE.search(text) and not _PHONE.fullmatch(text)
    return f"'{cell}" if runs else cell


class _UnixLines:
    """The csv module quotes a carriage return only if its line ending has one, so end lines afterwards."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, line: str) -> int:
        return self._stream.write(line[:-2] + "\n")


def write_csv(frame: pd.DataFrame, stream: IO[str], *, header: bool = True) -> None:
    """Write a frame without its index, floats in full and missing cells empty."""
    writer = csv.writer(_UnixLines(stream), lineterminator="\r\n")
    if header:
        writer.writerow([as_inert_text(str(name)) for name in frame.columns])
    for start in range(0, len(frame), _BATCH_ROWS):
        batch = frame.iloc[start : start + _BATCH_ROWS]
        writer.writerows(zip(*(_cells(column) for _, column in batch.items()), strict=True))


def _cells(column: pd.Series) -> list[object]:
    if column.dtype.kind == "M" or column.dtype == "float32":
        cells = column.astype(str).where(column.notna(), "")
    else:
        cells = column.astype(object).where(column.notna(), "")
    return cells.tolist() if column.dtype.kind in "fiubM" else [*map(as_inert_text, cells)]
