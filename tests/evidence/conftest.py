from functools import cache

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.kernels import Leaf
from kernwright.solvers import Cells, Centers, Nystrom, RandomFeatures


def make_table(n, seed):
    """Rows whose `twin` follows `a`, whose noise grows with `a`, and whose `idle` does nothing."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(1, 3, n), rng.normal(size=n)
    X = pd.DataFrame(
        {
            "a": a,
            "twin": a + 0.03 * rng.normal(size=n),
            "b": b,
            "colour": rng.choice(["red", "green", "blue"], n),
            "idle": rng.normal(size=n),
        },
        index=[f"r{k}" for k in range(n)],
    )
    signal = 2 * (a - 2) + np.sin(b) + (X.colour == "red").to_numpy()
    noisy = signal + 0.1 * a**2 * rng.normal(size=n)
    years = rng.uniform(0.2, 2, n)
    return X, {
        "number": pd.Series(noisy, X.index, name="y"),
        "two": pd.Series(np.where(noisy > 0.3, "yes", "no"), X.index, name="y"),
        "three": pd.Series(np.array(["low", "mid", "top"])[np.digitize(noisy, [-0.4, 1])], X.index, name="y"),
        "pair": pd.DataFrame({"y": noisy, "z": 100 * b + 40 * rng.normal(size=n)}, X.index),
        "count": pd.Series(rng.poisson(years * np.exp(0.7 * signal)), X.index, name="y"),
        "life": pd.DataFrame(
            {"days": rng.exponential(np.exp(-signal)), "died": rng.random(n) < 0.8}, X.index
        ),
        "years": years,
    }


def trees():
    return {"kernel": Leaf(60, max_leaves=8, learning_rate=0.1), "solver": "boosting"}


KINDS = {
    "default": ("number", lambda: kw.KernelRegressor(cv=2)),
    "default classes": ("three", lambda: kw.KernelClassifier(cv=2)),
    "exact": ("number", lambda: kw.KernelRegressor(kernel="rbf")),
    "two classes": ("two", lambda: kw.KernelClassifier(kernel=["rbf", "additive"], cv=2)),
    "two targets": ("pair", lambda: kw.KernelRegressor(kernel="rbf", cv=2)),
    "trees": ("number", lambda: kw.KernelRegressor(**trees(), cv=2)),
    "cg": ("number", lambda: kw.KernelRegressor(kernel="rbf", solver="cg", cv=2)),
    "cells": ("number", lambda: kw.KernelRegressor(kernel="rbf", solver=Cells(64), cv=2)),
    "nystrom": ("number", lambda: kw.KernelRegressor(kernel="rbf", solver=Nystrom(40), cv=2)),
    "centers": ("number", lambda: kw.KernelRegressor(kernel="rbf", solver=Centers(12, max_epochs=60), cv=2)),
    "features": ("number", lambda: kw.KernelRegressor(kernel="rbf", solver=RandomFeatures(64), cv=2)),
    "no refit": ("number", lambda: kw.KernelRegressor(kernel="rbf", refit=False)),
    "counts": ("count", lambda: kw.KernelRegressor(kernel="rbf", loss="poisson", exposure="years", cv=2)),
    "survival": ("life", lambda: kw.KernelSurvival(cv=2)),
}


@cache
def _case(kind):
    """A fitted model with its training rows, and new rows from the same source."""
    target, build = KINDS[kind]
    sides = []
    for X, ys in (make_table(300, 0), make_table(1500, 1)):
        sides += [X.assign(years=ys["years"]) if target == "count" else X, ys[target]]
    return build().fit(*sides[:2]), *sides


@pytest.fixture
def case():
    return _case


@pytest.fixture
def table():
    return make_table


@pytest.fixture
def booster():
    return trees()


@pytest.fixture
def raw():
    """The raw prediction that an explanation's `target` stands for, from public methods alone."""

    def of(model, X, target):
        if not hasattr(model, "classes_"):
            predicted = model.predict(X).reshape(len(X), -1)[:, 0]
            return np.log(predicted / X.years.to_numpy()) if "years" in X else predicted
        scores, chosen = model.decision_function(X), np.searchsorted(model.classes_, target)
        return scores * (2 * chosen - 1) if scores.ndim == 1 else scores[np.arange(len(X)), chosen]

    return of
