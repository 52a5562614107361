import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.explain import reasons


@pytest.fixture
def no_shap(monkeypatch):
    monkeypatch.setattr(reasons, "find_spec", lambda name: None)


def shapley(model, row, reference):
    """The definition, one coalition at a time."""
    names, d = list(reference), reference.shape[1]
    coalitions = [own for size in range(d + 1) for own in combinations(names, size)]
    mixed = pd.concat([reference.assign(**{name: row[name] for name in own}) for own in coalitions])
    worth = dict(zip(map(frozenset, coalitions), model.predict(mixed).reshape(2**d, -1).mean(1), strict=True))
    return [
        sum(
            (worth[own | {name}] - worth[own]) / (d * math.comb(d - 1, len(own)))
            for own in worth
            if name not in own
        )
        for name in names
    ]


@pytest.mark.parametrize(("extra", "tolerance"), [(0, 1e-9), (2, 0.03)])
def test_reasons_are_shapley_values(table, no_shap, extra, tolerance):
    X, ys = table(200, 0)
    X = X[["a", "b", "colour", "idle"]].assign(when=pd.date_range("2020", periods=200, freq="101h"))
    X = X.assign(**{f"more {k}": np.roll(X.idle, k + 1) for k in range(extra)})
    model = kw.KernelRegressor(kernel="rbf", cv=2).fit(X, ys["number"] + X.a * X.b)
    found = model.reasons(X[:2], reference=X[50:55])
    assert isinstance(found, reasons.Reasons) and found.feature_names == list(X)
    expected = [shapley(model, X.iloc[k], X[50:55]) for k in range(2)]
    np.testing.assert_allclose(found.values, expected, atol=tolerance)
    np.testing.assert_allclose(found.base_values, model.predict(X[50:55]).mean())
    np.testing.assert_allclose(found.base_values + found.values.sum(1), model.predict(X[:2]))


@pytest.mark.parametrize("kind", ["default classes", "two classes", "counts", "survival", "features"])
def test_reasons_sum_on_the_links_scale(case, raw, no_shap, kind):
    model, _, _, X, _ = case(kind)
    found = model.reasons(X[:3], top=2)
    np.testing.assert_allclose(found.base_values + found.values.sum(1), raw(model, X[:3], found.target))
    np.testing.assert_allclose(model.reasons(X[1:2]).values, found.values[1:2], atol=1e-9)
    for line in found.top.itertuples():
        assert abs(line.effect) == np.sort(np.abs(found.values[line.row]))[-line.rank]
        assert line.value == X[line.column].iloc[line.row]
    assert len(found.top) == 6


def test_the_default_reference_is_typical_training_rows(case, no_shap):
    model, X, *_ = case("exact")
    found = model.reasons(X[:1])
    assert len(found.reference) == 16 and found.reference.a.isin(X.a).all()
    assert found.base_values[0] == pytest.approx(model.predict(found.reference).mean())
    assert found.base_values[0] == pytest.approx(model.predict(X).mean(), abs=0.1)
    with pytest.raises(kw.InputError, match="reference must be a whole number"):
        model.reasons(X[:1], reference=0)
    with pytest.raises(kw.InputError, match="reference has no rows"):
        model.reasons(X[:1], reference=X[:0])


def test_reasons_are_a_shap_explanation_when_it_is_installed(case):
    shap = pytest.importorskip("shap")
    model, X, *_ = case("exact")
    found = model.reasons(X[:5])
    assert isinstance(found, shap.Explanation) and len(found.top) == 20
    np.testing.assert_array_equal(found[:, "b"].values, found.values[:, 2])
    assert found[1].data[3] == X.colour.iloc[1]


def test_importances_find_the_columns_that_matter(case):
    model, X, *_ = case("default")
    shares = pd.Series(model.feature_importances_, X.columns)
    assert shares.sum() == pytest.approx(1)
    assert shares.idxmin() == "idle" and shares.idle < 0.08


def test_effects_recover_the_true_curves(case):
    model = case("default")[0]
    curve = model.effect("b", 9).y[1:-1]
    np.testing.assert_allclose(
        curve - curve.mean(), np.sin(curve.index) - np.mean(np.sin(curve.index)), atol=0.2
    )
    levels = model.effect(3).y
    assert levels["red"] - levels[["green", "blue"]].mean() == pytest.approx(1, abs=0.25)
    chances = case("default classes")[0].effect("b")
    np.testing.assert_allclose(chances[["low", "mid", "top"]].sum(axis=1), 1)


def test_a_plain_kernels_warp_is_the_standardized_column(table):
    X, ys = table(100, 0)
    warp = kw.KernelRegressor(kernel="linear", refit=False).fit(X, ys["number"]).warp("b").linear
    assert np.corrcoef(warp, warp.index)[0, 1] == pytest.approx(1)


def test_a_warp_rises_and_is_short_for_an_idle_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-3, 3, 250), "idle": rng.normal(size=250), "kind": ["p", "q"] * 125})
    model = kw.KernelRegressor(kernel="metric", cv=2).fit(
        X.assign(flat=1), np.tanh(3 * X.x) + 0.1 * rng.normal(size=250)
    )
    warp = model.warp("x").metric
    assert warp.iloc[0] == 0 and warp.is_monotonic_increasing
    assert model.warp("idle").metric.max() < warp.max() / 5
    for column, message in (
        ("kind", "is a category"),
        ("flat", "does not use"),
        ("idel", "'idle'"),
        (9, "position"),
    ):
        with pytest.raises(kw.InputError, match=message):
            model.warp(column)


def test_the_reasons_of_a_large_model_are_near_those_of_all_its_rows(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1400, 6)).round()
    model = kw.KernelRegressor(kernel=kw.kernels.RBF(4), alpha=1).fit(
        X, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=1400)
    )
    quick = model.reasons(X[:5])
    assert len(reasons._sketched(model.model_)[0].solution.expansion.centers) == 320
    monkeypatch.setattr(reasons, "_sketched", lambda it: it.machines)
    monkeypatch.setattr(reasons, "_along_permutations", reasons.probe)
    np.testing.assert_allclose(quick.values, model.reasons(X[:5]).values, atol=0.02)
    np.testing.assert_allclose(quick.base_values + quick.values.sum(1), model.predict(X[:5]))
