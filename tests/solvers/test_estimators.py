"""Every solver as a user meets it."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.kernels import RBF, Yat
from kernwright.solvers import Cells, Centers, Cholesky, ConjugateGradient, Nystrom, RandomFeatures

SOLVERS = [
    Cholesky(),
    ConjugateGradient(rank=32),
    Nystrom(64),
    RandomFeatures(256),
    Cells(100),
    Centers(16, max_epochs=60, learning_rate=0.05),
]
SPLIT = [(np.arange(240), np.arange(240, 300))]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": 50 + 10 * rng.normal(size=500), "b": rng.normal(size=500)})
    X["kind"] = rng.choice(["red", "green"], 500)
    y = np.sin((X.a - 50) / 10) + 0.5 * X.b + (X.kind == "red") + 0.05 * rng.normal(size=500)
    X.loc[::50, "b"] = np.nan
    return X, y


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("kernel", [RBF(2.0), Yat(eps=4.0, bias=1.0)], ids=["rbf", "yat"])
@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_fit_report_save_and_load(solver, kernel, classes, table, tmp_path):
    X, y = table
    y = pd.qcut(y, classes, labels=list("pqr"[:classes])).astype(str) if classes else y
    estimator = kw.KernelClassifier if classes else kw.KernelRegressor
    alpha = 0.05 if kernel.name == "rbf" else 1.0
    model = estimator(kernel=kernel, solver=solver, alpha=alpha, cv=SPLIT).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.83
    [report] = model.solves_.itertuples()
    assert report.solver == solver.name
    assert report.status and 0 <= report.residual < 1 and report.iterations >= 0

    model.save(tmp_path / "m.kw")
    method = "predict_proba" if classes else "predict"
    np.testing.assert_array_equal(getattr(kw.load(tmp_path / "m.kw"), method)(X), getattr(model, method)(X))


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_query_labels_do_not_reach_their_own_predictions(solver, table):
    X, y = table[0][:300], table[1][:300]
    first, second = (
        kw.KernelRegressor(kernel=RBF(2.0), solver=solver, alpha=0.05, cv=SPLIT).fit(X, target)
        for target in (y, y.where(y.index < 240, -10 * y))
    )
    np.testing.assert_allclose(
        *(m.model_.training.held_out.members["rbf"] for m in (first, second)), atol=1e-6
    )


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_what_cannot_fit_is_refused_before_any_work(solver, table, monkeypatch):
    monkeypatch.setattr(RBF, "prepare", lambda *_: pytest.fail("the kernel was prepared"))
    with pytest.raises(
        kw.InputError, match=rf"{solver.name} solver needs [\d.,]+ [kM]B .* 20.0 kB is allowed"
    ):
        kw.KernelRegressor(kernel="rbf", solver=solver, max_memory="20kB").fit(*table)


def test_a_refusal_says_what_would_fit():
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    with pytest.raises(kw.InputError, match=r"needs 1\d\.\d GB.*enough for 1\d,\d{3} rows.*'cells'"):
        kw.KernelRegressor(kernel="rbf", solver="cholesky", max_memory="1GB").fit(X, X[:, 0] * X[:, 1])


@pytest.mark.parametrize("solver", ["centers", "random_features", "cells"])
def test_an_unsuitable_pair_is_refused_by_name(solver, table):
    with pytest.raises(kw.InputError, match=f"{solver} solver needs .* leaf kernel"):
        kw.KernelRegressor(kernel="leaf", solver=solver).fit(*table)


@pytest.mark.parametrize(
    ("solver", "name"),
    [
        (ConjugateGradient(tol=0), "tol"),
        (ConjugateGradient(rank=-1), "rank"),
        (Nystrom(0), "n_centers"),
        (RandomFeatures(2.5), "n_features"),
        (Centers("many"), "n_centers"),
        (Centers(learning_rate=float("nan")), "learning_rate"),
        (Centers(batch_size=0), "batch_size"),
        (Cells(1), "size"),
    ],
    ids=str,
)
def test_bad_parameters_are_named(solver, name, table):
    with pytest.raises(kw.InputError, match=f"{name} must be"):
        kw.KernelRegressor(kernel="rbf", solver=solver).fit(*table)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_three_rows_and_a_constant_target(solver):
    X = np.array([[0.0, 1.5], [1.0, 0.2], [2.5, 0.7]])
    model = kw.KernelRegressor(kernel=RBF(1.0), solver=solver, alpha=0.1).fit(X, [4.0, 4.0, 4.0])
    np.testing.assert_allclose(model.predict(X), 4, atol=1e-6)
