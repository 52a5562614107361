import numpy as np
import pandas as pd
import pytest

import kernwright as kw


def test_familiarity_is_uniform_on_ordinary_rows(case):
    model, _, _, X, _ = case("default")
    ranks = model.familiarity(X)
    assert ranks.min() >= 0 and ranks.max() <= 1
    np.testing.assert_allclose(np.quantile(ranks, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.07)
    assert model.abstain(X).mean() <= 0.02
    assert model.abstain(X, rate=0.2).mean() == pytest.approx(0.2, abs=0.05)
    assert model.familiarity(X[9:10])[0] == pytest.approx(ranks[9])
    assert model.abstain(X[:0]).shape == (0,)


ODD = [
    ({"a": lambda X: 1000 * X.a}, {"a"}, "outside the training range"),
    ({"idle": -1e300}, {"idle"}, "outside the training range"),
    ({"colour": "mauve"}, {"colour"}, "a category never seen in training"),
    ({"b": np.nan}, {"b"}, "never empty in training"),
    ({"a": 1.2, "twin": 2.8}, {"a", "twin"}, "unusual beside the row's other values"),
]


@pytest.mark.parametrize("kind", ["default", "survival", "centers"])
@pytest.mark.parametrize(("change", "columns", "reason"), ODD)
def test_odd_rows_are_declined_and_their_columns_named(case, kind, change, columns, reason):
    model, _, _, X, _ = case(kind)
    X = X[(X.b.abs() < 2) & (X.idle.abs() < 2) & X.a.between(1.1, 2.9)][:30].assign(**change)
    assert model.abstain(X).all()
    faults = model.explain(X).faults
    assert set(faults.row) == set(range(30))
    assert (set(faults.column), set(faults.reason)) == (columns, {reason})


def test_the_yat_kernels_growth_hides_nothing(table):
    X, ys = table(100, 0)
    model = kw.KernelRegressor(kernel="yat", cv=2).fit(X, ys["number"])
    assert model.abstain(X.assign(b=1e4)).all()


def test_a_column_that_keeps_bringing_new_levels_does_not_alarm():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1400), "town": [f"town {k}" for k in rng.zipf(1.4, 1400)]})
    model = kw.KernelRegressor(kernel="rbf", categorical="town", cv=2).fit(X[:400], rng.normal(size=400))
    assert (~X.town[400:].isin(X.town[:400])).mean() > 0.08
    assert model.abstain(X[400:]).mean() <= 0.025


def test_the_time_trend_alone_never_causes_abstention():
    rng = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=2400)
    X = pd.DataFrame({"day": days, "due": days + pd.Timedelta(days=9), "year": days.year})
    X["x"] = rng.normal(size=2400)
    model = kw.KernelRegressor(kernel="rbf", time="day", cv=2).fit(X[:800], rng.normal(size=800))
    assert model.abstain(X[1200:]).mean() <= 0.025
    assert model.abstain(X[1200:].assign(x=50)).all()
    assert model.abstain(X[1200:].assign(year=20240)).all()


def test_a_rate_must_be_a_share(case):
    model, X, *_ = case("exact")
    with pytest.raises(kw.InputError, match="rate must be a number from 0 to 1"):
        model.abstain(X, rate=5)
