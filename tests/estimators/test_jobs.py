"""Losses, monotone columns, rare classes, time, and validating what ships."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp, norm
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import brier_score_loss, f1_score, roc_auc_score

import kernwright as kw


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.uniform(-1, 1, (n, 3)), columns=["a", "b", "c"]), rng


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.kw")
    return kw.load(tmp_path / "model.kw")


@pytest.fixture(scope="module")
def claims():
    X, rng = table(2400)
    X["years"] = rng.uniform(0.1, 2, len(X))
    rate = np.exp(np.sin(2 * X.a) + X.b - 1)
    y = rng.poisson(rate * X.years)
    return (
        kw.KernelRegressor(loss="poisson", exposure="years").fit(X[:2100], y[:2100]),
        X[2100:],
        y[2100:],
        rate[2100:],
    )


def test_poisson_recovers_the_rate(claims):
    model, X, _, rate = claims
    assert np.abs(np.log(model.predict(X) / X.years / rate)).mean() < 0.15


def test_a_count_is_proportional_to_its_exposure(claims, tmp_path):
    model, X, _, _ = claims
    np.testing.assert_allclose(
        reloaded(model, tmp_path).predict(X.assign(years=3 * X.years)), 3 * model.predict(X)
    )


def test_evaluate_compares_totals_overall_and_by_segment(claims):
    model, X, y, _ = claims
    figures = model.evaluate(X, y, by=X.a > 0)
    assert figures["actual_total"] == pytest.approx(y.sum())
    assert figures["predicted_total"] == pytest.approx(model.predict(X).sum())
    assert figures["by"][1]["actual"] == pytest.approx(y[X.a > 0].sum() / X.years[X.a > 0].sum())
    assert sum(line["rows"] for line in model.evaluate(X, y, by="b")["by"]) == len(X)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_linear_kernel_gives_the_generalized_linear_model(loss, power, solver):
    X, rng = table(200)
    y = rng.gamma(3, np.exp(X.a - X.b))
    ours = kw.KernelRegressor(kernel="linear", solver=solver, loss=loss, alpha=1e-3).fit(X, y).predict(X)
    theirs = TweedieRegressor(power=power, link="log", alpha=0, tol=1e-8).fit(X, y).predict(X)
    np.testing.assert_allclose(ours, theirs, rtol=0.02)


@pytest.mark.parametrize(
    "solver", [kw.solvers.Cells(128), kw.solvers.Nystrom(32), kw.solvers.Centers(12, max_epochs=150)]
)
def test_other_solvers_fit_counts(solver):
    X, rng = table(600)
    rate = np.exp(2 + X.a - X.b**2)
    model = kw.KernelRegressor(kernel="rbf", solver=solver, loss="poisson", refit=False).fit(
        X, rng.poisson(rate)
    )
    assert np.abs(np.log(model.predict(X) / rate)).mean() < 0.12


def test_a_quantile_widens_with_the_noise():
    X, rng = table(1500)
    spread = 1.2 + X.b
    y = 3 * X.a + spread * rng.normal(size=len(X))
    model = kw.KernelRegressor(kernel="rbf", loss="quantile", quantile=0.9, refit=False).fit(X[:900], y[:900])
    assert model.evaluate(X[900:], y[900:])["share_below"] == pytest.approx(0.9, abs=0.05)
    assert np.abs(model.predict(X) - 3 * X.a - norm.ppf(0.9) * spread).mean() < 0.4


@pytest.mark.parametrize(
    ("settings", "y", "cause"),
    [
        ({"loss": "poisson"}, [1, -1] * 10, "row 2 is negative"),
        ({"loss": "gamma"}, [1, 2, 0, 3] * 5, "row 3 is 0"),
        ({"loss": "hinge"}, range(20), "loss must be one of"),
        ({"loss": "quantile", "quantile": 90}, range(20), "between 0 and 1"),
        ({"loss": "tweedie", "tweedie_power": 3}, range(20), "from 1 to 2"),
        ({"exposure": "c"}, range(20), "log link"),
        ({"monotone": {"a": 1}, "kernel": "rbf"}, range(20), "cannot promise a monotone"),
        ({"gap": 3}, range(20), "needs a time column"),
        ({"gap": 30, "time": "a"}, range(20), "gap=30 leaves no rows"),
        ({"refit": False, "cv": 3}, range(20), "one fold"),
        ({"fusion": "kernels", "loss": "poisson"}, range(20), "cannot serve this loss"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(settings, y, cause):
    with pytest.raises(kw.InputError, match=cause):
        kw.KernelRegressor(**settings).fit(table(20)[0] + 2, list(y))


def test_a_count_is_told_of_the_poisson_loss():
    X, rng = table(60)
    counts, other = (
        kw.KernelRegressor(kernel="linear").fit(X, y) for y in (rng.geometric(0.4, 60) - 1, 3 * X.a)
    )
    assert "poisson" in " ".join(counts.notes_)
    assert "poisson" not in " ".join(other.notes_)


@pytest.mark.parametrize("settings", [{}, {"keep_rows": False}, {"loss": "quantile"}, None])
def test_monotone_columns_hold_against_the_data(settings, tmp_path):
    X, rng = table(500)
    y = np.sin(5 * X.a) + X.a - X.b + X.b * X.c + 0.2 * rng.normal(size=len(X))
    X.loc[::9, "a"], X.loc[::11, "b"] = np.nan, -9
    shared = {"monotone": {"a": 1, "b": -1}, "special_values": {"b": [-9]}, "refit": False}
    model = kw.KernelClassifier(**shared) if settings is None else kw.KernelRegressor(**shared, **settings)
    model = reloaded(model.fit(X, y > 0 if settings is None else y), tmp_path)
    predict, probes = model.decision_function if settings is None else model.predict, 1.5 * table(3000, 1)[0]
    for name, direction in shared["monotone"].items():
        moved = probes.assign(**{name: probes[name] + rng.exponential(0.2, len(probes))})
        change = direction * (predict(moved) - predict(probes))
        assert change.min() >= -1e-9
        assert change.mean() > 0.02
    assert model.ledger_.loc["unconstrained", "query"] > model.ledger_.loc["fused", "query"]
    assert model.ledger_.loc["free metric", "weight"] == 0


def test_a_special_code_is_outside_the_constraint():
    X, rng = table(300)
    X.loc[::5, "a"] = -9
    y = np.where(X.a == -9, 5, X.a) + 0.05 * rng.normal(size=len(X))
    model = kw.KernelRegressor(kernel="additive", monotone={"a": 1}, special_values={"a": [-9]}).fit(X, y)
    np.testing.assert_allclose(model.predict(X[:3].assign(a=[-9, -0.8, 0.8])), [5, -0.8, 0.8], atol=0.1)


@pytest.fixture(scope="module")
def rare():
    X, rng = table(9000)
    y = np.hypot(X.a - 0.3, X.b) + 0.03 * rng.normal(size=len(X)) < 0.11  # One row in a hundred.
    model = kw.KernelClassifier(kernel="ard", solver=kw.solvers.Cells(256), threshold="f1")
    return model.fit(X[:6000], y[:6000], eval_set=(X[6000:], y[6000:])), X[6000:], y[6000:]


def test_a_rare_class_is_learned_and_its_threshold_kept(rare, tmp_path):
    model, X, y = reloaded(rare[0], tmp_path), *rare[1:]
    assert model.threshold_ == rare[0].threshold_ != 0.5
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] >= model.threshold_)
    assert f1_score(y, model.predict(X)) > 0.6


def test_the_eval_set_scores_the_final_model(rare):
    model, X, y = rare
    chances, figures = model.predict_proba(X)[:, 1], model.eval_scores_
    assert figures["auc"] == pytest.approx(roc_auc_score(y, chances), abs=1e-4)
    assert figures["gini"] == pytest.approx(2 * figures["auc"] - 1)
    assert figures["ks"] == pytest.approx(ks_2samp(chances[y], chances[~y]).statistic)
    assert figures["brier"] == pytest.approx(brier_score_loss(y, chances))


def test_the_eval_set_touches_nothing():
    X, _ = table(80)
    plain = kw.KernelRegressor(kernel="rbf").fit(X, 3 * X.a)
    watched = kw.KernelRegressor(kernel="rbf").fit(X, 3 * X.a, eval_set=[(X[:9], -X.b[:9])])
    np.testing.assert_array_equal(plain.predict(X), watched.predict(X))


def test_without_a_refit_the_held_out_predictions_are_the_models_own():
    X, rng = table(400)
    X["shop"] = rng.integers(0, 50, len(X)).astype(str).astype(object) + "x"
    y = X.a + rng.normal(size=len(X))
    y[7] = np.nan
    model = kw.KernelRegressor(kernel="rbf", refit=False).fit(X, y)
    held = ~np.isnan(model.oof_prediction_)
    assert held.sum() in (79, 80)
    np.testing.assert_allclose(model.predict(X[held]), model.oof_prediction_[held], atol=1e-9)
    assert model.evaluate(X[held], y[held])["error"] == pytest.approx(model.ledger_.loc["fused", "error"])


def test_folds_run_forward_with_a_gap_in_days():
    X, _ = table(200)
    X["day"] = pd.date_range("2020-01-01", periods=200)[np.random.default_rng(0).permutation(200)]
    training = kw.KernelRegressor(kernel="rbf", time="day", gap=7).fit(X, 3 * X.a).model_.training
    days = X.day.to_numpy()[training.positions]
    for fold in training.held_out.folds:
        assert days[fold.query].min() - days[fold.support].max() == np.timedelta64(8, "D")


def test_a_quiet_last_period_does_not_stop_the_boosting():
    X, rng = table(1000)
    X["week"] = np.arange(1000) // 10
    quiet = X.week.between(64, 79)  # The last fifth of the support rows.
    y = np.where(quiet, 0, 3 * X.a) + rng.normal(0, 0.1, 1000)
    later = [(np.arange(800), np.arange(800, 1000))]
    model = kw.KernelRegressor(kernel="leaf", solver="boosting", time="week", cv=later).fit(X, y)
    assert model.ledger_.loc["fused", "support"] > 0.9


def test_a_flat_machine_earns_no_weight_by_cancelling_one_periods_drift():
    week = np.arange(300.0)
    y = week - 0.15 * (week - 240).clip(0) + np.random.default_rng(0).normal(0, 0.5, 300)
    later = [(np.arange(240), np.arange(240, 300))]
    X = pd.DataFrame({"week": week})
    model = kw.KernelRegressor(kernel=["linear", "leaf"], time="week", cv=later).fit(X, y)
    assert model.ledger_.loc["linear", "weight"] == 1
