"""The scikit-learn contract."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernwright as kw

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeated and weighted rows fall into different folds."
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [kind(kernel=kw.kernels.RBF(3.0), alpha=0.1) for kind in (kw.KernelRegressor, kw.KernelClassifier)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [kw.KernelRegressor(cv=2), kw.KernelClassifier(cv=2)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_checks_on_the_default_kernels(estimator, check):
    check(estimator)


def test_a_search_reaches_the_kernels_own_parameters():
    X, y = make_friedman1(150, random_state=0)
    pipeline = make_pipeline(StandardScaler(), kw.KernelRegressor(kernel=kw.kernels.RBF(1.0), alpha=0.01))
    search = GridSearchCV(pipeline, {"kernelregressor__kernel__length_scale": [0.1, 5.0]}, cv=2).fit(X, y)
    assert search.best_params_ == {"kernelregressor__kernel__length_scale": 5.0}
    assert search.best_score_ > 0.5


def test_a_default_model_survives_pickle_and_clone():
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = kw.KernelClassifier(refit=False).fit(X, y.map({0: "setosa", 1: "versicolor", 2: "virginica"}))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    assert clone(model).get_params() == model.get_params()
    assert model.predict(X.iloc[[0, 60, 120]]).tolist() == ["setosa", "versicolor", "virginica"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pd.DataFrame.to_numpy])
def test_every_kind_of_table_gives_the_same_model(convert):
    X, y = make_friedman1(80, random_state=0)
    X = pd.DataFrame(X).add_prefix("x")
    expected = kw.KernelRegressor(kernel="linear").fit(X, y).predict(X)
    np.testing.assert_allclose(
        kw.KernelRegressor(kernel="linear").fit(convert(X), y).predict(convert(X)), expected
    )
