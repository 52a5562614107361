"""Reading one sheet of an Excel or OpenDocument workbook."""

import io
import posixpath
import re
import warnings
import zipfile
import zlib
from functools import reduce
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from kernwright.data.columns.frames import cell_text
from kernwright.data.files.layout import HEAD_ROWS, Page, check_width, find_header, make_page
from kernwright.data.files.sources import check_unpacked_size
from kernwright.data.limits import MAX_SHEET_CELLS
from kernwright.data.names import listing, match_names, quote
from kernwright.errors import InputError, KernwrightWarning

ZIP_MAGIC, OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_CELL_REFERENCE = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d+)"[^>/]*>')
_ERROR_CELL = re.compile(rb'<(?:\w+:)?c (?=[^>]*\bt="e")[^>]*?\br="(\w+)"')
_BOOK_PARTS = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d+)"')


def read_workbook(data: bytes, sheet: str | int | None) -> Page:
    """Read the named or numbered sheet (1 is the first), or else the only one that holds a table."""
    try:
        if data.startswith(ZIP_MAGIC):
            _check_archive(data)
        chosen = _choose(CalamineWorkbook.from_filelike(io.BytesIO(data)), sheet)
        rows = chosen.to_python()
        errors = _error_cells(data, chosen.name) if data.startswith(ZIP_MAGIC) else []
    except (CalamineError, zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError) as error:
        raise InputError(
            f"It cannot be opened as a workbook ({error}). If it is an archive or has a password, "
            "save the table by itself first."
        ) from error
    check_width(chosen.width)
    if errors:
        count = "1 cell" if len(errors) == 1 else f"{len(errors):,} cells"
        message = f"Sheet {quote(chosen.name)} has an error such as #DIV/0! in {count}, first {errors[0]}."
        warnings.warn(f"{message} Taken as missing.", KernwrightWarning, stacklevel=2)
    head = [[cell_text("", cell) for cell in row] for row in rows[:HEAD_ROWS]]
    at = find_header(head)
    grid = np.array(rows[at + 1 :], dtype=object).reshape(-1, len(head[at]))
    grid[grid == ""] = None
    first = (chosen.start or (0, 0))[0] + at + 2
    columns = [pd.Series([*map(_as_shown, cells)], dtype=object).infer_objects() for cells in grid.T]
    return make_page(head[at], columns, lambda row: f"row {first + row} of sheet {quote(chosen.name)}")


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
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def _check_archive(data: bytes) -> None:
    """Refuse what would fill the memory: the reader holds every cell up to a sheet's farthest one."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_unpacked_size(sum(entry.file_size for entry in archive.infolist()), len(data))
        for entry in archive.infolist():
            if entry.filename.startswith("xl/worksheets/sheet") and not entry.flag_bits & 1:
                with archive.open(entry) as part:
                    stated = _DIMENSION.search(part.read(4096))
                # The stated size also counts cells that are only formatted, so confirm it.
                if stated is None or _area([stated.groups()]) > MAX_SHEET_CELLS:
                    area = _area(_CELL_REFERENCE.findall(archive.read(entry)))
                    if area > MAX_SHEET_CELLS:
                        raise InputError(
                            f"A sheet spans {area:,} cells; the limit is {MAX_SHEET_CELLS:,}. "
                            "Delete the stray cells far from the table."
                        )


def _area(references: list[tuple[bytes, ...]]) -> int:
    letters = {column for column, _ in references}
    width = max((reduce(lambda n, letter: n * 26 + letter - 64, column, 0) for column in letters), default=0)
    return width * max((int(row) for _, row in references), default=0)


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
