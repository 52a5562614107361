"""Dates in a time zone, and dates that stand for "never"."""

import io

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

import kernwright as kw
from kernwright.data.columns.schema import Schema

HOURS = pd.date_range("2023-03-01", "2023-12-01", freq="7h", tz="Europe/Berlin")


def saved(frame):
    return Schema.from_json(Schema.infer(frame).to_json())


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/New_York", "America/Santiago", "+05:30", tz.gettz("Australia/Sydney")]
)
@pytest.mark.parametrize("form", ["typed", "text", "file"])
def test_cycles_follow_the_local_clock(zone, form):
    local = pd.DataFrame({"when": HOURS.tz_convert(zone), "n": 1})
    text = io.StringIO(local.to_csv(index=False))
    training = {"typed": lambda _: local, "text": pd.read_csv, "file": kw.read_table}[form](text)
    schema, dates = saved(training), local["when"].dt
    for new in (training, local.assign(when=HOURS.tz_convert("UTC"))):
        x = schema.encode(new)
        np.testing.assert_allclose(x[:, 1:], np.c_[dates.hour + dates.minute / 60, dates.weekday])
    assert schema.decode(x)["when"].astype(str).tolist() == local["when"].astype(str).tolist()


def test_times_that_lost_their_zone_are_taken_as_local():
    with pytest.warns(kw.KernwrightWarning, match="taken as Europe/Berlin"):
        x = saved(pd.DataFrame({"when": HOURS})).encode(pd.DataFrame({"when": ["2023-07-01 08:00"]}))
    assert x[0, :2].tolist() == [pd.Timestamp("2023-07-01 06:00").timestamp() / 86_400, 8]


def test_a_schema_saved_without_a_zone_or_a_century_reads_as_it_did():
    record = Schema.infer(pd.DataFrame({"when": HOURS})).to_json()
    record["columns"][0]["style"] = {"kind": "date", "unit": "UTC", "convention": ""}
    x = Schema.from_json(record).encode(pd.DataFrame({"when": ["9/24/46 08:00+02:00"]}))
    assert x[0, :2].tolist() == [pd.Timestamp("2046-09-24 06:00").timestamp() / 86_400, 6]


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    days, size = rng.integers(0, 300, 400), rng.normal(size=400)
    X = pd.DataFrame({"day": np.datetime64("2020-01-01", "us") + days.astype("m8[D]"), "size": size})
    return X, np.sin(days / 50) + size + rng.normal(0, 0.1, 400), np.arange(400) % 25 == 0


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01", "1970-01-01", "0001-01-01"])
def test_a_placeholder_is_no_date_and_comes_back(sales, placeholder):
    X, _, stand_in = sales
    X = X.assign(day=X["day"].mask(stand_in, np.datetime64(placeholder, "us")))
    schema = saved(X)
    x = schema.encode(X)
    assert (np.isnan(x[:, 0]) == stand_in).all() and schema.decode(x)["day"].tolist() == X["day"].tolist()


@pytest.mark.parametrize("as_number", [False, True])
def test_a_named_kernel_is_as_good_with_placeholders_as_without(sales, as_number):
    X, y, stand_in = sales
    X = X.assign(day=X["day"].mask(stand_in, np.datetime64("9999-12-31", "us")))
    if as_number:
        X["day"] = (X["day"] - pd.Timestamp("1899-12-30")).dt.days  # As a spreadsheet stores it.
    model, real = kw.KernelRegressor(kernel="ard", cv=2).fit(X[:300], y[:300]), ~stand_in[300:]
    assert model.score(X[300:][real], y[300:][real]) > 0.98
