import numpy as np
import pytest
import torch
from scipy.special import huber

import kernwright as kw
from kernwright.kernels import Data, Leaf
from kernwright.losses import Huber

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (300, 3))
TRUTH = 1e4 + 100 * (np.sin(X[:, 0]) + X[:, 1])
WILD = TRUTH + 10 * rng.normal(size=300) + 3000 * (rng.random(300) < 0.1)


def test_the_loss_is_scipys_and_the_baseline_minimizes_it():
    y, loss = torch.tensor(WILD[:, None]), Huber(40.0)
    raw = loss.baseline(Data(y, y, ())).expand_as(y).clone().requires_grad_()
    losses = loss.pointwise(raw, y)
    np.testing.assert_allclose(losses.detach(), huber(40.0, (raw.detach() - y)[:, 0].numpy()))
    losses.sum().backward()
    torch.testing.assert_close(raw.grad, loss.gradient(raw.detach(), y))
    assert abs(raw.grad.sum()) < 1e-6


@pytest.mark.parametrize(("kernel", "solver"), [("rbf", "auto"), (Leaf(max_leaves=8), "boosting")])
def test_wild_targets_do_not_pull_the_fit(kernel, solver, tmp_path):
    plain, robust = (
        kw.KernelRegressor(kernel=kernel, solver=solver, loss=loss, cv=2).fit(X[:200], WILD[:200])
        for loss in ("squared_error", "huber")
    )
    robust.save(tmp_path / "m.kw")
    misses = [
        np.abs(model.predict(X[200:]) - TRUTH[200:]).mean()
        for model in (plain, kw.load(tmp_path / "m.kw"), robust.without(rows=[0]))
    ]
    assert max(misses[1:]) < misses[0] / 5


def test_an_unknown_loss_is_an_error():
    with pytest.raises(kw.InputError, match=r"loss must be one of .*huber.*not 'hubert'"):
        kw.KernelRegressor(loss="hubert").fit(X, WILD)


def test_a_loss_may_be_given_as_an_object_and_is_saved(tmp_path):
    kw.KernelRegressor(kernel="rbf", loss=Huber(0.25)).fit(X, WILD).save(tmp_path / "m.kw")
    assert kw.load(tmp_path / "m.kw").model_.loss.delta == 0.25
