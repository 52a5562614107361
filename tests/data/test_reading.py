"""One table, saved in every way that people save it, reads as the clean file does."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from kernwright import InputError, KernwrightWarning, read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = """\
town,day,price,rooms,sold
Zürich,2024-01-31,1234.5,3,true
Genève,2024-02-01,,1,false
Bern,2023-12-25,-20.25,12,true
"""
TABLE = pd.DataFrame(
    {
        "town": ["Zürich", "Genève", "Bern"],
        "day": np.array(["2024-01-31", "2024-02-01", "2023-12-25"], "M8[us]"),
        "price": [1234.5, np.nan, -20.25],
        "rooms": [3, 1, 12],
        "sold": [True, False, True],
    }
)


def read(content, **options):
    return read_table(io.BytesIO(content.encode() if isinstance(content, str) else content), **options)


def workbook(**sheets):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream, engine="openpyxl") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False)
    return stream.getvalue()


def json_lines():
    return TABLE.to_json(orient="records", lines=True, date_format="iso")


SAVED = {
    "clean": lambda: CLEAN,
    "tabs": lambda: CLEAN.replace(",", "\t"),
    "bars": lambda: CLEAN.replace(",", "|"),
    "semicolons and decimal commas": lambda: CLEAN.replace(",", ";").replace(".", ","),
    "aligned": lambda: TABLE.to_string(index=False, na_rep="?"),
    "Windows line ends": lambda: CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": lambda: CLEAN.replace("\n", "\r"),
    "no last line end": lambda: CLEAN.strip(),
    "Windows-1252": lambda: CLEAN.encode("cp1252"),
    "UTF-8 with a mark": lambda: CLEAN.encode("utf-8-sig"),
    "UTF-16": lambda: CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-32": lambda: CLEAN.encode("utf-32"),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "quoted": lambda: TABLE.to_csv(index=False, quoting=1),
    "stray spaces": lambda: CLEAN.replace(",", " , "),
    "title": lambda: "Sales, first quarter\n\n" + CLEAN,
    "padded title": lambda: "Sales,,,,\n,,,,\n" + CLEAN,
    "separator hint": lambda: "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": lambda: CLEAN.replace("\nBern", "\n\n,,,,\n  \nBern") + ",,,,\n\n",
    "empty last column": lambda: CLEAN.replace("\n", ",\n"),
    "header repeated": lambda: CLEAN.replace("Bern", "town,day,price,rooms,sold\nBern"),
    "question mark": lambda: CLEAN.replace(",,", ",?,"),
    "NA": lambda: CLEAN.replace(",,", ",NA,"),
    "a blank": lambda: CLEAN.replace(",,", ", ,"),
    "dollars": lambda: CLEAN.replace("1234.5", '"$1,234.50"').replace("-20.25", "($20.25)"),
    "capitals": lambda: CLEAN.replace("true", "TRUE").replace("false", "False"),
    "parquet": lambda: TABLE.to_parquet(),
    "gzipped parquet": lambda: gzip.compress(TABLE.to_parquet()),
    "JSON Lines": json_lines,
    "JSON Lines in a fence": lambda: f"```json\n// export\n{json_lines()}```\n",
    "JSON array": lambda: TABLE.to_json(orient="records", date_format="iso", indent=2),
    "workbook": lambda: workbook(sales=TABLE, empty=pd.DataFrame()),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_table(form):
    assert_frame_equal(read(SAVED[form]()), TABLE)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_a_long_file(encoding):
    table = read(("town,n\n" + "Bern,1\n" * 100_000 + "Zürich,2\n").encode(encoding))
    assert table.iloc[-2:].to_numpy().tolist() == [["Bern", 1], ["Zürich", 2]]


def test_a_path_and_standard_input_are_read(tmp_path, monkeypatch):
    (tmp_path / "täble [1].CSV").write_bytes(CLEAN.encode())
    assert_frame_equal(read_table(tmp_path / "täble [1].CSV"), TABLE)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert_frame_equal(read_table("-"), TABLE)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN + "Total,,1214.25,16,\n", "Skipped line 5, which holds totals"),
        (CLEAN.replace("Zürich", ",,$,,\nZürich"), "Skipped line 2, which holds units"),
        (CLEAN.replace("Zürich", "-,yyyy-mm-dd,[CHF/m2],count,\nZürich"), "line 2, which holds units"),
        (CLEAN.replace("Zürich", "----,---,-,,\nZürich"), "line 2, which holds units or dashes"),
        (CLEAN + "\nSource: the land registry\n", "Skipped the text below the table, from line 6"),
    ],
)
def test_rows_that_are_no_data_are_skipped_aloud(text, warning):
    with pytest.warns(KernwrightWarning, match=warning):
        assert_frame_equal(read(text), TABLE)


def test_a_first_row_of_labels_is_not_taken_for_units():
    with pytest.warns(KernwrightWarning, match="should hold a number"):
        assert len(read("doors,seats,safety\nmany,more,low\n2,4,high\n3,2,low\n")) == 3


def test_a_sheet_is_chosen_by_name_or_number():
    book = workbook(Old=TABLE.head(2), New=TABLE)
    assert_frame_equal(read(book, sheet="new"), TABLE)
    assert len(read(book, sheet=1)) == 2
    with pytest.raises(InputError, match=r"--sheet .*'Old', 'New'"):
        read(book)
    with pytest.raises(InputError, match="no sheet 'Newer'"):
        read(book, sheet="Newer")


def test_a_json_number_too_long_for_a_float_stays_a_code():
    assert read(f'{{"a": {"9" * 400}}}\n{{"a": 1}}')["a"].tolist() == ["9" * 400, "1"]


def test_repeated_names_are_numbered():
    with pytest.warns(KernwrightWarning, match="Several columns are named 'a'"):
        assert read("a,b,a\n1,2,3\n").to_dict("list") == {"a": [1], "b": [2], "a (2)": [3]}


def test_quoted_cells_keep_separators_quotes_and_line_breaks():
    table = read('note,n\n"a, b; c",1\n"say ""hi""",2\n"two\nlines",3\n')
    assert table["note"].tolist() == ["a, b; c", 'say "hi"', "two\nlines"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size\n1.5\n2.5\n", {"size": [1.5, 2.5]}),
        ("floor area\n10\n20\n", {"floor area": [10, 20]}),
        ("a;b\n1,5;2,5\n", {"a": [1.5], "b": [2.5]}),
        ("first name,last name\nAnn Mary,Le Roy\n", {"first name": ["Ann Mary"], "last name": ["Le Roy"]}),
        ("tags,n\na|b|c,1\nd|e|f,2\n", {"tags": ["a|b|c", "d|e|f"], "n": [1, 2]}),
        ("area, net;cost\n1,5;2,5\n3,5;4,5\n", {"area, net": [1.5, 3.5], "cost": [2.5, 4.5]}),
        ("0,1,2\n5,3,4\n", {"0": [5], "1": [3], "2": [4]}),
        (",a\n0,5\n1,6\n", {"Unnamed: 0": [0, 1], "a": [5, 6]}),
        ('pipe,n\n5" steel,1\n6" iron,2\n', {"pipe": ['5" steel', '6" iron'], "n": [1, 2]}),
    ],
)
def test_small_and_narrow_tables_find_their_separator(text, expected):
    assert read(text).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "It is empty"),
        ("size\n1,5\n2,5\n", "Line 2 has 2 cells.*--separator"),
        ("a,b\n", "no data rows"),
        ("5.1,3.5,1.4,7\n4.9,3.0,1.4,2\n", "Add a header row"),
        ("a,b,c\n1,2,3\n4,5,6\n4,5,6,7\n8,9,1\n", "Line 4 has 4 cells"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "quote opened on line 3"),
        ('{"a": 1}\n{"a": \n', "not valid JSON"),
        ('{"a": "b"}\n{"a": "\\ud800"}', "line 2 has half of an escaped character"),
        (bytes(range(256)) * 4, "Save it as CSV in UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "gzip file is damaged"),
        (TABLE.to_parquet()[:-20], "Parquet file is damaged"),
        (b"PK\x03\x04" + bytes(100), "cannot be opened as a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_an_unreadable_file_is_refused_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.csv\. No such file"):
        read_table(tmp_path / "nowhere.csv")
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path)


def test_a_workbooks_error_cells_are_missing_and_named():
    broken = pd.DataFrame({"a": [1, 2, 3], "rate": [0.5, "#DIV/0!", "#REF!"]})
    data = workbook(clean=TABLE, broken=broken)
    with pytest.warns(KernwrightWarning, match="'broken' has an error such as #DIV/0! in 2 cells, first B3"):
        found = read_table(io.BytesIO(data), sheet="broken")
    np.testing.assert_array_equal(found["rate"], [0.5, np.nan, np.nan])
    assert len(read_table(io.BytesIO(data), sheet="clean")) == 3
