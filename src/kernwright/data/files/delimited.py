"""Reading CSV, TSV and space-aligned text into columns of text."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kernwright.data.files.layout import HEAD_ROWS, Page, check_width, find_header, is_remark, make_page
from kernwright.data.limits import MAX_CELL_BYTES
from kernwright.data.names import quote
from kernwright.data.parsing.cells import buffers, map_columns
from kernwright.errors import InputError, KernwrightWarning

Record = tuple[int, list[str]]  # The line that a row starts on, and its cells.
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_QUOTED = re.compile(r'(?:^|(?<=[,;|\s]))"(?:[^"]|"")*"')
_EXCEL_HINT = re.compile(rb'"?sep=(.)"?[ \t]*(?=[\r\n])')
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SAMPLE_BYTES = 200_000
_BATCH_CELLS = 1_000_000


def read_delimited(text: bytes, separator: str | None) -> Page:
    """Split UTF-8 text into a header and columns. The separator " " means any blanks."""
    if hint := _EXCEL_HINT.match(text):
        text, separator = text[hint.end() :], separator or hint[1].decode()
    separator = separator or _separator(text[:_SAMPLE_BYTES].decode(errors="ignore"))
    head = list(islice(_records(text, separator), HEAD_ROWS))
    check_width(max((len(cells) for _, cells in head), default=0))
    at = find_header([cells for _, cells in head])
    header = head[at][1]
    start = head[at + 1][0] if at + 1 < len(head) else None
    width = len(header)
    if start is None:
        raise InputError("It has no data rows.")
    if columns := _split_quickly(text, separator, start, width):
        return make_page(header, [c.to_pandas() for c in columns], _finder(text, separator, start), separator)
    columns, lines = _split_carefully(text, separator, start, width)
    return make_page(header, [c.to_pandas() for c in columns], lambda row: f"line {lines[row]}", separator)


def _separator(text: str) -> str:
    import clevercsv  # It takes a third of a second to import, and only files need it.

    # What is quoted, and how far columns are padded, says nothing of the separator.
    head = "".join(text.splitlines(keepends=True)[:200])
    sample = re.sub(r" [ \t]+", " ", _QUOTED.sub("q", head))
    lines = [line.strip(" ") for line in sample.splitlines() if line.strip()]
    lines = lines[: max(2, min(60, 40_000 // max(map(len, lines[:60]), default=1)))]
    del lines[10:-10]  # The header and some rows well below it are enough, and every line costs time.
    sample = re.sub(r"[^,;|\s\d.]+", "a", "\n".join(lines))
    # A mark that only the header has separates nothing: the table has one column.
    marks = [mark for mark in _SEPARATORS if any(mark in line for line in lines[1:])]
    if not marks:
        return ","
    if (dialect := clevercsv.Detector().detect(sample, delimiters=marks)) is None:
        raise InputError("Its separator is unclear. Name it with --separator (separator= in Python).")
    return dialect.delimiter or ","


def _records(text: bytes, separator: str, *, strict: bool = False) -> Iterator[Record]:
    lines = (match[0].decode() for match in _LINE.finditer(text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "limit" not in str(error):
            raise InputError(f"A quote opened on line {line} is not closed properly.") from error
        raise InputError(
            f"A cell on line {line} is longer than the limit of {MAX_CELL_BYTES:,} bytes, "
            "or a quote there is never closed."
        ) from error


def _split_quickly(text: bytes, separator: str, start: int, width: int) -> list[pa.Array]:
    """Split a regular table with Arrow. Anything irregular gives no columns, for a closer look."""
    offset = next(islice(_LINE.finditer(text), start - 1, None)).start()
    has_quotes = text.find(b'"', offset) >= 0  # Quotes slow Arrow down, and often only the header has them.
    if separator == " " or not separator.isascii() or (has_quotes and f'{separator} "'.encode() in text):
        return []
    data = pa.py_buffer(text)[offset:]
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**20),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return []
    columns = map_columns(pa.ChunkedArray.combine_chunks, table.columns, rows=len(table))
    # A line break inside a cell may be a quote that was never closed, swallowing the rows after it.
    if has_quotes and any(map(_has_line_break, columns)):
        return []
    return columns


def _has_line_break(cells: pa.Array) -> bool:
    data = buffers(cells)[1]
    return bool(data.min(initial=255) <= ord("\r") and ((data == ord("\n")) | (data == ord("\r"))).any())


def _finder(text: bytes, separator: str, start: int) -> Callable[[int], str]:
    """Name a row's line. Lines are counted only when a message needs one, and only that far."""
    rows = (line for line, cells in _records(text, separator) if line >= start and cells)
    lines: list[int] = []

    def place(row: int) -> str:
        lines.extend(islice(rows, max(0, row + 1 - len(lines))))
        return f"line {lines[row]}"

    return place


def _rows(text: bytes, separator: str, start: int, width: int) -> Iterator[Record]:
    """The data rows, each `width` cells long. Notes below the table are skipped; a ragged row is refused."""
    notes: list[Record] = []
    spans_lines = False
    for line, cells in _records(text, separator):
        if line < start or not "".join(cells).strip() or (width > 1 and is_remark(cells)):
            continue
        if len(cells) == 1 < width and len(notes) < 20:
            notes.append((line, cells))
            continue
        if notes or len(cells) < width or "".join(cells[width:]).strip():
            raise _ragged(notes[0] if notes else (line, cells), separator, width)
        spans_lines = spans_lines or any(mark in "".join(cells) for mark in "\r\n")
        yield line, cells[:width]
    if spans_lines or any("\n" in cells[0] or "\r" in cells[0] for _, cells in notes):
        for _ in _records(re.sub(rb'" +(?=[\r\n]|$)', b'"', text), separator, strict=True):
            pass
    if notes:
        message = f"Skipped the text below the table, from line {notes[0][0]}: {quote(notes[0][1][0])}."
        warnings.warn(message, KernwrightWarning, stacklevel=2)


def _ragged(record: Record, separator: str, width: int) -> InputError:
    line, cells = record
    return InputError(
        f"Line {line} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'} when split at "
        f"{_SEPARATORS.get(separator, repr(separator))}, but the header has {width}: "
        f"{quote(separator.join(cells))}. Correct the line, or name the right separator with --separator."
    )


def _split_carefully(text: bytes, separator: str, start: int, width: int) -> tuple[list[pa.Array], list[int]]:
    rows = _rows(text, separator, start, width)
    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, _BATCH_CELLS // width)):
        lines += [line for line, _ in batch]
        grid = np.array([cells for _, cells in batch], dtype=object)
        for column, cells in zip(chunks, grid.T, strict=True):
            column.append(pa.array(cells, pa.large_string(), mask=cells == ""))
    return [pa.chunked_array(column, pa.large_string()).combine_chunks() for column in chunks], lines
