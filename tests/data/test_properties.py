"""Seeded properties of the reader: any table comes back as it was saved, and no file crashes it."""

import csv
import datetime
import gzip
import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernwright import InputError, KernwrightWarning, read_table
from kernwright.data.columns.schema import Schema

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

KINDS = {
    "count": st.integers(-(10**9), 10**9),
    "amount": st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    "label": st.text("abéü ,;|'\"-", max_size=6).map(lambda text: f"k{text}z"),
    "day": st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)),
    "flag": st.booleans(),
}


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 8))
    kinds = draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4))
    columns = {"key": [f"r{row}" for row in range(rows)]}
    for at, kind in enumerate(kinds):
        rest = draw(st.lists(st.none() | KINDS[kind], min_size=rows - 1, max_size=rows - 1))
        columns[f"{kind} {at}"] = [draw(KINDS[kind]), *rest]
    return columns


STYLES = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'")]),
        "money": st.sampled_from(["{}", "{} €", "{}%"]),
        "date": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
        "gap": st.sampled_from(["", "?", "NA", " "]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "end": st.sampled_from(["\n", "\r\n"]),
        "title": st.sampled_from(["", "Monthly report\n\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "gzip": st.booleans(),
    }
)


def spell(cell, style):
    if cell is None:
        return style["gap"]
    if isinstance(cell, datetime.date):
        return cell.strftime(style["date"])
    if isinstance(cell, str | bool):
        return str(cell)
    text = style["money"].format(f"{cell:,.2f}") if isinstance(cell, float) else f"{cell:,}"
    return text.translate(dict(zip(map(ord, ".,"), style["marks"], strict=True)))


def save(columns, style):
    stream = io.StringIO(newline="")
    stream.write(style["title"])
    writer = csv.writer(
        stream, delimiter=style["separator"], quoting=style["quoting"], lineterminator=style["end"]
    )
    writer.writerow(columns)
    writer.writerows([spell(cell, style) for cell in row] for row in zip(*columns.values(), strict=True))
    data = stream.getvalue().encode(style["encoding"])
    return gzip.compress(data) if style["gzip"] else data


def cells(frame):
    def plain(cell):
        return None if pd.isna(cell) else cell.date() if isinstance(cell, pd.Timestamp) else cell

    return {name: [plain(cell) for cell in column.tolist()] for name, column in frame.items()}


@seeded
@given(tables(), STYLES)
def test_a_table_in_any_style_comes_back_or_names_the_flag_that_settles_it(columns, style):
    data = save(columns, style)
    flags = {"decimal": style["marks"][0], "dayfirst": style["date"].startswith("%d")}
    assert cells(read_table(io.BytesIO(data), **flags)) == columns
    # Outside a file of semicolons, a lone 1.234 is what programs write, and is read so.
    if style["marks"][1] == "." and style["separator"] != ";":
        return
    try:
        assert cells(read_table(io.BytesIO(data))) == columns
    except InputError as error:
        assert "--decimal" in str(error) or "--dayfirst" in str(error)


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_floats_come_back_exactly(values):
    text = "key,x\n" + "".join(f"r,{value!r}\n" for value in values)
    assert read_table(io.StringIO(text))["x"].tolist() == values


def read_or_refuse(data):
    """Whether a file was read. Anything but a table that encodes, or an `InputError`, fails the test."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", KernwrightWarning)
        try:
            frame = read_table(io.BytesIO(data))
            schema = Schema.from_json(json.loads(json.dumps(Schema.infer(frame).to_json())))
            assert schema.encode(frame).shape == (len(frame), len(schema.features))
        except InputError:
            return False
    return True


PIECES = ["1", "0", "23", ",", ",", ";", "\n", "\n", "\r", '"', " ", "\t", ".", "-", "/", ":", "e", "a", "€"]
PIECES += ["%", "(", ")", "2024-01-01", "12:30", "true", "NA", "inf", "{", "}", "٣", "\0", "\x0c", "#"]


@settings(seeded, max_examples=200)
@given(st.sampled_from(["", "a,b\n", "a\n"]), st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_is_read_or_refused(header, pieces):
    read_or_refuse((header + "".join(pieces)).encode())


@pytest.mark.parametrize("form", ["csv", "json", "parquet", "workbook"])
def test_a_damaged_file_is_read_or_refused(form):
    frame = pd.DataFrame({"a": [1.5, 2, 3], "b": list("xyx"), "c": pd.date_range("2024", periods=3)})
    stream = io.BytesIO()
    {
        "csv": lambda: frame.to_csv(stream),
        "json": lambda: frame.to_json(stream, orient="records", lines=True, date_format="iso"),
        "parquet": lambda: frame.to_parquet(stream),
        "workbook": lambda: frame.to_excel(stream, engine="openpyxl"),
    }[form]()
    data, rng = stream.getvalue(), np.random.default_rng(0)
    assert read_or_refuse(data)
    outcomes = set()
    for _ in range(20):
        at = rng.integers(len(data))
        outcomes.add(read_or_refuse(data[:at]))
        outcomes.add(read_or_refuse(data[:at] + rng.bytes(1) + data[at + 1 :]))
    assert False in outcomes
