import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from statsmodels.duration.hazard_regression import PHReg

import kernwright as kw


def cohort(n, log_hazard, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    event, censoring = rng.exponential(np.exp(-log_hazard(X))), rng.exponential(3, n)
    return X, pd.DataFrame({"years": np.minimum(event, censoring), "died": event < censoring})


def curved(X):
    return np.abs(X.a) * 1.5 - X.b - 1


@pytest.fixture(scope="module")
def model():
    return kw.KernelSurvival().fit(*cohort(400, curved))


def test_a_linear_kernel_gives_coxs_own_model():
    X, y = cohort(200, lambda X: X.a - 0.5 * X.b)
    y["years"] = y.years.round(1)
    solver = kw.solvers.Newton(tol=1e-7, max_iter=200)
    fitted = kw.KernelSurvival(kernel="linear", solver=solver, alpha=1e-4, cv=2).fit(X, y)
    [machine] = fitted.model_.machines
    raw = fitted.predict(X) / machine.calibration.slope
    theirs = X @ PHReg(y.years, X, y.died, ties="efron").fit().params
    np.testing.assert_allclose(raw - raw.mean(), theirs - theirs.mean(), atol=1e-3)


def test_the_ledger_is_the_concordance_to_expect(model):
    X, y = cohort(1500, curved, seed=1)
    fused = model.ledger_.loc["fused"]
    assert model.score(X, y) > 0.75
    assert abs(model.score(X, y) - fused["query"]) < 3 * fused["query_se"] < 0.06
    assert fused["error"] == pytest.approx(1 - fused["query"])


def test_curves_are_near_the_true_ones_after_loading(model, tmp_path):
    X, _ = cohort(300, curved, seed=1)
    model.save(tmp_path / "model.kw")
    curves = kw.load(tmp_path / "model.kw").predict_survival_function(X, [0, 0.3, 1])
    truth = np.exp(-np.outer(np.exp(curved(X)), curves.columns))
    assert np.abs(curves - truth).to_numpy()[:, 1:].mean() < 0.07
    assert (curves[0] == 1).all()


def test_a_structured_array_gives_the_frames_model():
    X, y = cohort(120, curved)
    first = kw.KernelSurvival(kernel="additive").fit(X, y)
    second = clone(first).fit(X, y[["died", "years"]].to_records(index=False))
    np.testing.assert_array_equal(first.predict(X), second.predict(X))


def test_learned_centers_fit_the_log_hazard():
    X, y = cohort(600, curved)
    centers = kw.KernelSurvival(kernel="rbf", solver=kw.solvers.Centers(12, max_epochs=40), refit=False)
    assert np.corrcoef(centers.fit(X, y).predict(X), curved(X))[0, 1] > 0.85


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda y: y.assign(died=False), {}, "Every row is censored"),
        (lambda y: y.assign(died=y.died + 1), {}, "must be 1 or true"),
        (lambda y: y.assign(years=y.years - 1), {}, "cannot be negative"),
        (lambda y: y.years, {}, "two columns"),
        (lambda y: y, {"kernel": "rbf", "solver": "cells"}, "risk set spans every cell"),
    ],
)
def test_what_is_not_survival_is_refused_by_name(change, settings, cause):
    X, y = cohort(40, curved)
    with pytest.raises(kw.InputError, match=cause):
        kw.KernelSurvival(**settings).fit(X, change(y))
