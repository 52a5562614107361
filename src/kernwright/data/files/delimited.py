"""Reading CSV, TSV and space-aligned text into columns of text."""

import csv
import io
import re
from bisect import bisect
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, islice

import pyarrow as pa
import pyarrow.csv

from kernwright.data.files.layout import HEAD_ROWS, Page, find_header, is_remark, make_page
from kernwright.data.limits import MAX_CELL_BYTES, check_width
from kernwright.data.names import quote
from kernwright.data.parsing.cells import buffers
from kernwright.errors import InputError, NoRowsError, warn

Record = tuple[int, list[str]]  # The line that a row starts on, and its cells.
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_EXCEL_HINT = re.compile(rb'"?sep=(.)"?[ \t]*(?=[\r\n])')
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SAMPLE_LINES, _SAMPLE_BYTES = 40, 20_000


def read_delimited(text: bytes, separator: str | None) -> Page:
    """Split UTF-8 text into a header and columns. The separator " " means any blanks."""
    if hint := _EXCEL_HINT.match(text):
        text, separator = text[hint.end() :], separator or hint[1].decode()
    separator = separator or _separator(text)
    head = list(islice(_records(text, separator), HEAD_ROWS))
    check_width(max((len(cells) for _, cells in head), default=0))
    at = find_header([cells for _, cells in head])
    if at + 1 == len(head):
        raise NoRowsError("It has no data rows.")
    header, start = head[at][1], head[at + 1][0]
    table, split_at = _split_as_given(text, separator, start, len(header)), separator
    if table is None:
        text, split_at = _regularized(text, separator, start, len(header)), ","
        table = _split(text, split_at, len(header), quoted=True, block_size=min(len(text), 2**30))

    @cache
    def lines() -> list[int]:  # Each row's. They are counted only if a message needs one.
        return [line for line, cells in _records(text, split_at) if line >= start and cells]

    return make_page(header, table.to_pandas(), lambda row: f"line {lines()[row]}", separator)


def _separator(text: bytes) -> str:
    import clevercsv  # It takes a third of a second to import, and only files need it.

    lines = [line[0].decode().replace("\0", "") for line in islice(_LINE.finditer(text), _SAMPLE_LINES)]
    del lines[2 + bisect(list(accumulate(map(len, lines))), _SAMPLE_BYTES) :]
    lines = [re.sub(r" [ \t]+", " ", line) for line in lines]  # Collapse runs of blanks used as padding.
    # A separator found only in the header is not one: the table has one column.
    if not (marks := [mark for mark in _SEPARATORS if mark in "".join(lines[1:])]):
        return ","
    if (dialect := clevercsv.Detector().detect("".join(lines), delimiters=marks)) is None:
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


def _split(rows: bytes | pa.Buffer, separator: str, width: int, *, quoted: bool, block_size: int) -> pa.Table:
    names = [str(position) for position in range(width)]
    types = dict.fromkeys(names, pa.large_string())
    return pyarrow.csv.read_csv(
        pa.BufferReader(rows),
        pyarrow.csv.ReadOptions(column_names=names, block_size=block_size),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted),
        pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    ).combine_chunks()


def _split_as_given(text: bytes, separator: str, start: int, width: int) -> pa.Table | None:
    """The rows from line `start` on, or None if anything about them is irregular."""
    offset = next(islice(_LINE.finditer(text), start - 1, None)).start()
    quoted = text.find(b'"', offset) >= 0  # Quotes slow Arrow down, and often only the header has them.
    if separator == " " or not separator.isascii() or (quoted and f'{separator} "'.encode() in text):
        return None
    try:
        table = _split(
            pa.py_buffer(text)[offset:], separator, width, quoted=quoted, block_size=max(2**20, 2**12 * width)
        )
    except pa.ArrowInvalid:
        return None
    # A line break inside a cell may be a quote that was never closed, swallowing the rows after it.
    contents = (buffers(chunk)[1].tobytes() for column in table.columns for chunk in column.chunks)
    return None if quoted and any(b"\n" in it or b"\r" in it for it in contents) else table


def _regularized(text: bytes, separator: str, start: int, width: int) -> bytes:
    """The data rows as standard CSV, each on the line that it had. A ragged row is refused."""
    notes: list[Record] = []  # Lone cells, which may only stand below the table.
    writer = csv.writer(out := io.StringIO())
    next_line, spans_lines = 1, False
    for line, cells in _records(text, separator):
        if line < start or not "".join(cells).strip() or (width > 1 and is_remark(cells)):
            continue
        if len(cells) == 1 < width and len(notes) < 20:
            notes.append((line, cells))
            continue
        if notes or len(cells) < width or "".join(cells[width:]).strip():
            line, cells = notes[0] if notes else (line, cells)
            raise InputError(
                f"Line {line} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'} when split at "
                f"{_SEPARATORS.get(separator, repr(separator))}, but the header has {width}: "
                f"{quote(separator.join(cells))}. "
                "Correct the line, or name the right separator with --separator."
            )
        out.write("\n" * (line - next_line))
        writer.writerow(cells[:width])
        breaks = len(re.findall(r"\r\n|\r|\n", " ".join(cells)))
        next_line, spans_lines = line + 1 + breaks, spans_lines or breaks > 0
    if spans_lines or any("\n" in cells[0] or "\r" in cells[0] for _, cells in notes):
        # A strict pass raises if a line break in a cell comes from a quote that is not closed.
        for _ in _records(re.sub(rb'" +(?=[\r\n]|$)', b'"', text), separator, strict=True):
            pass
    if notes:
        warn(f"Skipped the text below the table, from line {notes[0][0]}: {quote(notes[0][1][0])}.")
    return (out.getvalue() + "\n").encode()
