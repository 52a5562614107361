"""fusion="kernels" and its criteria, through the estimators."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.kernels import RBF, Columns, Leaf, Linear

FOLD = [(np.arange(150), np.arange(150, 250))]
PARTS = [Columns(RBF(0.7), name) for name in "abcd"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(750, 4)), columns=list("abcd"))
    y = np.sin(2 * X.a) + np.cos(2 * X.b) + 0.4 * rng.normal(size=750)
    return X[:250], y[:250], X[250:], y[250:]


@pytest.mark.parametrize("count", [2, 4])
def test_one_solve_finds_a_sum_that_no_blend_of_machines_can(rows, count, tmp_path):
    X, y, X_test, y_test = rows
    kernels, machines = (
        kw.KernelRegressor(kernel=PARTS[:count], fusion=fusion, cv=FOLD).fit(X, y)
        for fusion in ("kernels", "machines")
    )
    assert kernels.score(X_test, y_test) > machines.score(X_test, y_test) + 0.1
    ledger = kernels.ledger_
    assert ledger["weight"].iloc[:-1].sum() == pytest.approx(1)
    assert ledger["weight"].iloc[:2].sum() > 0.9
    assert ledger.at["fused", "query"] == pytest.approx(kernels.score(X_test, y_test), abs=0.08)
    kernels.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(X_test), kernels.predict(X_test))


def test_the_model_is_the_exact_solve_of_the_weighted_sum(rows):
    X, y, X_test, _ = rows
    fused = kw.KernelRegressor(kernel=PARTS[:2], fusion="kernels", alpha=0.2, cv=FOLD).fit(X, y)
    u, v = fused.ledger_["weight"].iloc[:2]
    plain = kw.KernelRegressor(kernel=u * PARTS[0] + v * PARTS[1], alpha=0.2, cv=FOLD).fit(X, y)
    np.testing.assert_allclose(fused.predict(X_test), plain.predict(X_test), atol=1e-5)


def test_sure_over_credits_the_leaves_and_says_so(rows):
    X, y, X_test, y_test = rows
    settings = {"kernel": [PARTS[0] + PARTS[1], Leaf(60, learning_rate=0.3, min_rows=1)], "cv": FOLD}
    by_query = kw.KernelRegressor(fusion="kernels", **settings).fit(X, y)
    with pytest.warns(kw.KernwrightWarning, match="leaf kernel was built from the very labels"):
        by_sure = kw.KernelRegressor(fusion="kernels", criterion="sure", **settings).fit(X, y)
    assert by_sure.ledger_.at["leaf", "weight"] > 0.8 > 0.4 > by_query.ledger_.at["leaf", "weight"]
    assert by_query.score(X_test, y_test) > by_sure.score(X_test, y_test)


def test_no_query_label_chooses_the_weights_that_predict_it(rows):
    X, y, *_ = rows
    X = X.assign(when=np.arange(250) / 3)
    model = kw.KernelRegressor(kernel=PARTS[:2], fusion="kernels", cv=FOLD, time="when")
    before = model.fit(X, y).model_.training.held_out.raw
    after = model.fit(X, y.mask(X.index >= 230, 9 * np.sin(2 * X.a))).model_.training.held_out.raw
    np.testing.assert_array_equal(before, after)


def test_classes_over_several_folds_get_calibrated_probabilities(rows):
    X, y, X_test, y_test = rows
    model = kw.KernelClassifier(kernel=[*PARTS[:2], Linear()], fusion="kernels", cv=3).fit(X, y > 0)
    assert model.score(X_test, y_test > 0) > 0.8
    confidence = model.predict_proba(X_test).max(1).mean()
    assert confidence == pytest.approx(model.score(X_test, y_test > 0), abs=0.06)


def test_the_default_kernels_fuse_without_their_boosters(rows):
    X, y, X_test, y_test = rows
    model = kw.KernelRegressor(fusion="kernels", cv=FOLD).fit(X, y)
    assert {"in_context", "leaf", "fused"} <= set(model.ledger_.index)
    assert "boosting" not in set(model.ledger_["solver"])
    assert model.score(X_test, y_test) > 0.7


def test_boosting_is_refused(rows):
    with pytest.raises(kw.InputError, match="which boosting cannot"):
        kw.KernelRegressor(kernel="leaf", solver="boosting", fusion="kernels").fit(*rows[:2])
