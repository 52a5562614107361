import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.kernels import RBF


def test_a_solve_without_rows_equals_a_fresh_one(table):
    X, ys = table(200, 0)
    X, y, weight = X.drop(columns="colour"), ys["number"], 1.0 + np.arange(200) % 2
    settings = {"kernel": RBF(1.5), "alpha": 0.1, "scale": False, "cv": 2}
    gone = (X.a > 2.5).to_numpy()
    model = kw.KernelRegressor(**settings).fit(X, y, weight)
    before, fresh = model.predict(X), kw.KernelRegressor(**settings).fit(X[~gone], y[~gone], weight[~gone])
    for way in (
        {"rows": X.index[gone]},
        {"mask": gone},
        {"mask": (X.a > 2.5)[::-1]},
        {"centers": X.index[gone]},
    ):
        np.testing.assert_allclose(model.without(**way).predict(X), fresh.predict(X), atol=1e-6)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("kind", ["default", "default classes", "cells", "nystrom", "counts", "survival"])
def test_removed_rows_leave_the_evidence_and_the_file(case, kind, tmp_path):
    model, X, _, new, _ = case(kind)
    gone = X.index[X.b > 0.8]
    edited = model.without(rows=gone)
    assert edited.explain(new[:2]).centers.tolist() == X.index.drop(gone).tolist()
    assert "only a new fit forgets them" in edited.notes_[-1]
    moved = edited.moved_.loc[X.index]
    assert moved.removed.tolist() == X.index.isin(gone).tolist()
    assert moved.change[moved.removed].abs().mean() > 2 * moved.change[~moved.removed].abs().mean()
    if kind != "default classes":
        np.testing.assert_allclose(moved[["before", "after"]].T, [model.predict(X), edited.predict(X)])
    edited.save(tmp_path / "m.kw")
    assert X.b[gone[0]].tobytes() not in (tmp_path / "m.kw").read_bytes()
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(new[:9]), edited.predict(new[:9]))
    assert edited.ledger_.loc["fused", "query"] == pytest.approx(model.ledger_.loc["fused", "query"], abs=0.1)


def test_removing_bad_labels_mends_the_trees_and_narrows_the_intervals(table, booster):
    (X, ys), (new, truth) = table(400, 0), table(1000, 1)
    bad = np.arange(400) % 10 == 0
    model = kw.KernelRegressor(**booster, cv=2).fit(X, ys["number"] + 30 * bad)
    edited = model.without(mask=bad)
    assert model.score(new, truth["number"]) < 0 and edited.score(new, truth["number"]) > 0.7
    old, mended = (m.model_.machines[0].solution.expansion.forest for m in (model, edited))
    np.testing.assert_array_equal(old.goes_left, mended.goes_left)
    ends = edited.predict_interval(new)
    assert np.diff(ends).mean() < np.diff(model.predict_interval(new)).mean() / 3
    assert ((ends[:, 0] <= truth["number"]) & (truth["number"] <= ends[:, 1])).mean() > 0.86


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("number", {}),
        ("number", {"loss": "quantile", "quantile": 0.8}),
        ("count", {"loss": "poisson"}),
        ("count", {"loss": "tweedie"}),
        ("two", {}),
        ("three", {}),
        ("life", {}),
    ],
)
def test_refitted_leaves_follow_the_boosters_own_loss(table, booster, target, settings):
    X, ys = table(300, 0)
    kind = {"two": kw.KernelClassifier, "three": kw.KernelClassifier, "life": kw.KernelSurvival}
    model = kind.get(target, kw.KernelRegressor)(**booster, **settings, cv=2).fit(X, ys[target])
    before, after = (getattr(m, "predict_proba", m.predict)(X) for m in (model, model.without(rows="r0")))
    assert np.std(after - before) < 0.15 * before.std()
    assert after.mean(0) == pytest.approx(before.mean(0), abs=0.05 * before.std())


@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_column_stays_monotone(table, booster, sign):
    X, ys = table(300, 0)
    X = X.assign(b=sign * X.b)
    model = kw.KernelRegressor(**booster, monotone={"b": sign}, cv=2).fit(X, ys["number"])
    edited = model.without(mask=np.arange(300) % 3 > 0)
    curves = np.array([edited.predict(X.assign(b=value)) for value in np.linspace(-3, 3, 40)])
    assert (sign * np.diff(curves, axis=0)).min() >= -1e-12
    assert (sign * (curves[-1] - curves[0])).mean() > 1


def test_removing_centers_takes_away_exactly_their_terms(case):
    model, _, _, X, y = case("centers")
    edited, terms = model.without(centers=[0, 5]), model.explain(X[:50]).contributions.toarray()
    np.testing.assert_allclose(edited.predict(X[:50]), model.predict(X[:50]) - terms[:, [0, 5]].sum(1))
    ends = edited.predict_interval(X)
    assert ((ends[:, 0] <= y) & (y <= ends[:, 1])).mean() > 0.8


def test_a_mask_counts_the_rows_that_fit_skipped(table):
    X, ys = table(60, 0)
    model = kw.KernelRegressor(kernel="rbf", cv=2).fit(X, ys["number"].where(np.arange(60) % 10 < 9))
    twice = model.without(mask=np.arange(60) == 20).without(mask=np.arange(60) == 30)
    assert set(X.index) - set(twice.explain(X[:1]).centers) == {"r20", "r30", *X.index[9::10]}


def test_losing_every_query_row_asks_for_recalibration(case):
    model, X, _, new, y = case("no refit")
    edited = model.without(mask=~np.isnan(model.oof_prediction_))
    with pytest.raises(kw.InputError, match="Call recalibrate"):
        edited.predict_interval(X)
    assert np.isnan(edited.ledger_.loc["fused", "query"])
    assert np.isfinite(edited.recalibrate(new, y).predict_interval(X)).all()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "exactly one of"),
        ({"rows": ["r1"], "centers": ["r2"]}, "exactly one of"),
        ({"rows": ["r1", "nobody"]}, "no rows labelled 'nobody'"),
        ({"rows": [True] * 300}, "Pass those as mask"),
        ({"mask": [True, False]}, "each of the 300 rows"),
        ({"mask": np.ones(300)}, "True or False"),
        ({"mask": pd.Series([True] * 300)}, "fewer than two rows"),
    ],
)
def test_a_bad_edit_is_refused(case, asked, message):
    with pytest.raises(kw.InputError, match=message):
        case("exact")[0].without(**asked)


@pytest.mark.parametrize("cv", [3, [(np.arange(240), np.arange(240, 300))]])
def test_wrong_labels_are_the_suspects(table, cv):
    X, _ = table(300, 0)
    y = (X.a + 0.3 * X.b > 2).map({True: "yes", False: "no"})
    clear = X.index[(X.a + 0.3 * X.b - 2).abs() > 0.6][::10]
    y[clear] = y[clear].map({"yes": "no", "no": "yes"})
    found = kw.KernelClassifier(kernel="rbf", cv=cv).fit(X, y).suspect_labels(len(clear))
    assert found.index.isin(clear).mean() >= 0.8
    assert found.target.tolist() == y[found.index].tolist() and (found.target != found.expected).all()
    assert found.surprise.is_monotonic_decreasing and found.a.tolist() == X.a[found.index].tolist()
    y = np.sin(X.b) + X.a + 0.1 * X.idle**2 + 3 * (X.index == "r7")
    found = kw.KernelRegressor(kernel="rbf", cv=cv).fit(X, y).suspect_labels(None)
    assert len(found) == 300 and found.index[0] == "r7"
    assert found.expected["r7"] == pytest.approx(y["r7"] - 3, abs=0.5)
