"""Inputs past the stated limits are refused by name."""

import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from kernwright import InputError, read_table
from kernwright.data import limits
from kernwright.data.columns.schema import Schema
from kernwright.data.files import records


def test_too_many_columns():
    names = [f"c{at}" for at in range(limits.MAX_COLUMNS + 1)]
    csv = ",".join(names) + "\n" + ",".join("1" * len(names))
    record = "{" + ",".join(f'"{name}": 1' for name in names) + "}"
    for text in (csv, record):
        with pytest.raises(InputError, match="20,001 columns; the limit is 20,000"):
            read_table(io.StringIO(text))
    with pytest.raises(InputError, match="the limit is 20,000"):
        Schema.infer(np.zeros((2, len(names))))


@pytest.mark.parametrize("rows_before", [1, 200])
@pytest.mark.parametrize("size", [limits.MAX_CELL_BYTES + 1, 3_000_000])
def test_too_long_a_cell(rows_before, size):
    text = "a,b\n" + "1,x\n" * rows_before + f"2,{'y' * size}\n"
    with pytest.raises(InputError, match=f"on line {rows_before + 2} is longer than the limit of 100,000"):
        read_table(io.StringIO(text))


def test_a_cell_at_the_limit_is_read():
    cell = "y" * limits.MAX_CELL_BYTES
    assert read_table(io.StringIO(f"a,b\n1,x\n2,{cell}\n"))["b"].tolist() == ["x", cell]


def test_a_file_that_unpacks_too_far(monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1_000_000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", bytes(3_000_000))
    for packed in (gzip.compress(b"0,0\n" * 750_000), archive.getvalue()):
        with pytest.raises(InputError, match="unpacks to more than 1 MB"):
            read_table(io.BytesIO(packed))


def test_a_parquet_file_that_repeats_one_long_cell():
    cells, stream = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["y" * 90_000]), io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"a": cells}), stream, store_schema=False)
    with pytest.raises(InputError, match="unpacks to more than the limit of 4,000 MB"):
        read_table(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize("cells", [np.zeros(50_000), [[0.0] * 50] * 1000], ids=["numbers", "lists"])
def test_a_parquet_file_is_refused_for_its_size_before_it_is_read(cells, monkeypatch):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"a": cells}), stream)
    monkeypatch.setattr(records, "MAX_UNPACKED_BYTES", 399_000)
    monkeypatch.delattr(pyarrow.parquet.ParquetFile, "read")
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_table(io.BytesIO(stream.getvalue()))


def with_stray(cell):
    """A small workbook whose sheet understates its size."""
    book, saved, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [["a", "b"], *([n, n / 2] for n in range(30))]:
        book.active.append(row)
    book.active[cell] = 1
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1:B31"', old.read(name)))
    return io.BytesIO(changed.getvalue())


@pytest.mark.parametrize("cell", ["XFD1000000", "CU1000000", "K1000000"])
def test_a_sheet_with_one_far_cell_is_refused_with_its_place(cell):
    with pytest.raises(InputError, match=r"reaches row 1,000,000 and column .* Delete the stray cells"):
        read_table(with_stray(cell))


def test_a_sheet_with_a_stray_cell_straight_below_is_read():
    assert read_table(with_stray("A1000000"))["a"].tolist() == [*range(30), 1]


def test_an_opendocument_sheet_with_one_far_cell_is_refused():
    cell = "<table:table-cell><p/></table:table-cell>"
    content = (
        '<a xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><table:table>'
        f'<table:table-row>{cell}</table:table-row><table:table-row table:number-rows-repeated="999998"/>'
        f'<table:table-row><table:table-cell table:number-columns-repeated="89"/>{cell}</table:table-row>'
        "</table:table></a>"
    )
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as book:
        book.writestr("content.xml", content)
    with pytest.raises(InputError, match="reaches row 1,000,000 and column 90"):
        read_table(io.BytesIO(stream.getvalue()))
