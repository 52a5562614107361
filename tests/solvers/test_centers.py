"""Descent on free centers, and the Yat kernel that it was first used with."""

import numpy as np
import pandas as pd
import pytest
import torch

import kernwright as kw
from kernwright.expansions.centers import locate
from kernwright.kernels import RBF, Kernel, Metric, Yat
from kernwright.solvers import Centers

SPLIT = [(np.arange(400), np.arange(400, 500))]
QUICK = Centers(8, max_epochs=100, learning_rate=0.05)
rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (1500, 2))
signal = np.sin(1.5 * X[:, 0]) + 0.3 * X[:, 1]


def test_yat_matches_its_formula(make_data, prepared):
    data = make_data(12)
    kernel = prepared(Yat(eps=0.7, bias=0.3), data)
    z = kernel.embed(data.x)
    expected = [[float((a @ b + 0.3) ** 2 / ((a - b).square().sum() + 0.7)) for b in z] for a in z]
    for found in (kernel(z, z), kernel.block(z, z), kernel.weighted_sum(z, z, torch.eye(12).double())):
        np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(kernel.diagonal(z), np.diag(expected))


@pytest.mark.parametrize(
    ("kernel", "learned"),
    [
        (Yat(), ["eps", "bias"]),
        (Yat(eps=2.0), ["bias"]),
        (Yat(2.0, 0), []),
        (Yat(2.0, 0, learn=True), ["eps", "bias"]),
    ],
    ids=repr,
)
def test_yat_learns_only_what_is_left_open(kernel, learned):
    model = kw.KernelRegressor(kernel=kernel).fit(X[:20], signal[:20])
    fitted = model.model_.machines[0].solution.expansion.kernel
    assert (fitted.log_eps_.exp().item() != pytest.approx(2.0)) == ("eps" in learned)
    assert (fitted.log_bias_.exp().item() > 0) == ("bias" in learned)


@pytest.mark.parametrize("options", [{"eps": 0}, {"bias": -1}, {"bias": "one"}], ids=str)
def test_yat_names_a_bad_parameter(options):
    with pytest.raises(kw.InputError, match=f"{next(iter(options))} must be"):
        kw.KernelRegressor(kernel=Yat(**options)).fit(X[:20], signal[:20])


def test_a_center_finds_a_bump_and_is_given_in_the_table_s_units():
    table = pd.DataFrame({"kelvin": 300 + 10 * X[:500, 0], "kind": np.where(X[:500, 1] > 0, "wet", "dry")})
    y = np.exp(-(((table.kelvin - 308) / 5.8) ** 2) / 2) * np.where(table.kind == "wet", 1, np.exp(-4))
    solver = Centers(1, max_epochs=150, learning_rate=0.05)
    [center] = (
        kw.KernelRegressor(kernel=RBF(0.5), solver=solver, cv=SPLIT).fit(table, y).centers_.itertuples()
    )
    assert center.kelvin == pytest.approx(308, abs=0.5) and center.kind == "wet"


def test_centers_in_a_warped_embedding_are_located(make_data, prepared):
    data = make_data(300)
    data.x[:, 0].exp_()
    kernel, inner = prepared(Metric(), data), data.x[(data.x.abs() < 1.2).all(1)][:10]
    torch.testing.assert_close(locate(kernel, kernel.embed_all(inner), data), inner, atol=0.03, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_outliers_and_a_wild_rate_do_not_make_it_diverge(seed):
    heavy = X[:500].copy()
    heavy[:3, 1] = [80, -200, 500]
    solver = Centers(8, learning_rate=30.0, max_epochs=150)
    model = kw.KernelRegressor(kernel=Yat(1.0, 1.0), solver=solver, alpha=1.0, cv=SPLIT, random_state=seed)
    assert model.fit(heavy, signal[:500]).score(X[500:], signal[500:]) > 0.2


def test_the_target_s_units_do_not_matter():
    first, second = (
        kw.KernelRegressor(kernel=RBF(1.0), solver=QUICK, loss="quantile", alpha=1.0, cv=SPLIT)
        .fit(X[:500], unit * signal[:500])
        .predict(X[500:])
        / unit
        for unit in (1.0, 2.0**-40)
    )
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_a_user_s_kernel_needs_only_forward():
    class Cauchy(Kernel):
        def forward(self, a, b):
            return 1 / (1 + (a[:, None] - b).square().sum(2))

    model = kw.KernelRegressor(kernel=Cauchy(), solver=QUICK, alpha=1.0, cv=SPLIT).fit(X[:500], signal[:500])
    assert model.score(X[500:], signal[500:]) > 0.95


def test_weights_decide_between_rows_that_disagree():
    y, weight = np.tile([0.0, 1.0], 250), np.tile([1.0, 9.0], 250)
    model = kw.KernelRegressor(kernel=RBF(1.0), solver=QUICK, alpha=1.0, cv=SPLIT).fit(X[:500], y, weight)
    assert model.predict(X[500:]).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "quantile", "cox"])
def test_it_descends_on_the_task_s_own_loss(loss):
    draw, settings = (
        np.random.default_rng(1),
        {"kernel": RBF(1.0), "solver": QUICK, "alpha": 1.0, "cv": SPLIT},
    )
    mean, truth = np.exp(signal[:500]), signal[500:]
    if loss == "cox":
        y = pd.DataFrame({"time": draw.exponential(1 / mean), "event": draw.random(500) < 0.9})
        raw = kw.KernelSurvival(**settings).fit(X[:500], y).predict(X[500:])
        raw += truth.mean() - raw.mean()
    elif loss == "quantile":
        model = kw.KernelRegressor(loss=loss, quantile=0.9, **settings)
        raw = model.fit(X[:500], signal[:500] + 0.5 * draw.normal(size=500)).predict(X[500:]) - 0.5 * 1.2816
    else:
        y = draw.gamma(2, mean / 2) if loss == "gamma" else draw.poisson(mean)
        raw = np.log(kw.KernelRegressor(loss=loss, **settings).fit(X[:500], y).predict(X[500:]))
    assert np.sqrt(np.mean((raw - truth) ** 2)) < 0.45 * truth.std()
