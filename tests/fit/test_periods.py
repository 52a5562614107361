"""Seasons and trends through the estimators: found, named, and carried past the training rows."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.fit.portfolio import seasonal_kernel
from kernwright.kernels import Spectral
from kernwright.selection import Study

FORWARD = [(np.arange(190), np.arange(190, 240))]


def rmse(model, X, truth):
    return float(np.sqrt(np.mean((model.predict(X) - truth) ** 2)))


def test_the_default_names_a_dates_period_and_forecasts_with_it():
    days = np.arange(300)
    X = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    truth = days / 20 + np.sin(2 * np.pi * days / 17)
    y = truth + 0.2 * np.random.default_rng(0).normal(size=300)
    model = kw.KernelRegressor(time="when", cv=FORWARD).fit(X[:240], y[:240])
    word, period, *rest = model.ledger_.at["spectral", "note"].split()
    assert (word, float(period), rest) == ("period", pytest.approx(17, abs=0.1), ["days", "in", "when"])
    assert rmse(model, X[240:], truth[240:]) < 0.2  # Holding the last level would miss by about 1.8.


def test_a_trend_carries_on_without_a_season():
    X = pd.DataFrame({"t": np.arange(300) / 4})
    y = X.t + np.random.default_rng(0).normal(size=300)
    model = kw.KernelRegressor(time="t", cv=FORWARD).fit(X[:240], y[:240])
    assert model.ledger_.at["spectral", "note"] == "no clear period"
    assert rmse(model, X[240:], X.t[240:]) < 1


@pytest.mark.parametrize("height", [0, 1])
def test_without_a_time_the_kernel_comes_only_with_a_period(height):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 50, (400, 3))
    y = X[:, 0] / 25 + height * np.sin(X[:, 1]) + 0.3 * rng.normal(size=400)
    assert (seasonal_kernel(Study(X, y).data["support"]) is not None) == bool(height)


def test_a_given_period_stays_fixed_and_serves_classes():
    t = np.random.default_rng(0).uniform(0, 70, 400)
    X, busy = pd.DataFrame({"t": np.r_[t[:240], t[240:] + 70]}), t % 7 < 3.5
    model = kw.KernelClassifier(kernel=Spectral(periods={"t": 7}), cv=FORWARD).fit(X[:240], busy[:240])
    assert model.ledger_.at["spectral", "note"] == "period 7 in t"
    assert model.score(X[240:], busy[240:]) > 0.9


def test_density_frequencies_are_free_and_free_frequencies_are_not():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 60, (500, 1))
    study = Study(t, np.sin(t[:, 0]) + 0.5 * rng.normal(size=500), support=slice(150))
    density, free = (study.capacity_map(f"{kind}_frequencies", [4, 64]) for kind in ("density", "free"))
    assert density.at[4, "parameters"] == density.at[64, "parameters"]
    assert abs(density.at[64, "gap"] - density.at[4, "gap"]) < 0.02
    assert free.at[64, "parameters"] > free.at[4, "parameters"] + 20
    assert free.at[64, "gap"] > free.at[4, "gap"] + 0.05
