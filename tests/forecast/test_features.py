"""The calendar, and what a row may know."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernwright.data.columns.schema import Schema
from kernwright.data.series.calendar import Calendar, season_in
from kernwright.data.series.history import History
from kernwright.data.series.panel import Panel


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.integers(0, 38), st.sampled_from([(1,), (4,), (3, 12)]), st.floats(0, 0.5))
def test_no_value_after_an_origin_reaches_its_row(seed, origin, seasons, gaps):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"key": np.repeat(["a", "b", "c"], 40), "t": np.tile(np.arange(40), 3)})
    X["price"], y = rng.random(120), rng.poisson(np.repeat([0.5, 9, 900], 40)) * 1.0
    y[(rng.random(120) < gaps) & (X["t"] > 0)] = np.nan
    empty = History.empty(Schema.infer(X, time="t"), ["key"], np.arange(40.0))
    series, period, late = (
        np.repeat(np.arange(3), 15),
        origin + 1 + np.tile(np.arange(15), 3),
        X["t"] > origin,
    )
    asked = empty.with_rows(X, y).x[:45]

    def row(X, y):
        history = empty.with_rows(X, y)
        index = history.index(series, period, np.full(45, origin))
        baselines, columns = Panel(history, "y", 15, seasons, (1,)).columns(asked, index)
        assert "price (change)" in columns and np.isfinite(list(vars(baselines).values())).all()
        return np.array([*vars(baselines).values(), *columns.values()])

    other = X.assign(price=X["price"].mask(late, 99))
    np.testing.assert_array_equal(row(X, y), row(other, np.where(late, rng.normal(0, 1e6, 120), y)))
    np.testing.assert_array_equal(row(X, y), row(X, np.where(late, np.nan, y)))


@pytest.mark.parametrize(
    ("frequency", "zone", "seasons"),
    [
        ("h", None, (24, 168)),
        ("15min", None, (96, 672)),
        ("bh", None, (8, 40)),
        ("D", None, (7, 364)),
        ("D", "Europe/Berlin", (7, 364)),
        ("B", None, (5, 260)),
        ("W", None, (52,)),
        ("4W", None, (13,)),
        ("MS", None, (12,)),
        ("ME", None, (12,)),
        ("MS", "Asia/Tokyo", (12,)),
        ("BME", None, (12,)),
        ("QE", None, (4,)),
        ("YS", None, ()),
    ],
)
def test_the_calendar_comes_from_the_dates(frequency, zone, seasons):
    dates = pd.date_range("2020-02-01", periods=200, freq=frequency, tz=zone)
    days = ((dates - pd.Timestamp(0, tz=zone and "UTC")) / pd.Timedelta(days=1)).to_numpy()
    calendar = Calendar.of(np.delete(days[:180], [5, 17, 18]), dates=True, zone=zone or "")
    assert calendar.cycles() == seasons and not calendar.between_periods(days).any()
    np.testing.assert_array_equal(calendar.periods(days), np.arange(200))
    np.testing.assert_allclose(calendar.times(np.arange(200)), days, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("season", "noise"), [(1, 1), (4, 0.2), (12, 0.02), (12, 0.5), (52, 0.3)])
def test_the_season_of_numbered_periods_comes_from_the_values(season, noise):
    rng, t = np.random.default_rng(0), np.arange(max(80, 4 * season))
    values = np.sin(2 * np.pi * t / season) + 0.02 * t + rng.normal(0, noise, (20, len(t)))
    assert season_in(values) == season
    assert season_in(rng.normal(size=(20, 80)).cumsum(1)) == 1
