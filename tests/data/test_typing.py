"""Numbers and dates as people write them, and the forms that read two ways."""

import io

import numpy as np
import pandas as pd
import pytest

from kernwright import InputError, KernwrightWarning, read_table
from kernwright.data.columns.schema import Schema

pytestmark = pytest.mark.filterwarnings("error")


def table(*cells, separator="\t", **options):
    lines = [f"x{separator}row", *(f'"{cell}"{separator}r' for cell in cells)]
    return read_table(io.StringIO("\n".join(lines)), **options)


def column(*cells, **options):
    return table(*cells, **options)["x"].tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1 234,5", "1\u00a0000", "2\u202f000"], [1234.5, 1000, 2000]),
        (["1'234.5", "12"], [1234.5, 12]),
        (["12,34,567.5", "1"], [1234567.5, 1]),
        (["$1,234", "-$5", "$-6", "($7.50)"], [1234, -5, -6, -7.5]),
        (["1.234,50 €", "3 €"], [1234.5, 3]),
        (["12%", "0.5 %", "-3%"], [12, 0.5, -3]),
        (["−1.5", "2.5-", "+3"], [-1.5, -2.5, 3]),
        (["1e3", "2.5E-2", ".5", "3."], [1000, 0.025, 0.5, 3]),
        (["1,5e3", "2,25"], [1500, 2.25]),
        (["１２", "3"], [12, 3]),
        (["3 kg", "4.5kg"], [3, 4.5]),
        (["$56.7M", "$537K", "$1.1bn", "-$2m", "($3.5 million)", "$9"], [567e5, 537e3, 11e8, -2e6, -35e5, 9]),
        (["1,2 Mio. €", "350 Tsd. €", "2 Mrd. €"], [12e5, 35e4, 2e9]),
        (["950", "1.2k", "3m", "2B", "4 lakh", "1.5万"], [950, 1200, 3e6, 2e9, 4e5, 15e3]),
        (["$5k", "$1,250K"], [5e3, 125e4]),
        (["5m", "1.5 m"], [5, 1.5]),
        (["3 MB", "1.5MB"], [3, 1.5]),
        ([f"{n} sq ft" for n in range(900, 920)], list(range(900, 920))),
        ([f"{n}.5 K" for n in range(270, 290)], [n + 0.5 for n in range(270, 290)]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["0.30000000000000004", "1e-320"], [0.30000000000000004, 1e-320]),
    ],
)
def test_numbers(cells, expected):
    assert column(*cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "90210", "00501"],
        ["1", "2", "3+", "3+", "1"],
        ["1.2.10", "1.2.11", "2.0.1"],
        ["10-19", "20-29", "30-39"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["US", "NA", "DE", "FR"],
        ["None", "Some", "Many"],
        ["1:٣0", "2:٣0"],
        ["0x1F", "0x20", "0xAB"],
        ["4K", "8K", "4K", "8K"],
        ["12", "12B", "14", "14B", "15"],
        ["1st", "2nd", "3rd"],
    ],
)
def test_codes_and_labels_stay_as_written(cells):
    assert column(*cells) == cells


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024/1/31", "2024-01-31"),
        ("31/01/2024", "2024-01-31"),
        ("1/31/24", "2024-01-31"),
        ("01.02.2024", "2024-02-01"),
        ("31 Jan 2024", "2024-01-31"),
        ("31-Jan-99", "1999-01-31"),
        ("Wednesday, January 31st, 2024", "2024-01-31"),
        ("2024年1月31日", "2024-01-31"),
        ("2024-01", "2024-01-01"),
        ("2024-01-31T13:05:09.25", "2024-01-31 13:05:09.25"),
        ("1/31/2024 12:05 AM", "2024-01-31 00:05"),
        ("1/31/2024, 1:05\u202fPM", "2024-01-31 13:05"),
        ("1/31/2024 12:05 pm", "2024-01-31 12:05"),
        ("2024-01-31 01:00+02:00", "2024-01-30 23:00Z"),
        ("9999-12-31", "9999-12-31"),
        ("12/31/9999 23:59:59", "9999-12-31 23:59:59"),
        ("31.01.2024 13:05:09,5", "2024-01-31 13:05:09.5"),
        ("Sept 5,2024 24:00", "2024-09-06"),
    ],
)
def test_dates(cell, expected):
    assert column(cell) == [pd.Timestamp(expected)]


@pytest.mark.parametrize(
    "years", [(1946,), (1946, 1985, 2005), range(1928, 1999), range(1990, 2034), range(1995, 2060), (2028,)]
)
@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y", "%d.%m.%y"])
def test_two_digit_years_stay_together_and_out_of_the_far_future(years, form):
    dates = [pd.Timestamp(year, 9, 24) for year in years]
    cells = [date.strftime(form) for date in dates]
    assert column(*cells) == dates
    for training in (table(*cells), pd.DataFrame({"x": cells}), pd.DataFrame({"x": dates})):
        if len(years) > 1:
            schema = Schema.from_json(Schema.infer(training).to_json())
            assert [column(cell, like=schema)[0] for cell in (cells[0], cells[-1])] == [dates[0], dates[-1]]


def test_a_multiplier_is_read_in_one_row_as_it_was_in_training():
    assert column("5m", like=Schema.infer(table("300k", "1.2m"))) == [5e6]
    assert column("5m", like=Schema.infer(table("1.5m", "3m"))) == [5]
    assert column("7 bar", like=Schema.infer(table(*(f"{n} bar" for n in range(20))))) == [7]
    np.testing.assert_array_equal(column("$1.5M", "-", "$2K"), [15e5, np.nan, 2e3])


def test_numbers_in_several_units_are_never_silently_a_category():
    sizes = pd.DataFrame({"size": [f"{n} {unit}" for n in range(1, 30) for unit in ("MB", "GB")]})
    with pytest.raises(InputError, match=r"'size' holds numbers with the suffixes .*--categorical"):
        Schema.infer(sizes)
    assert Schema.infer(sizes, categorical="size").features[0].levels == 58
    with pytest.warns(KernwrightWarning, match="'seat' holds numbers with the suffixes"):
        Schema.infer(pd.DataFrame({"seat": [f"{n}{letter}" for n in range(1, 9) for letter in "ACDF"]}))


def test_day_or_month_first_is_asked_unless_the_file_shows_it():
    with pytest.raises(InputError, match=r"line 2: '01/02/2024'.*--dayfirst or --monthfirst"):
        column("01/02/2024", "03/04/2024")
    assert column("01/02/2024", dayfirst=True) == [pd.Timestamp("2024-02-01")]
    assert column("01/02/2024", dayfirst=False) == [pd.Timestamp("2024-01-02")]
    assert column("01/02/2024", "13/02/2024")[0] == pd.Timestamp("2024-02-01")
    assert column("01/02/2024", "02/13/2024")[0] == pd.Timestamp("2024-01-02")
    with pytest.raises(InputError, match="--dayfirst"):
        column("01/02/2024", "13/02/2024", "02/13/2024")


def test_a_comma_that_reads_two_ways_is_asked():
    with pytest.raises(InputError, match=r"line 2: '1,234'.*--decimal"):
        column("1,234", "5,678")
    assert column("1,234", decimal=".") == [1234]
    assert column("1,234", decimal=",") == [1.234]
    assert column("1.234", decimal=",") == [1234]
    assert column("1.234", separator=",") == [1.234]
    with pytest.raises(InputError, match="--decimal"):
        column("1.234", separator=";")


def test_another_column_can_show_the_decimal_mark():
    assert read_table(io.StringIO("a;b\n1,234;0,5\n"))["a"].tolist() == [1.234]
    assert read_table(io.StringIO("a;b\n1,234;0.5\n"))["a"].tolist() == [1234]


@pytest.mark.parametrize("stray", ["twelve", "#DIV/0!", "about 3", "3 lb", "1.2.3", "٣"])
@pytest.mark.parametrize("rows", [5, 3000])
def test_a_stray_word_is_reported_with_its_line_and_the_column_stays_numbers(stray, rows):
    cells = [f"{row}.5 kg" for row in range(rows)]
    cells[-2] = stray
    with pytest.warns(KernwrightWarning, match=f"Column 'x' should hold a number.* on line {rows}\\."):
        values = column(*cells)
    np.testing.assert_array_equal(values[-3:], [rows - 2.5, np.nan, rows - 0.5])


def test_a_stray_is_placed_by_line_and_not_by_row():
    text = 'Title\n\nnote,x\n"two\nlines",1\n\nb,2\nc,oops\nd,4\n'
    with pytest.warns(KernwrightWarning, match="'oops' on line 8"):
        read_table(io.StringIO(text))


def test_an_impossible_date_is_a_stray():
    with pytest.warns(KernwrightWarning, match="should hold a date, but has '2023-02-30' on line 3"):
        assert pd.isna(column("2023-02-28", "2023-02-30", "2023-03-01")[1])


def test_one_row_is_read_as_the_training_table_was():
    schema = Schema.infer(
        read_table(io.StringIO("day;size;code\n31/01/2024;1,5;007\n02/03/2024;2,25;A1\n13/03/2024;3;A1\n"))
    )
    row = read_table(io.StringIO("CODE;Size;day;other\n7;1,234;01/02/2024;03/04/2024\n"), like=schema)
    decoded = schema.decode(schema.encode(row)).iloc[0].tolist()
    assert decoded == [pd.Timestamp("2024-02-01"), 1.234, "007"]


def test_a_file_in_another_style_overrules_the_training_style():
    schema = Schema.infer(table("1,5", "2,25", separator=";"))
    assert column("1,234.5", "2,000", separator=",", like=schema) == [1234.5, 2000]
    with pytest.raises(InputError, match="--decimal"):
        column("1,234", separator=",", like=schema)


def test_another_unit_at_prediction_is_refused():
    with pytest.raises(InputError, match=r"is in '€', but the model learned it in '\$'"):
        column("3 €", like=Schema.infer(table("$1", "$2")))


@pytest.mark.parametrize(
    ("training", "new", "warning"),
    [
        (["12%", "30%"], ["0.12"], "now looks like fractions"),
        (["0.12", "0.3"], ["12%"], "12% is read as 12"),
        (["red", "blue"], ["RED", "green"], "never saw in 1 row, first 'green' on line 3"),
        (["1", "2"], [""] * 20, "no value in any row"),
        (["2024-01-01 10:00", "2024-01-02 10:00"], ["2024-01-01 10:00Z"], "has time zones"),
    ],
)
def test_a_table_unlike_the_training_table_is_warned_of(training, new, warning):
    schema = Schema.infer(table(*training))
    with pytest.warns(KernwrightWarning, match=warning):
        column(*new, like=schema)


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["1 days 04:48:00", "0 days 00:30:00.000000", "-1 days +23:00:00"], [28.8, 0.5, -1]),
        (["1 day, 4:48:00", "0:30:00", "-1 day, 23:00:00"], [28.8, 0.5, -1]),
        (["37:06:00", "100:00:00", "-1:30:00"], [37.1, 100, -1.5]),
        ([*["13:30"] * 300, "37:06"], [*[13.5] * 300, 37.1]),
        (["1h 30min", "2h", "3h", "90s", "2 days 3 hours"], [1.5, 2, 3, 0.025, 51]),
        (["PT1H30M", "P1DT1H", "PT1.8S"], [1.5, 25, 0.0005]),
    ],
)
def test_durations(cells, hours):
    np.testing.assert_allclose([span.total_seconds() / 3600 for span in column(*cells)], hours)
    written = pd.DataFrame({"x": cells})
    schema = Schema.infer(written)
    assert schema.describe().loc["x", "kind"] == "duration"
    np.testing.assert_allclose(schema.encode(written[-1:])[0], 3600 * hours[-1])
