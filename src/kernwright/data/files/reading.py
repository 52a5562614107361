"""`read_table`: a file in any supported format, as a frame of typed columns."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernwright.data.columns.frames import STYLES_KEY, WARNED_KEY, Frame, column_values
from kernwright.data.columns.levels import missing_words
from kernwright.data.columns.options import select
from kernwright.data.columns.schema import Schema
from kernwright.data.files.delimited import read_delimited
from kernwright.data.files.layout import Page
from kernwright.data.files.records import JSON_START, PARQUET_MAGIC, read_json, read_parquet
from kernwright.data.files.workbooks import OLE_MAGIC, ZIP_MAGIC, read_workbook
from kernwright.data.limits import MAX_CELL_BYTES, check_unpacked_size
from kernwright.data.names import quote
from kernwright.data.parsing.cells import MISSING_WORDS, Parsed, Style, as_text, buffers, map_columns
from kernwright.data.parsing.dates import with_zone
from kernwright.data.parsing.forms import read_values
from kernwright.errors import InputError, NoRowsError, one_warning

Source = str | os.PathLike[str] | IO[Any]
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]


@one_warning()
def read_table(
    source: Source,
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    text: str | Iterable[str] = (),
    like: Any = None,
) -> pd.DataFrame:
    """Read CSV, TSV, space-aligned text, Parquet, JSON Lines or a workbook, gzipped or not.

    The format is told from the content. Numbers, dates and booleans are typed however they are
    written, and a cell that reads two ways is refused with the option that settles it.

    Parameters
    ----------
    source : path, open file, or "-" for standard input
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1. Needed only if several hold tables.
    separator : str, optional
        The character between cells; a space means any run of blanks.
    decimal : {".", ","}, optional
        The decimal mark in cells such as ``1,234``, when the file does not show it.
    dayfirst : bool, optional
        Whether dates such as ``01/02/2024`` start with the day, when the file does not show it.
    text : names, optional
        Columns to leave exactly as they are written.
    like : fitted estimator, optional
        Read the model's columns as they were read in training, which a file of few rows needs.

    Examples
    --------
    >>> import io
    >>> read_table(io.StringIO("price;day\\n1.234,50 €;31.01.2024\\n")).iloc[0].tolist()
    [np.float64(1234.5), Timestamp('2024-01-31 00:00:00')]
    """
    page = read_page(source, sheet, separator, decimal, dayfirst)
    as_written = select(list(page.frame.columns), text, "text")
    if like is None:
        return type_page(page, text=as_written)
    schema = getattr(getattr(like, "model_", None), "schema", like)
    if not isinstance(schema, Schema):
        raise InputError(f"like must be a fitted kernwright estimator, not {quote(like)}.")
    return type_page_like(page, schema, text=as_written)


def read_page(
    source: Source, sheet: str | int | None, separator: str | None, decimal: str | None, dayfirst: bool | None
) -> Page:
    """Find the table in a file, leaving its text as text."""
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(
            f"The separator must be one character, and no quote or line end: got {quote(separator)}."
        )
    name = (
        os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", "the stream")
    )
    try:
        with _gunzipped(_open(source)) as stream:
            page = _read_format(stream, sheet, separator)
        if page.frame.empty:
            raise NoRowsError("It has no data rows.")
        _check_cell_lengths(page)
    except InputError as error:
        raise type(error)(f"Cannot read {'standard input' if name == '-' else name}. {error}") from error
    return replace(page, decimal=decimal, dayfirst=dayfirst)


def _open(source: Source) -> IO[bytes]:
    """A seekable stream of a file, an open file or "-" for standard input."""
    if not isinstance(source, str | os.PathLike):
        content = source.read()
        return io.BytesIO(content.encode() if isinstance(content, str) else content)
    if os.fspath(source) == "-":
        return _open(sys.stdin.buffer)
    try:
        path = Path(source).expanduser()
        return path.open("rb", buffering=0) if path.is_file() else io.BytesIO(path.read_bytes())
    except OSError as error:
        raise InputError(f"{error.strerror}.") from error


def _gunzipped(packed: IO[bytes]) -> IO[bytes]:
    """The stream itself, unless it is gzipped."""
    gzipped, size = packed.read(2) == b"\x1f\x8b", packed.seek(0, io.SEEK_END)
    packed.seek(0)
    if not gzipped:
        return packed
    unpacked = io.BytesIO()
    try:
        with packed, gzip.open(packed) as stream:
            while unpacked.write(stream.read(2**24)):
                check_unpacked_size(unpacked.tell(), size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged or cut short ({error}).") from error
    unpacked.seek(0)
    return unpacked


def _read_format(stream: IO[bytes], sheet: str | int | None, separator: str | None) -> Page:
    start = stream.read(200)
    stream.seek(0)
    if start.startswith((ZIP_MAGIC, OLE_MAGIC)):
        return read_workbook(stream.read(), sheet)
    if sheet is not None:
        raise InputError("It is not a workbook, so it has no sheets to choose from.")
    if start.startswith(PARQUET_MAGIC) and b"\0" in start:
        return read_parquet(stream)
    utf8 = _as_utf8(stream.read())
    return read_json(utf8.decode()) if JSON_START.match(utf8) else read_delimited(utf8, separator)


def _as_utf8(data: bytes) -> bytes:
    """Recode text from one of the encodings that spreadsheets write."""
    sample = data[:4096] if data.isascii() else data  # Decoding it all would slow a large file by a third.
    # These encodings are told apart by which of them decodes. Judging how natural the text looks
    # would only reject tables full of symbols, so that judgement is given a single character.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=100.0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or str(match).count("\0", 0, 4096) > 2 + min(len(data), 4096) / 100:
        raise InputError(
            "It is not Parquet, a workbook, or text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. "
            "Save it as CSV in UTF-8."
        )
    return data if match.encoding in ("ascii", "utf_8") and not match.bom else str(match).encode()


def _check_cell_lengths(page: Page) -> None:
    for name, cells in page.frame.items():
        if pd.api.types.infer_dtype(cells) == "string":
            lengths = np.diff(buffers(as_text(name, column_values(cells)))[0])
            if lengths.max() > MAX_CELL_BYTES:
                raise InputError(
                    f"A cell of column {quote(name)} on {page.place(int(lengths.argmax()))} is longer than "
                    f"the limit of {MAX_CELL_BYTES:,} bytes."
                )


@one_warning()
def type_page_like(
    page: Page, schema: Schema, *, text: Collection[str] = (), numbers: Collection[str] = ()
) -> pd.DataFrame:
    """Type a page for a fitted model. Nothing is asked of the columns that it does not use."""
    names = list(page.frame.columns)
    used = schema.needed_in(names)
    styles = {name: column.style for name, column in used.items() if column.style}
    styles |= dict.fromkeys(numbers, Style("number"))
    as_written = {*text, *(name for name in used if name not in styles)}
    optional = set(names) - set(styles)
    frame = type_page(page, text=as_written, styles=styles, optional=optional)
    written = Frame((), frame).styles()
    warned = [
        column.name
        for name, column in used.items()
        if column.warn_of_surprise(name, column_values(frame[name]), written.get(name), page.place)
    ]
    if warned:  # So that the model does not say it again.
        frame.attrs[WARNED_KEY] = json.dumps(warned)
    return frame


def type_page(
    page: Page,
    *,
    text: Collection[str] = (),
    styles: Mapping[str, Style] | None = None,
    optional: Collection[str] = (),
) -> pd.DataFrame:
    """Type a page's columns. Those in `text` are left alone, as are those in `optional` that are unclear."""
    if page.decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {quote(page.decimal)}.")
    columns, styles = {name: column_values(cells) for name, cells in page.frame.items()}, styles or {}
    untyped = {
        name: cells
        for name, cells in columns.items()
        if name not in text and (name in styles or _holds_text(cells))
    }
    found = read_values(untyped, styles, replace(page, optional=optional))

    def finish(name: str) -> Any:
        return _typed(found[name]) if name in found else _tidy_words(as_text(name, untyped[name])).to_pandas()

    columns.update(zip(untyped, map_columns(finish, untyped, rows=len(page.frame)), strict=True))
    frame = pd.DataFrame(columns, copy=False)
    if written := {name: vars(it.style) for name, it in found.items() if it.style != Style(it.style.kind)}:
        frame.attrs[STYLES_KEY] = json.dumps(written)
    return frame


def _holds_text(cells: Any) -> bool:
    if cells.dtype == object:
        return not any(isinstance(cell, np.ndarray | dict | list) for cell in cells[pd.notna(cells)][:1])
    return isinstance(cells.dtype, pd.StringDtype)


def _typed(parsed: Parsed) -> Any:
    """The values as a column of the pandas type for their kind."""
    values, style = parsed.values, parsed.style
    if style.kind == "date":
        return with_zone(pd.DatetimeIndex(values), style).array
    if style.kind == "boolean":
        gaps = np.isnan(values)
        return pd.arrays.BooleanArray(values == 1, gaps) if gaps.any() else values == 1
    if style.kind == "clock":
        return pd.to_timedelta(np.round(values * 3_600_000), unit="ms").array
    if style.kind == "duration":
        return pd.to_timedelta(values, unit="s").array
    if values.dtype.kind == "f" and (values == values.round()).all() and np.abs(values).max() < 2**53:
        return values.astype(np.int64)
    # Arrow lends its memory read-only, and users expect to be able to edit a frame.
    return values if values.flags.writeable else values.copy()


def _tidy_words(cells: pa.Array) -> pa.Array:
    """Trim labels, and null those that mean a missing value."""
    coded = cells.dictionary_encode()
    labels = pc.utf8_trim_whitespace(coded.dictionary)
    lowered = pc.ascii_lower(labels)
    gaps = MISSING_WORDS
    if pc.equal(lowered, "na").true_count:
        gaps = missing_words(lowered.drop_null().unique()[:10_000].to_pylist())
    tidy = pc.if_else(pc.is_in(lowered, pa.array(gaps, pa.large_string())), None, labels)
    return cells if tidy.equals(coded.dictionary) else tidy.take(coded.indices)
