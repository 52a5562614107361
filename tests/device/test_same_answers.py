"""Every kernel, solver and loss gives on a GPU what it gives on the CPU, and leaves nothing there."""

import pickle
from dataclasses import is_dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import kernwright as kw
from kernwright.kernels import ARD, RBF, Bank, Columns, Kernel, Leaf, Linear, Matern, Metric, Mixture, Yat
from kernwright.kernels.base import KERNELS, Tags
from kernwright.kernels.composite import Composite
from kernwright.kernels.descent import Schedule
from kernwright.runtime import device
from kernwright.solvers import Cells, Centers, ConjugateGradient, Newton, Nystrom, RandomFeatures
from kernwright.solvers.base import SOLVERS

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")

SPLIT = [(np.arange(220), np.arange(220, 300))]
CENTERS = Centers(12, learning_rate=0.03, max_epochs=4)
KERNEL_CASES = {
    **{
        name: name
        for name, kind in KERNELS.items()
        if kind.__module__.startswith("kernwright")
        and kind.portable
        and not issubclass(kind, Composite)
        and kind is not Leaf
    },
    "fixed power": Metric(power=1.0),
    "rough bank": Bank(3, nu=0.5),
    "sum": 0.3 * RBF() + Linear(),
    "product": Yat() * Columns(Matern(), ["a", "c"]),
    "mixture": Mixture([ARD(), "linear", Columns("spectral", "b")]),
}
# Cholesky and primal are the default solvers of the kernels above. Boosting has its own test.
SOLVER_CASES = {
    "cells": ("metric", Cells(100)),
    "cells of a sum": (RBF() + Linear(), Cells(100)),
    "cg": ("metric", ConjugateGradient(rank=64, tol=1e-8)),
    "cg without distances": ("additive", ConjugateGradient(rank=64, tol=1e-8)),
    "cg alone": (RBF() + Linear(), ConjugateGradient(rank=0, tol=1e-8)),
    "nystrom": ("laplace", Nystrom(40)),
    "random_features": ("metric", RandomFeatures(64)),
    "random features of yat": ("yat", RandomFeatures(64)),
    "centers": ("yat", CENTERS),
    "centers of a learned embedding": ("metric", CENTERS),
    "centers of a fixed kernel": (RBF(2.0), CENTERS),
    "newton": ("rbf", Newton(Nystrom(40))),
}
TASKS = {
    "binary": (kw.KernelClassifier(), lambda s: s > 0),
    "classes": (kw.KernelClassifier(), lambda s: np.digitize(s, [-0.3, 0.6])),
    "targets": (kw.KernelRegressor(), lambda s: np.column_stack([s, s**2])),
    "poisson": (kw.KernelRegressor(loss="poisson"), lambda s: np.exp(s).round()),
    "gamma": (kw.KernelRegressor(loss="gamma"), np.exp),
    "tweedie": (kw.KernelRegressor(loss="tweedie"), lambda s: s.clip(0)),
    "quantile": (kw.KernelRegressor(loss="quantile", quantile=0.8, alpha=5.0), lambda s: s),
    "cox": (kw.KernelSurvival(), lambda s: pd.DataFrame({"t": np.exp(-s), "e": np.arange(len(s)) % 4 > 0})),
}


@pytest.fixture(autouse=True)
def brief_learning(monkeypatch):
    """A few steps, on batches small enough for every second one to be a neighbourhood."""
    monkeypatch.setattr(
        "kernwright.fit.members.schedule_for", lambda _: Schedule(steps=3, batch=100, warm_up=0.25)
    )
    # In float32, rounding alone moves the metric's answers by a hundredth. test_traffic.py covers that path.
    monkeypatch.setattr(Metric, "tags", Tags())


def tensors_in(value, seen):
    """Every tensor that `value` reaches, through caches and closures too."""
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, torch.Tensor):
        yield value
        inside = [value.grad] if value.is_leaf else []
    elif isinstance(value, dict | list | tuple):
        inside = value.values() if isinstance(value, dict) else value
    elif isinstance(value, torch.nn.Module) or (is_dataclass(value) and not isinstance(value, type)):
        inside = vars(value).values()
    else:
        inside = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    for each in inside:
        yield from tensors_in(each, seen)


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.fixture
def agree(gpu, table, tmp_path, monkeypatch):
    """Fit, predict, explain, save and load on the GPU, against the CPU."""
    X = table[0]

    def check(estimator, y=table[1], *, there=True, tol=2e-3, **fitting):
        estimator = clone(estimator).set_params(cv=SPLIT)
        expected = clone(estimator).set_params(device="cpu").fit(X, y, **fitting)
        before = gpu.work()
        model = estimator.set_params(device="cuda").fit(X, y, **fitting)
        fitted = gpu.work()
        predicted = answers(model, X)
        assert (fitted - before > 30, gpu.work() - fitted > 10) == (there, there)
        np.testing.assert_allclose(predicted, answers(expected, X), rtol=tol, atol=tol)
        np.testing.assert_allclose(model.ledger_["query"], expected.ledger_["query"], atol=tol)
        np.testing.assert_allclose(model.solves_["alpha"], expected.solves_["alpha"], rtol=tol)
        if not isinstance(model.solver, RandomFeatures):  # They have no witnesses.
            model.explain(X.iloc[:2])
        held = list(tensors_in(model.model_, {}))
        assert len(held) > 10 and all(tensor.is_cpu for tensor in held)
        model.save(tmp_path / "model.kw")
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(device, "_gpus", list)
            loaded = kw.load(tmp_path / "model.kw")
            assert loaded.device == "cuda"
            np.testing.assert_allclose(answers(loaded, X), predicted, rtol=1e-7, atol=1e-7)
        return model

    return check


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_kernel(agree, name):
    agree(kw.KernelRegressor(kernel=KERNEL_CASES[name]))


@pytest.mark.parametrize("name", SOLVER_CASES)
def test_solver(agree, name):
    kernel, solver = SOLVER_CASES[name]
    agree(kw.KernelRegressor(kernel=kernel, solver=solver), sample_weight=1 + np.arange(300) % 3)


def test_every_solver_has_a_case():
    own = {name for name, kind in SOLVERS.items() if kind.__module__.startswith("kernwright")}
    assert own <= {*SOLVER_CASES, "cholesky", "primal", "boosting", "naive"}


@pytest.mark.parametrize("solver", [Newton(max_iter=3), CENTERS], ids=["newton", "centers"])
@pytest.mark.parametrize("name", TASKS)
def test_loss(agree, table, name, solver):
    estimator, target = TASKS[name]
    agree(clone(estimator).set_params(kernel="rbf", solver=solver), target(table[1]))


def test_rows_held_out_in_groups(agree):
    agree(kw.KernelRegressor(kernel="rbf"), groups=np.arange(300) // 4)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf", "keep_rows": False},
        {"kernel": ["rbf", "linear"], "fusion": "kernels"},
        {"kernel": "additive", "monotone": {"a": 1}},
        {"kernel": ["metric", "ard", Leaf(10)], "n_jobs": 2},
    ],
    ids=["no rows", "fused kernels", "monotone", "beside trees on two threads"],
)
def test_setting(agree, settings):
    agree(kw.KernelRegressor(**settings))


class WithNumpy(RBF, name="test_device_numpy"):
    def embed(self, x):
        return torch.from_numpy(np.tanh(self.dense_(x).detach().numpy())) / self.log_length_scale_.exp()


class Cauchy(Kernel, name="test_device_cauchy"):
    portable = True

    def forward(self, a, b):
        return 1 / (1 + (a[:, None] - b).square().sum(2))


@pytest.mark.parametrize(
    ("kernel", "solver"),
    [
        (Leaf(10), "auto"),
        (Leaf(10), "boosting"),
        (RBF() + Leaf(10), "cholesky"),
        (WithNumpy(), Cells(100)),
        (RBF() * WithNumpy(), CENTERS),
    ],
    ids=["leaf", "boosting", "sum with trees", "own kernel", "product with own kernel"],
)
def test_trees_and_unknown_kernels_stay_on_the_host(agree, kernel, solver):
    agree(kw.KernelRegressor(kernel=kernel, solver=solver), there=False, tol=1e-12)


def test_an_own_kernel_can_ask_for_the_gpu(agree):
    agree(kw.KernelRegressor(kernel=Cauchy()))


def test_the_gpu_serves_through_folds_compression_and_pickling(gpu, table):
    X, y = table
    before = gpu.work()
    model = kw.KernelRegressor(kernel="rbf", cv=2, device="cuda").fit(X, y)
    assert gpu.work() > before + 30
    expected = clone(model).set_params(device="cpu").fit(X, y).predict(X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected, atol=2e-3)
    small = model.compress(16)
    assert all(tensor.is_cpu for tensor in tensors_in(small.model_, {}))
    assert np.corrcoef(small.predict(X), expected)[0, 1] > 0.9
