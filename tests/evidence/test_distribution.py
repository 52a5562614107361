"""A regressor's predictive distribution: the ways of reading it agree with each other and the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kernwright as kw
from kernwright.kernels import RBF

QUICK = {"kernel": RBF(1.5), "alpha": 0.3, "cv": 3}


def noisy(n, seed):
    """The noise grows with a column that the mean ignores."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n, 2)), columns=["a", "b"])
    return X, np.sin(X.a) + np.exp(X.b / 2) * 0.2 * rng.normal(size=n)


NEW, Y_NEW = noisy(2000, 1)


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor(**QUICK).fit(*noisy(600, 0))


def test_the_standard_deviation_follows_the_noise(model):
    mean, std = model.predict(NEW, return_std=True)
    np.testing.assert_allclose(mean, model.predict(NEW), atol=1e-12)
    assert np.abs(np.log(std / (np.exp(NEW.b / 2) * 0.2))).mean() < 0.2


def test_quantiles_never_cross_and_give_the_interval_and_the_chances(model):
    levels = [1e-7, 0.001, 0.05, 0.2, 0.5, 0.777, 0.95, 0.9999]
    found = model.predict_quantiles(NEW, levels)
    assert found.shape == (2000, 8) and (np.diff(found) > 0).all()
    np.testing.assert_allclose((Y_NEW.to_numpy()[:, None] < found).mean(0), levels, atol=0.04)
    np.testing.assert_allclose(model.predict_interval(NEW), found[:, [2, 6]])
    np.testing.assert_allclose(model.predict_chance(NEW, above=found[:, 3], below=found[:, 5]), 0.577)
    np.testing.assert_allclose(model.predict_chance(NEW, above=0.5) + model.predict_chance(NEW, below=0.5), 1)
    assert model.predict_chance(NEW, above=0.5).mean() == pytest.approx((Y_NEW > 0.5).mean(), abs=0.02)


def test_draws_have_the_same_margins_and_move_together_where_little_is_known():
    X = np.linspace(0, 1, 12)[:, None]
    model = kw.KernelRegressor(kernel=RBF(1.0), alpha=1e-4).fit(X, np.sin(6 * X[:, 0]))
    asked = np.array([[1.5], [1.51], [-0.6]])
    draws = model.sample_y(asked, 4000, random_state=0)
    assert draws.shape == (3, 4000) and np.array_equal(draws, model.sample_y(asked, 4000, random_state=0))
    below = draws[:, :, None] < model.predict_quantiles(asked, [0.1, 0.5, 0.8])[:, None]
    np.testing.assert_allclose(below.mean(1), [[0.1, 0.5, 0.8]] * 3, atol=0.025)
    correlations = stats.spearmanr(draws.T)[0][0]
    assert correlations[1] > 0.95 and abs(correlations[2]) < 0.5


def test_a_skewed_positive_target_gets_a_skewed_positive_distribution():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 2))
    model = kw.KernelRegressor(**QUICK).fit(X[:500], np.exp(X[:500, 0] / 2 + rng.normal(size=500)))
    low, middle, high = model.predict_quantiles(X[500:], [0.02, 0.5, 0.98]).T
    assert low.min() >= 0 and np.median((high - middle) / (middle - low)) > 3
    assert model.sample_y(X[500:], 50).min() >= 0 and not model.predict_chance(X[500:], below=0).any()


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_the_chance_of_any_claim(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1))
    counts = rng.poisson(rate := np.exp(X[:, 0] / 2 - 1))
    y = counts if loss == "poisson" else rng.gamma(2 * counts + 1e-9) * (counts > 0)
    model = kw.KernelRegressor(kernel="linear", loss=loss, cv=3).fit(X, y)
    assert np.abs(model.predict_chance(X, above=0) - (1 - np.exp(-rate))).mean() < 0.06
    assert (model.sample_y(X[:50], 5) % 1 == 0).all() == (loss == "poisson")


@pytest.mark.parametrize(
    "settings", [{"loss": "huber"}, {"loss": "quantile", "quantile": 0.8}, {"keep_rows": False}], ids=str
)
def test_every_kind_of_regressor_has_one(settings):
    model = kw.KernelRegressor(**QUICK, **settings).fit(*noisy(300, 0))
    assert model.evaluate(NEW, Y_NEW)["coverage"] == pytest.approx(0.9, abs=0.05)
    assert model.sample_y(NEW[:4], 3).shape == (4, 3)


def test_several_targets_and_no_rows_keep_their_shapes():
    X, y = noisy(60, 0)
    model = kw.KernelRegressor(**QUICK).fit(X, np.c_[y, 100 * y])
    assert model.predict(X, return_std=True)[1] @ [100, -1] == pytest.approx(0, abs=1e-3)
    assert model.predict_chance(X, above=[0.5, 50]) @ [1, -1] == pytest.approx(0, abs=1e-4)
    assert model.predict_quantiles(X).shape == (60, 2, 3) and model.sample_y(X[:0], 4).shape == (0, 2, 4)


def test_intervals_cover_from_twenty_rows():
    settings = {"kernel": "in_context"}
    fits = (kw.KernelRegressor(**settings).fit(*noisy(20, seed)) for seed in range(2, 14))
    covered = [model.evaluate(NEW[:300], Y_NEW[:300])["coverage"] for model in fits]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05) and min(covered) > 0.65


def test_intervals_widen_with_the_time_since_a_random_walk_was_seen():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=500)})
    walk = np.random.default_rng(0).normal(size=400).cumsum()
    model = kw.KernelRegressor(kernel="in_context", time="day").fit(days[:400], walk)
    soon, late = model.predict(days.iloc[[400, 499]], return_std=True)[1]
    assert late > 2 * soon and 5 < late < 30


def test_evaluate_gives_the_crps_of_the_quantiles(model):
    scores, levels = model.evaluate(NEW, Y_NEW), np.arange(0.001, 1, 0.002)
    miss = Y_NEW.to_numpy()[:, None] - model.predict_quantiles(NEW, levels)
    assert scores["crps"] == pytest.approx(
        2 * np.maximum(levels * miss, (levels - 1) * miss).mean(), rel=0.01
    )
    bands = pd.DataFrame(scores["bands"])
    assert bands["predicted"].is_monotonic_increasing and bands["rows"].sum() == 2000
    assert bands[["crps", "coverage"]].mean().tolist() == pytest.approx([scores["crps"], scores["coverage"]])


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("predict_quantiles", {"quantiles": [0.5, 1]}, "above 0 and below 1"),
        ("predict_quantiles", {"quantiles": "half"}, "must be a number"),
        ("predict_chance", {}, "needs above"),
        ("predict_chance", {"above": 2, "below": 1}, "less than below"),
        ("predict_chance", {"above": [1, 2, 3]}, "one for each"),
        ("sample_y", {"n_samples": 0}, "whole number"),
    ],
)
def test_bad_arguments_are_named(model, method, arguments, message):
    with pytest.raises(kw.InputError, match=message):
        getattr(model, method)(NEW[:2], **arguments)
