"""What is done with each kind of column, at fitting and at prediction."""

import datetime
import decimal
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kernwright import InputError
from kernwright.data.columns.labels import labels_from_json, labels_to_json
from kernwright.data.columns.schema import Schema
from kernwright.data.rows.leakage import giveaway_columns
from kernwright.data.rows.targets import infer_task

N = 120


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    words = np.array(["good", "cheap", "slow", "large", "broken", "clean", "noisy", "new", "old"])
    return pd.DataFrame(
        {
            "size": rng.normal(size=N),
            "count": pd.array([None, *rng.integers(0, 9, N - 1)], "Int64"),
            "colour": rng.choice(["red", "green", "blue"], N),
            "grade": pd.Categorical(rng.choice(["low", "high"], N), ["low", "high"], ordered=True),
            "owner": rng.random(N) < 0.5,
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20_000, N), "h"),
            "wait": pd.to_timedelta(rng.integers(0, 999, N), "s"),
            "review": [" ".join(rng.choice(words, 4)) for _ in range(N)],
            "key": [f"K-{row:05d}" for row in range(N)],
            "CustomerID": np.arange(N) + 1000,
            "zip": rng.choice([10001, 60601, 94105], N),
            "same": 1.0,
            "nothing": np.nan,
        }
    )


@pytest.fixture(scope="module")
def schema(table):
    return Schema.infer(table)


def test_each_column_gets_its_kind(schema):
    kinds = "number number category ordered boolean date duration text identifier identifier category"
    assert schema.describe()["kind"].tolist() == [*kinds.split(), "constant", "empty"]
    assert (
        schema.describe()
        .loc[["key", "CustomerID", "same", "nothing"], "note"]
        .str.startswith("left out")
        .all()
    )


def test_a_date_is_a_trend_and_cycles(table):
    schema = Schema.infer(table[["when"]])
    assert [it.role for it in schema.features] == ["trend", *["cycle"] * 5]
    stamp = pd.Timestamp("2024-07-03 18:00")
    [[days, hour, weekday, day, sine, cosine]] = schema.encode(pd.DataFrame({"when": [stamp]}))
    assert (days, hour, weekday, day) == (stamp.timestamp() / 86_400, 18, stamp.weekday(), 3)
    assert (sine, cosine) == pytest.approx((0, -1), abs=0.04)


def test_monthly_dates_get_no_weekday():
    schema = Schema.infer(pd.DataFrame({"month": pd.date_range("2020", periods=40, freq="MS")}))
    assert [it.name for it in schema.features] == ["month", "month (year sin)", "month (year cos)"]


def test_text_is_its_length_its_common_words_and_itself(table):
    schema = Schema.infer(table[["review"]])
    x = schema.encode(pd.DataFrame({"review": ["Very GOOD, if slow"]}))
    assert schema.decode(x).review[0] == "Very GOOD, if slow"
    found = {it.name: value for it, value in zip(schema.features, x[0], strict=True) if value > 0}
    assert found == {"review (words)": 4, 'review (has "good")': 1, 'review (has "slow")': 1}


def test_decoding_gives_back_the_cells(table, schema):
    decoded = schema.decode(schema.encode(table))
    for name in ("size", "colour", "grade", "owner", "when", "wait", "zip"):
        assert decoded[name].tolist() == table[name].tolist()


def test_a_saved_schema_encodes_alike(table, schema):
    saved = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    np.testing.assert_array_equal(saved.encode(table), schema.encode(table))


def test_other_containers_encode_alike(table, schema):
    expected = schema.encode(table)
    for other in (pl.from_pandas(table), table.astype(object), table.to_numpy(), table.astype(str)):
        np.testing.assert_allclose(schema.encode(other), expected, rtol=1e-12)
    np.testing.assert_array_equal(schema.encode(table.convert_dtypes(dtype_backend="pyarrow")), expected)


def test_spellings_of_a_category_are_one_level():
    schema = Schema.infer(pd.DataFrame({"a": ["Café", "café ", "CAFE\u0301", "Tea", "tea.", "Café", "?"]}))
    assert schema.features[0].levels == 2
    new = pd.DataFrame({"A": [" TEA", "café", "milk", None, "NA"]})
    np.testing.assert_array_equal(schema.encode(new)[:, 0], [1, 0, -1, np.nan, np.nan])


def test_a_name_is_found_however_its_words_are_joined():
    schema = Schema.infer(pd.DataFrame({"FloorArea": [1, 2]}))
    assert (
        schema.encode(pd.DataFrame({"floor_area": [3]}))
        == schema.encode(pd.DataFrame({"Floor Area": [3]}))
        == 3
    )
    with pytest.raises(InputError, match="could be 'floor area' or 'FLOOR-AREA'"):
        schema.encode(pd.DataFrame({"floor area": [3], "FLOOR-AREA": [4]}))


def test_a_hundred_thousand_postcodes_are_a_category():
    codes = pd.Series(np.arange(250_000) % 100_000).map("PC{:06d}".format)
    assert Schema.infer(codes.to_frame("area")).features[0].levels == 100_000


def test_options_take_names_or_positions(table):
    kinds = Schema.infer(table, categorical=["Count", 8], ignore=0).describe()["kind"]
    assert kinds[["size", "count", "key"]].tolist() == ["ignored", "category", "category"]
    with pytest.raises(InputError, match=r"no column 'colur' for ignore\. Did you mean 'colour'"):
        Schema.infer(table, ignore="colur")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1.0, np.inf]}), "'a' holds infinity, first in row 2"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Several columns are named 'a'"),
        (pd.DataFrame({"a": [[1], [2]]}), "'a' holds a list"),
        (pd.DataFrame({"a": [1j, 2j]}), "Complex data"),
        (np.zeros(3), "Reshape your data"),
        ([[1, 2], [3]], "different lengths"),
    ],
)
def test_what_is_no_table_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        Schema.infer(X)


def leaks(X, y, task):
    schema = Schema.infer(X)
    return [
        message.split("'")[1] for message in giveaway_columns(schema, schema.encode(X), np.asarray(y), task)
    ]


def test_a_column_that_gives_the_target_away_is_named():
    rng = np.random.default_rng(1)
    y = np.sort(rng.normal(size=600))
    X = pd.DataFrame({"useful": y + rng.normal(size=600), "noise": rng.integers(0, 300, 600).astype(str)})
    assert leaks(X, y, "regression") == leaks(X, y > 0, "classification") == []
    assert leaks(X.assign(day=pd.date_range("2020", periods=600)), y, "regression") == []
    assert leaks(X.assign(logged=np.exp(y)), y, "regression") == ["logged"]
    assert leaks(X.assign(part=np.where(rng.random(600) < 0.3, y, 0)), y, "regression") == ["part"]
    assert leaks(X.assign(grade=np.sign(y) * rng.integers(1, 4, 600)), y > 0, "classification") == ["grade"]
    assert leaks(X.assign(refund=np.where(y > 0, rng.random(600), np.nan)), y > 0, "classification") == [
        "refund"
    ]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b", "a"], "classification"),
        ([True, False], "classification"),
        (["1", "2", "3"] * 9, "classification"),
        ([f"${n}.5M" for n in range(40)], "regression"),
        (list(range(1000, 200_000, 500)) * 6, "regression"),
        ([0.0, 1.0, np.nan, 1.0, 0.0], "classification"),
        ([0.5, 1.5, 0.5, 1.5], "regression"),
        (list(range(30)) * 3, "regression"),
    ],
)
def test_the_task_follows_from_the_target(y, task):
    assert infer_task(pd.Series(y)) == task


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["a", "b"]),
        pd.Index([2**62, -1]),
        pd.Index([0.5, np.inf]),
        pd.date_range("2024", periods=2),
        pd.date_range("2024", periods=2, tz="Europe/Paris"),
        pd.period_range("2024", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
        pd.Index([1, "1", None, b"x", datetime.date(2024, 1, 1), decimal.Decimal("1.10")], dtype=object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type_survive_json(labels):
    back = labels_from_json(json.loads(json.dumps(labels_to_json(labels), allow_nan=False)))
    assert back.dtype == np.asarray(labels).dtype
    assert back.tolist() == np.asarray(labels).tolist()
