"""Reading one sheet of an Excel or OpenDocument workbook."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import reduce
from typing import IO
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from kernwright.data.files.layout import HEAD_ROWS, Page, find_header, make_page
from kernwright.data.limits import ALWAYS_READ_CELLS, MAX_SHEET_CELLS, check_unpacked_size, check_width
from kernwright.data.names import listing, match_names, quote
from kernwright.data.parsing.cells import cell_text
from kernwright.errors import InputError, warn

ZIP_MAGIC, OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,3})(\d+)["'][^>/]*>(?!</)""")
_ERROR_CELL = re.compile(rb'<(?:\w+:)?c (?=[^>]*\bt="e")[^>]*?\br="(\w+)"')
_BROKEN_ARCHIVE = (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, ElementTree.ParseError)
_BOOK_PARTS = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(data: bytes, sheet: str | int | None) -> Page:
    """Read the named or numbered sheet (1 is the first), or else the only one that holds a table."""
    try:
        if data.startswith(ZIP_MAGIC):
            _check_archive(data)
        chosen = _choose(CalamineWorkbook.from_filelike(io.BytesIO(data)), sheet)
        check_width(chosen.width)
        # Empty rows are dropped as they come, since a stray cell may be a million rows down.
        rows = {
            at: row
            for at, row in enumerate(chosen.iter_rows() if chosen.width else (), 1)
            if row.count("") < len(row)
        }
        errors = _error_cells(data, chosen.name) if data.startswith(ZIP_MAGIC) else []
    except (CalamineError, *_BROKEN_ARCHIVE) as error:
        raise InputError(
            f"It cannot be opened as a workbook ({error}). If it is an archive or has a password, "
            "save the table by itself first."
        ) from error
    if errors:
        count = "1 cell" if len(errors) == 1 else f"{len(errors):,} cells"
        message = f"Sheet {quote(chosen.name)} has an error such as #DIV/0! in {count}, first {errors[0]}."
        warn(f"{message} Taken as missing.")
    blank = [""] * len(next(iter(rows.values()), ()))
    top = min(rows, default=1)
    head = [[cell_text("", cell) for cell in rows.get(at, blank)] for at in range(top, top + HEAD_ROWS)]
    header = find_header(head)
    numbers = [at for at in rows if at > top + header]
    cells = [[_as_shown(cell) for cell in rows.pop(at)] for at in numbers]
    frame = pd.DataFrame(cells, columns=range(len(blank)), dtype=object).infer_objects()
    return make_page(head[header], frame, lambda row: f"row {numbers[row]} of sheet {quote(chosen.name)}")


def _error_cells(data: bytes, name: str) -> list[str]:
    """Where an .xlsx sheet's formulas failed. The reader gives those cells as empty ones."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        try:
            book, links = (ElementTree.fromstring(archive.read(part)) for part in _BOOK_PARTS)
            [sheet] = (it for it in book.iterfind(".//{*}sheet") if it.get("name") == name)
            [part] = (it.attrib["Target"] for it in links if it.get("Id") in sheet.attrib.values())
            cells = archive.read(posixpath.join("/xl", part).lstrip("/"))
        except (KeyError, ValueError, ElementTree.ParseError):
            return []  # Another format's archive.
    return [cell.decode() for cell in _ERROR_CELL.findall(cells)] if b' t="e"' in cells else []


def _as_shown(cell: object) -> object:
    """A workbook stores every number as a float, but shows 1001 and not 1001.0."""
    if cell == "":
        return None
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def _check_archive(data: bytes) -> None:
    """Refuse what would fill the memory: the reader takes 32 bytes for each cell that a sheet spans."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_unpacked_size(unpacked := sum(entry.file_size for entry in archive.infolist()), len(data))
        spans: list[tuple[int, int]] = []
        for entry in (entry for entry in archive.infolist() if not entry.flag_bits & 1):  # Not encrypted.
            if entry.filename == "content.xml":
                spans += _ods_spans(archive.open(entry))
            elif "worksheets/" in entry.filename:
                spans.append(_xlsx_span(archive.read(entry)))
    # A filled cell takes many bytes of the file, so more cells than bytes are nearly all empty.
    area = sum(rows * columns for rows, columns in spans)
    if area > (limit := min(MAX_SHEET_CELLS, max(ALWAYS_READ_CELLS, unpacked))):
        rows, columns = max(spans, key=lambda span: span[0] * span[1])
        raise InputError(
            f"A sheet reaches row {rows:,} and column {columns:,}, so it spans {area:,} cells. The limit for "
            f"a workbook of its size is {limit:,}. Delete the stray cells far from the table."
        )


def _xlsx_span(sheet: bytes) -> tuple[int, int]:
    """The last row and column that hold a value. The size that a sheet states may be wrong either way."""
    rows, columns = 0, set()
    for cell in _FILLED_CELL.finditer(sheet):
        rows = max(rows, int(cell[2]))
        columns.add(cell[1])
    return rows, max((reduce(lambda n, letter: n * 26 + letter - 64, it, 0) for it in columns), default=0)


def _ods_spans(content: IO[bytes]) -> Iterator[tuple[int, int]]:
    """The same for each OpenDocument sheet, in which one element may stand for many rows or cells."""
    row = column = rows = columns = 0
    for _, element in ElementTree.iterparse(content):
        if element.tag in (f"{_ODS}table-cell", f"{_ODS}covered-table-cell"):
            column += int(element.get(f"{_ODS}number-columns-repeated", 1))
            columns = max(columns, column) if len(element) else columns
        elif element.tag == f"{_ODS}table-row":
            row, column = row + int(element.get(f"{_ODS}number-rows-repeated", 1)), 0
            rows = row if any(map(len, element)) else rows
            element.clear()
        elif element.tag == f"{_ODS}table":
            yield rows, columns
            row = rows = columns = 0


def _choose(book: CalamineWorkbook, sheet: str | int | None) -> CalamineSheet:
    names = book.sheet_names
    if sheet is not None:
        if isinstance(sheet, str) and (found := match_names([sheet], names)):
            return book.get_sheet_by_index(found[sheet])
        if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
            return book.get_sheet_by_index(int(sheet) - 1)
        raise InputError(
            f"It has no sheet {quote(sheet)}. Its sheets, numbered from 1, are {listing(names)}."
        )
    sheets = [
        book.get_sheet_by_name(entry.name)
        for entry in book.sheets_metadata
        if entry.typ == SheetTypeEnum.WorkSheet and entry.visible == SheetVisibleEnum.Visible
    ]
    filled = [found for found in sheets if found.height > 1]
    tables = [found for found in filled if found.width > 1] or filled or sheets[:1]
    if len(tables) != 1:
        offered = [found.name for found in tables] or names
        raise InputError(f"Choose a sheet with --sheet (sheet= in Python): {listing(offered)}.")
    return tables[0]
