"""The main job: accuracy, and a ledger that can be believed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit

import kernwright as kw


def houses(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(n, 5)), columns=list("abcde"))
    X["area"] = rng.lognormal(4, 1, n)
    X["style"] = pd.Categorical(rng.choice(["flat", "house", "barn"], n))
    X["garden"] = rng.random(n) < 0.5
    y = 10 * np.sin(np.pi * X.a * X.b) + 2 * np.log(X.area) + 4 * X.c * (X["style"] == "barn") + X.garden
    X.loc[rng.random(n) < 0.05, "d"] = np.nan
    return X, y + 0.5 * rng.normal(size=n)


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor().fit(*houses(2100, 0))


def test_the_default_model_beats_boosting_on_a_mixed_table(model):
    X, y = houses(1000, 1)
    boosted = HistGradientBoostingRegressor(random_state=0).fit(*houses(2100, 0)).predict(X)
    assert root_mean_squared_error(y, model.predict(X)) < 0.85 * root_mean_squared_error(y, boosted)


def test_the_ledger_foretells_the_error_on_new_rows(model):
    ledger, figures = model.ledger_, model.evaluate(*houses(1000, 1))
    assert ledger.loc["fused", "error"] == pytest.approx(figures["error"], rel=0.12)
    assert ledger["weight"].drop("fused").sum() == pytest.approx(1)
    np.testing.assert_allclose(ledger["gap"], ledger["support"] - ledger["query"])
    assert ledger.loc["booster", "gap"] > 0 and ledger.loc["in_context", "gap"] > 0
    assert "420 of the 2,100 rows" in " ".join(model.notes_)


def test_a_score_on_the_training_rows_is_called_flattering(model):
    with pytest.warns(kw.KernwrightWarning, match="flatters"):
        model.evaluate(*houses(2100, 0))


@pytest.mark.parametrize("kind", [kw.KernelRegressor, kw.KernelClassifier])
def test_noise_earns_nothing(kind):
    X, _ = houses(500, 0)
    X["shop"] = pd.Categorical(np.random.default_rng(1).integers(0, 120, len(X)))
    y = np.random.default_rng(2).integers(0, 2, len(X))
    assert kind().fit(X, y).ledger_["query"].max() <= 0.02


def test_query_labels_have_no_part_in_their_own_predictions():
    X, y = houses(300, 0)
    X["shop"] = pd.Categorical(np.arange(300) % 60)
    settings = {
        "kernel": ["in_context", "metric", "leaf"],
        "cv": PredefinedSplit(np.where(np.arange(300) < 240, -1, 0)),
    }
    first, second = (
        kw.KernelRegressor(**settings).fit(X, target).model_.training.held_out.members
        for target in (y, y.where(y.index < 240, -y))
    )
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


def test_groups_keep_a_memorized_label_out_of_the_score():
    rng = np.random.default_rng(0)
    person = np.arange(300) // 5
    X, y = rng.normal(size=(60, 4))[person] + 0.01 * rng.normal(size=(300, 4)), rng.normal(size=60)[person]
    leaky, honest = (kw.KernelRegressor(kernel="rbf").fit(X, y, groups=g).ledger_ for g in (None, person))
    assert leaky.loc["fused", "query"] > 0.9
    assert honest.loc["fused", "query"] < 0.1


def test_a_forward_splitter_scores_only_later_rows():
    X, y = houses(200, 0)
    fitted = kw.KernelRegressor(kernel="rbf", cv=TimeSeriesSplit(3)).fit(X, y)
    assert np.isnan(fitted.oof_prediction_).tolist() == [True] * 50 + [False] * 150
    assert "each later than" in " ".join(fitted.notes_)


def test_fixed_settings_give_weighted_kernel_ridge_for_several_targets():
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(90, 3)), rng.normal(size=(90, 2)) * [1, 100], rng.uniform(0.2, 3, 90)
    ours = kw.KernelRegressor(kernel=kw.kernels.RBF(2.0), alpha=0.3, scale=False).fit(X, y, weight)
    mean = np.average(y, 0, weight)
    theirs = KernelRidge(alpha=0.3, kernel="rbf", gamma=1 / 8).fit(X, y - mean, weight)
    np.testing.assert_allclose(ours.predict(X[:20] + 0.1), theirs.predict(X[:20] + 0.1) + mean, atol=1e-6)


def test_a_category_of_many_levels_is_used():
    rng = np.random.default_rng(0)
    effect, codes = rng.normal(size=400), rng.integers(0, 400, 2400)
    X = pd.DataFrame({"postcode": [f"P{code}" for code in codes], "a": rng.normal(size=2400)})
    fitted = kw.KernelRegressor(kernel="additive").fit(X, effect[codes] + 0.3 * rng.normal(size=2400))
    assert fitted.ledger_.loc["fused", "query"] > 0.75


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_nearly_as_good_as_the_true_ones(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4200, 3))
    odds = np.exp(np.c_[2 * X[:, 0] - 2, np.sin(2 * X[:, 1]), X[:, 2]][:, :classes])
    truth = odds / odds.sum(1, keepdims=True)
    y = (rng.random((len(X), 1)) > truth.cumsum(1)).sum(1)
    chances = kw.KernelClassifier(kernel="metric").fit(X[:2200], y[:2200]).predict_proba(X[2200:])
    assert log_loss(y[2200:], chances) < 1.06 * log_loss(y[2200:], truth[2200:])
    np.testing.assert_allclose(chances.mean(0), truth.mean(0), atol=0.03)
