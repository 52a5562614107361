"""Inputs past the stated limits are refused by name."""

import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from kernwright import InputError, read_table
from kernwright.data import limits
from kernwright.data.columns.schema import Schema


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


def test_a_sheet_with_one_far_cell():
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["a", "b"])
    book.active["XFD1000000"] = 1
    book.save(stream)
    with pytest.raises(InputError, match="the limit is 100,000,000"):
        read_table(io.BytesIO(stream.getvalue()))
