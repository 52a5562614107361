"""Composed kernels, and a user's own, through fitting, searching and the model file."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import kernwright as kw
from kernwright.kernels import RBF, Bank, Columns, Kernel, Leaf, Linear, Matern, Mixture, Spectral
from kernwright.kernels.base import KERNELS

FOLD = [(np.arange(90), np.arange(90, 120))]


class Cauchy(Kernel, name="test_cauchy"):
    def __init__(self, length_scale=None):
        super().__init__()
        self.length_scale = length_scale

    def prepare(self, data):
        super().prepare(data)
        self.log_length_ = self.positive("length_scale", 0.2)

    def embed(self, x):
        return super().embed(x) / self.log_length_.exp()

    def forward(self, a, b):
        return 1 / (1 + torch.cdist(a, b) ** 2)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.normal(size=120), "b": rng.normal(size=120), "c": rng.choice(list("xyz"), 120)}
    )
    return X, X.a + np.sin(X.b) + (X.c == "x") + 0.1 * rng.normal(size=120)


@pytest.mark.parametrize(
    "kernel",
    [
        Bank(3),
        Matern(),
        Spectral(8),
        Cauchy(),
        Linear() + 0.5 * Leaf(10),
        Columns(Cauchy(), "a") * Columns("rbf", ["b", "c"]),
        Mixture(["rbf", Linear()]),
    ],
    ids=lambda kernel: kernel.name,
)
def test_fits_and_survives_the_model_file(kernel, table, tmp_path):
    X, y = table
    model = clone(kw.KernelRegressor(kernel=kernel, cv=FOLD)).fit(X, y)
    assert model.ledger_.loc[kernel.name, "query"] > 0.75
    model.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(X), model.predict(X))


def test_a_users_kernel_is_learned(table):
    fixed, learned = (kw.KernelRegressor(kernel=Cauchy(start), cv=FOLD).fit(*table) for start in (0.2, None))
    assert learned.ledger_.loc["fused", "error"] < 0.5 * fixed.ledger_.loc["fused", "error"]


def test_a_users_kernel_has_evidence_after_saving(table, tmp_path):
    X, y = table
    kw.KernelRegressor(kernel=Cauchy(), cv=FOLD).fit(X, y).save(tmp_path / "m.kw")
    model = kw.load(tmp_path / "m.kw")
    predicted, told, reasons = model.predict(X[:3]), model.explain(X[:3]), model.reasons(X[:3])
    np.testing.assert_allclose(told.base + told.contributions.sum(axis=1), predicted)
    np.testing.assert_allclose(reasons.base_values + reasons.values.sum(axis=1), predicted)
    low, high = model.predict_interval(X[:3]).T
    assert ((low < predicted) & (predicted < high)).all()
    assert model.abstain(X[:1].assign(a=50.0)).all()
    assert 0 not in model.without(rows=[0]).explain(X[:1]).centers


def test_loading_a_users_kernel_asks_for_its_module(table, tmp_path, monkeypatch):
    kw.KernelRegressor(kernel=Cauchy(1), alpha=0.1, cv=FOLD).fit(*table).save(tmp_path / "m.kw")
    monkeypatch.delitem(KERNELS, "test_cauchy")
    with pytest.raises(kw.InputError, match="Import the module"):
        kw.load(tmp_path / "m.kw")


def test_a_kernel_on_some_columns_ignores_the_others(table):
    X, y = table
    model = kw.KernelRegressor(kernel=Columns(RBF(1), ["a", "c"]), alpha=0.1, cv=FOLD).fit(X, y)
    np.testing.assert_array_equal(model.predict(X.assign(b=7.0)), model.predict(X))
    assert not np.allclose(model.predict(X.assign(a=0.0)), model.predict(X))


def test_a_search_reaches_into_a_composite():
    model = kw.KernelRegressor(kernel=Linear() + Columns(RBF(), "a"))
    changed = clone(model).set_params(kernel__1__kernel__length_scale=3)
    assert changed.kernel.kernels[1].kernel.length_scale == 3
    assert model.get_params()["kernel__1__kernel__length_scale"] is None
