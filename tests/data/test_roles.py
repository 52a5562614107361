"""Special codes, the exposure and monotone columns."""

import json

import numpy as np
import pandas as pd
import pytest

from kernwright.data.columns.schema import Schema
from kernwright.errors import InputError

NAN = np.nan


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "months": [3, -7, 12, NAN, -8],
            "years": [0.5, 1, 1, 0.25, 2],
            "region": ["north", "south", "north", "east", "south"],
            "start": pd.date_range("2020-01-01", periods=5, freq="100D"),
            "fixed": 1,
        }
    )


def test_each_special_code_has_an_indicator_and_no_number(table):
    schema = Schema.infer(table[["months"]], special_values={"Months": [-7, -8]})
    assert [(it.name, it.role) for it in schema.features] == [
        ("months", "value"),
        ("months (is -8)", "special"),
        ("months (is -7)", "special"),
        ("months (is missing)", "special"),
    ]
    expected = [[3, 0, 0, 0], [NAN, 0, 1, 0], [12, 0, 0, 0], [NAN, 0, 0, 1], [NAN, 1, 0, 0]]
    saved = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    np.testing.assert_array_equal(saved.encode(table), expected)
    np.testing.assert_array_equal(saved.decode(np.array(expected))["months"], table["months"])
    assert schema.describe().loc["months", "note"] == "special codes: -8 in 1, -7 in 1 rows; 1 missing"


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float32", "str", "category"])
def test_a_special_code_is_found_in_any_type_of_column(dtype):
    table = pd.DataFrame({"a": [1.5, -99.9, 2.5]}).astype(dtype)
    encoded = Schema.infer(table, special_values={"a": -99.9}).encode(table)
    np.testing.assert_array_equal(encoded[:, :2], [[1.5, 0], [NAN, 1], [2.5, 0]])


def test_the_exposure_is_read_but_is_no_feature(table):
    schema = Schema.from_json(Schema.infer(table, exposure="years").to_json())
    assert "years" not in {feature.column for feature in schema.features}
    assert schema.exposure(table.iloc[:, ::-1]).tolist() == [0.5, 1, 1, 0.25, 2]
    assert Schema.infer(table).exposure(table) is None
    with pytest.raises(InputError, match="needs the column 'years'"):
        schema.exposure(table.drop(columns="years"))


@pytest.mark.parametrize("bad", [0, -1, NAN, np.inf])
def test_an_impossible_exposure_is_refused_with_its_row(table, bad):
    schema = Schema.infer(table, exposure="years")
    table.loc[3, "years"] = bad
    with pytest.raises(InputError, match="'years' must be finite and above 0, but row 4"):
        schema.exposure(table)


def test_a_direction_holds_only_the_number(table):
    schema = Schema.infer(table, special_values={"months": [-7]})
    signs = schema.directions({"months": -1, 1: 1, "fixed": 1})
    assert {it.name: sign for it, sign in zip(schema.features, signs, strict=True) if sign} == {
        "months": -1,
        "years": 1,
    }


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"region": 1}, "'region' is not used as one"),
        ({"start": 1}, "'start' is not used as one"),
        ({"month": 1}, "Did you mean 'months'"),
        ({"months": 2}, "1 .rising."),
        (["months"], "must be a dict"),
    ],
)
def test_an_impossible_direction_is_refused(table, monotone, message):
    with pytest.raises(InputError, match=message):
        Schema.infer(table).directions(monotone)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"special_values": {"region": [1]}}, "'region' should hold a number"),
        ({"special_values": {"months": ["n/a"]}}, "finite numbers"),
        ({"special_values": {"months": [1]}, "categorical": "months"}, "both special_values and categorical"),
        ({"exposure": "start"}, "'start' should hold a number"),
        ({"exposure": ["years", "months"]}, "one column"),
        ({"exposure": "years", "time": "years"}, "both time and exposure"),
        ({"time": "region"}, "dates or numbers"),
    ],
)
def test_a_column_that_cannot_play_its_role_is_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        Schema.infer(table, **options)
