"""Times as people write them: in codes, in a zone, by the minute, and with a slip."""

import io

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.cli import main
from kernwright.data.parsing.periods import read_periods, write_periods
from kernwright.data.series import features
from kernwright.data.series.history import time_pattern

MONTHS = pd.date_range("2020-01-01", periods=50, freq="MS")
QUARTERS = pd.period_range("2015Q1", periods=30, freq="Q")
WEEKS = pd.date_range("2019-12-30", periods=107, freq="7D")  # 2020 has 53.
DAYS = pd.date_range("2020-01-01", periods=62)
EXCEL = pd.Timestamp("1899-12-30")


def fitted(times, y, horizon=3):
    model = kw.KernelForecaster(kernel="linear", alpha=10.0, time="when", horizon=horizon, cv=2)
    return model.fit(pd.DataFrame({"when": times}), y)


def wave(length, season):
    return (
        50
        + 10 * np.sin(2 * np.pi * np.arange(length) / season)
        + np.random.default_rng(0).normal(size=length)
    )


@pytest.mark.parametrize(
    ("codes", "name", "dates"),
    [
        *(
            (MONTHS.strftime(it), "t", MONTHS)
            for it in ("%Y-%m", "%m/%Y", "%YM%m", "%Y %b", "%B %Y", "%m%Y", "%b-%y")
        ),
        *((MONTHS.strftime(it).astype(int), "t", MONTHS) for it in ("%Y%m", "%y%m", "%m%Y", "%Y%m%d")),
        (MONTHS.strftime("%Y.%m").astype(float), "t", MONTHS),
        (MONTHS[:8].strftime("%Y%m").astype(int), "t", MONTHS[:8]),
        (WEEKS[:8].strftime("%G%V").astype(int), "week", WEEKS[:8]),
        *((WEEKS.strftime(it), "t", WEEKS) for it in ("%G%V", "%G-W%V", "KW %V/%G")),
        *(
            (QUARTERS.strftime(it), "t", QUARTERS.to_timestamp())
            for it in ("%YQ%q", "Q%q %Y", "%Y%q", "%Y0%q")
        ),
        *((DAYS.strftime(it).astype(int), "t", DAYS) for it in ("%Y%m%d", "%d%m%Y", "%y%m%d")),
        ((MONTHS - EXCEL).days, "t", MONTHS),
        ((DAYS - EXCEL).days, "date", DAYS),
        (DAYS.as_unit("s").asi8, "t", DAYS),
    ],
)
def test_codes_are_read_and_written(codes, name, dates):
    pattern = time_pattern(name, np.asarray(codes))
    np.testing.assert_array_equal(read_periods(pd.Index(codes).astype(str), pattern), dates)
    assert write_periods(dates, pattern).astype(codes.dtype).tolist() == codes.tolist()


@pytest.mark.parametrize(
    "numbers",
    [np.arange(1990, 2024), np.arange(2001, 2013), np.arange(40_000, 40_100), 2020 + np.arange(30) / 4],
)
def test_years_and_counts_stay_numbers(numbers):
    assert time_pattern("t", numbers) == ""


@pytest.mark.parametrize(
    ("codes", "dates", "season"),
    [
        (MONTHS.strftime("%Y%m").astype(int), MONTHS, 12),
        (MONTHS.to_period("M"), MONTHS, 12),
        ((MONTHS - EXCEL).days, MONTHS, 12),
        (WEEKS.strftime("%G-W%V"), WEEKS, 52),
        (
            pd.Index([100 * year + week for year in (2020, 2021, 2022) for week in range(1, 53)])[:107],
            None,
            52,
        ),
        (DAYS.strftime("%Y%m%d").astype(int), DAYS, 7),
    ],
    ids=["202001", "periods", "serial", "2020-W05", "52 weeks", "20200131"],
)
def test_codes_are_forecast_as_dates_are_and_answered_as_written(codes, dates, season, tmp_path):
    y = wave(len(codes), season)
    fitted(codes[:-3], y[:-3]).save(tmp_path / "m.kw")
    found = (model := kw.load(tmp_path / "m.kw")).forecast()
    assert found["when"].tolist() == codes[-3:].tolist()
    np.testing.assert_allclose(found["prediction"], y[-3:], atol=4)
    if dates is not None:
        np.testing.assert_allclose(found["prediction"], fitted(dates[:-3], y[:-3]).forecast()["prediction"])
    assert model.with_rows(found[:1], y[-3:-2]).forecast()["when"][0] == codes[-2]


@pytest.mark.parametrize("spelling", ["%Y%m", "%Y-%m"])
def test_the_commands_keep_the_spelling(spelling, tmp_path, capsys):
    table, saved = (
        pd.DataFrame({"month": MONTHS.strftime(spelling), "y": wave(50, 12)}),
        str(tmp_path / "m.kw"),
    )
    table[:47].to_csv(known := str(tmp_path / "known.csv"), index=False)
    table[47:].to_csv(later := str(tmp_path / "later.csv"), index=False)
    options = f"--target y --time month --horizon 3 --kernel linear --cv 2 --eval-set {later} --out {saved}"
    assert main(["fit", known, *options.split()]) == 0 and main(["evaluate", saved, later]) == 0
    capsys.readouterr()
    assert main(["forecast", saved]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str)
    assert found["month"].tolist() == table["month"][47:].tolist()


def test_a_code_that_is_no_period_is_refused():
    codes = MONTHS.strftime("%Y%m").astype(int).to_numpy().copy()
    codes[20] = 202113
    with pytest.raises(kw.InputError, match=r"row 21 has .*202113"):
        fitted(codes, wave(50, 12))


@pytest.mark.parametrize("end", ["2024-03-30 20:00", "2024-04-02", "2024-10-26 20:00", "2024-10-29"])
def test_seasons_follow_the_local_clock(end):
    hours = pd.date_range(
        end=pd.Timestamp(end, tz="Europe/Berlin") + pd.Timedelta(days=1), periods=240, freq="h"
    )
    y = 20 + 100 * hours.hour.isin([8, 17]) + np.random.default_rng(0).normal(0, 2, 240)
    found = (model := fitted(hours[:-24], y[:-24], 24)).forecast()
    assert found["when"].tolist() == hours[-24:].tolist() and "missing" not in " ".join(model.notes_)
    assert np.sqrt(np.mean((found["prediction"] - y[-24:]) ** 2)) < 4


@pytest.mark.parametrize(
    "days",
    [
        pd.date_range(end="2024-10-30", periods=40, tz="Europe/Berlin"),
        pd.date_range(end="2024-04-01", periods=40, tz="UTC").tz_convert("Europe/Berlin"),
        pd.date_range(end="2024-04-30", periods=40, freq="ME", tz="America/New_York"),
    ],
)
def test_dates_are_answered_in_their_zone(days):
    found = fitted(days[:-3], wave(37, 7)).forecast()["when"]
    assert found.tolist() == days[-3:].tolist() and str(found.dt.tz) == str(days.tz)


@pytest.mark.parametrize("year", [2030, 2023, 2002])
def test_a_stray_year_is_refused_by_its_row(fit, known, year):
    frame = known.reset_index(drop=True)
    frame.loc[80, "month"] = frame.loc[80, "month"].replace(year=year)
    with pytest.raises(kw.InputError, match=f"row 81, '{year}-03-01', lies far"):
        fit(frame)


def test_a_stray_year_is_refused_among_new_rows_and_a_short_gap_is_not(model, later):
    july = later[later["month"] == "2022-07-01"]
    stray = july.assign(month=july["month"].mask(july["store"] == "s2", pd.Timestamp("2032-07-01")))
    for rows, number in ((stray, 3), (stray[2:3], 1)):
        with pytest.raises(kw.InputError, match=f"row {number}, '2032-07-01'"):
            model.with_rows(rows, rows["sold"])
    assert model.with_rows(later[-1:], later["sold"][-1:]).update_["rows"] == 1


def test_a_long_season_costs_one_window_for_each_origin(monkeypatch):
    cells, smooth = [], features.seasonal_profile
    monkeypatch.setattr(features, "seasonal_profile", lambda it, n: cells.append(it.size) or smooth(it, n))
    index = features.ForecastIndex(np.zeros(1440, int), np.full(1440, 2999), 3000 + np.arange(1440))
    baselines, _ = features.lag_features(wave(4440, 1440)[None, :3000], index, (1440,))
    assert sum(cells) < 6000 and np.abs(baselines.smoothed - wave(4440, 1440)[3000:]).mean() < 2


def test_a_day_of_minutes_shows_its_own_season():
    minutes, y = pd.date_range("2024-01-01", periods=1510, freq="min"), wave(1510, 60)
    np.testing.assert_allclose(fitted(minutes[:-10], y[:-10], 10).forecast()["prediction"], y[-10:], atol=3)


@pytest.mark.filterwarnings("ignore:The history is too short", "ignore:On the held-out")
@pytest.mark.parametrize("length", [5, 8])
def test_one_short_series_gets_a_forecast_with_an_interval(length):
    y = 100 + np.random.default_rng(0).normal(0, 5, length + 3)
    found = fitted(MONTHS[:length], y[:length]).forecast(0.99)
    assert ((found["lower"] < y[length:]) & (y[length:] < found["upper"]) & (found["upper"] < 200)).all()
