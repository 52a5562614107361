"""Targets that are a linear formula of a few columns among many."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw


def accounts(n, seed):
    """The margin is a small difference of large, skewed columns, so neither says much of it alone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.lognormal(size=(n, 34))).add_prefix("other ")
    X["wages"], X["goods"] = 50 * rng.lognormal(0, 0.6, (2, n))
    X["region"] = rng.choice(["north", "south", "west"], n)
    margin = rng.normal(0, 3, n)
    X["sales"] = margin + X["wages"] + X["goods"] + 4 * (X["region"] == "west")
    return X, margin


X, Y = accounts(200, 0)
NEW, TRUTH = accounts(50, 1)
SPLIT = [(np.arange(150), np.arange(150, 200))]


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor(cv=SPLIT).fit(X, Y)


def test_the_default_recovers_the_formula(model):
    assert model.ledger_.loc["sparse_linear", "weight"] == 1
    np.testing.assert_allclose(model.predict(NEW), TRUTH, atol=0.01)


def test_its_predictions_have_witnesses_and_survive_saving(model, tmp_path):
    assert len(model.explain(NEW[:1]).witnesses) > 0
    model.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(NEW), model.predict(NEW))


def test_a_line_goes_on_past_the_rows_but_a_stray_value_does_not_run_away(model):
    low, high = X["sales"].min(), X["sales"].max()
    sales = high + (high - low) * np.array([0, 1, 2, 1000])
    rows = NEW.iloc[[0] * 4].assign(sales=sales)
    found = model.predict(rows)
    assert model.abstain(rows)[2:].all()
    np.testing.assert_allclose(np.diff(found) / (high - low), [1, 1, 0], atol=1e-3)


def test_it_is_found_without_keeping_rows():
    bare = kw.KernelRegressor(cv=SPLIT, keep_rows=False).fit(X, Y)
    assert np.median(np.abs(bare.predict(NEW) - TRUTH)) < 0.01


def test_a_sum_of_kernels_takes_it_too():
    summed = kw.KernelRegressor(cv=SPLIT, fusion="kernels").fit(X, Y)
    assert np.abs(summed.predict(NEW) - TRUTH).mean() < 0.1 * TRUTH.std()


def test_edits_keep_the_formula(model):
    more = accounts(30, 3)
    for edited in (model.without([0, 1, 2]), model.with_rows(*more)):
        np.testing.assert_allclose(edited.predict(NEW), TRUTH, atol=0.01)


def test_a_monotone_column_cannot_take_the_wrong_sign():
    held = kw.KernelRegressor(kernel="sparse_linear", monotone={"wages": 1}, cv=SPLIT).fit(X, Y)
    assert (held.predict(NEW.assign(wages=NEW["wages"] + 9)) >= held.predict(NEW) - 1e-9).all()


def test_a_noisy_target_does_not_try_it():
    noisy = Y + np.random.default_rng(2).normal(size=200)
    assert "sparse_linear" not in kw.KernelRegressor(cv=SPLIT).fit(X, noisy).ledger_.index
