"""What the default model tries, and how its machines are weighed."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kernwright as kw
from kernwright.data.columns.kinds import Feature
from kernwright.fit import defaults
from kernwright.fit.stacking import fit_fusion
from kernwright.kernels import Data
from kernwright.losses import loss_for
from kernwright.model import Fold

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, size=(400, 3))
SIGNAL = np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2


def rows(x, y):
    features = tuple(Feature(f"x{j}", f"x{j}") for j in range(x.shape[1]))
    return Data(torch.from_numpy(x), torch.from_numpy(y.reshape(len(x), -1)), features)


def proposed(data):
    every = torch.arange(len(data))
    return {
        name: each.kernel
        for each in defaults.proposals(data, Fold(every, every), None)
        for name in each.solvers
    }


@pytest.mark.parametrize(("noise", "more"), [(1.0, set()), (0.2, {"metric"}), (0.0, {"metric", "smooth"})])
def test_slower_kernels_are_tried_only_where_the_signal_is_clear(noise, more):
    found = proposed(rows(X, SIGNAL + noise * np.random.default_rng(1).normal(size=400)))
    assert found.keys() == {"in_context", "booster", "random booster"} | more


def test_few_rows_are_left_to_the_in_context_kernel():
    assert "metric" not in proposed(rows(X[:399], SIGNAL[:399]))


def test_trees_hurry_only_beside_kernels_that_are_likely_to_lead():
    plain = rows(X, SIGNAL)
    beside, leading = (proposed(data)["booster"] for data in (plain, replace(plain, times=torch.arange(400))))
    assert beside.max_rounds < leading.max_rounds and leading.regrows and not beside.regrows
    reach = [kernel.max_rounds * kernel.learning_rate for kernel in (beside, leading)]
    assert reach[0] == pytest.approx(reach[1], rel=0.01)


def test_the_trees_have_one_budget_over_all_targets():
    for count in (1, 2, 5, 25, 50):
        booster = proposed(rows(X, np.random.default_rng(1).normal(size=(400, count)))).get("booster")
        assert booster is None if count == 50 else 115 <= count * booster.max_rounds <= 240


def test_the_smooth_kernel_fits_a_noiseless_function_to_four_digits():
    model = kw.KernelRegressor(kernel="smooth", cv=2).fit(X[:300], SIGNAL[:300])
    assert np.median(np.abs(model.predict(X[300:]) - SIGNAL[300:])) < 1e-4


def test_trust_decides_between_equals_and_yields_to_evidence():
    query, trust = rows(X, SIGNAL), torch.tensor([3.0, 1.0]).double()
    near, far = query.y + 0.1 * torch.from_numpy(X[:, :1]), query.y + torch.from_numpy(X[:, :1])
    weights = [
        fit_fusion(
            torch.stack(outputs), [False] * 2, trust, query, loss_for(query), query.mean()
        ).weights.tolist()
        for outputs in ([near, near], [far, near])
    ]
    assert weights == [pytest.approx([0.75, 0.25], abs=1e-3), [0, 1]]


def test_a_mistyped_row_cannot_carry_the_in_context_kernel_far_past_the_targets(tmp_path):
    """The target is the small difference of two near twins, so their lines are steep."""
    rng = np.random.default_rng(0)
    size, y = rng.uniform(0, 100, 200), rng.uniform(0, 1, 200)
    twins, typos = np.c_[size, size + 5 * y], np.array([[10.0, 90.0], [90.0, 10.0]])
    model = kw.KernelRegressor(kernel="in_context", cv=2).fit(twins, y)
    [machine] = model.model_.machines
    assert np.abs(machine.solution.expansion(model.model_.encode(typos)).numpy()).min() > 2
    held = model.predict(typos)
    assert 1.1 < held[0] < 1.25 and -0.25 < held[1] < -0.1
    found = model.explain(typos)
    np.testing.assert_allclose(found.base + found.contributions.sum(1), held)
    session = pytest.importorskip("onnxruntime").InferenceSession(model.export_onnx(tmp_path / "m.onnx"))
    inputs = {each.name: column for each, column in zip(session.get_inputs(), typos.T, strict=True)}
    np.testing.assert_allclose(session.run(["prediction"], inputs)[0].ravel(), held)
    assert model.with_rows(typos, [16.0, -16.0]).predict(typos[:1]) > 5


def test_the_main_kernel_is_trusted_more_where_rows_will_recur():
    def trust(data):
        return defaults.proposals(data, Fold(torch.arange(300), torch.arange(300, 400)), None)[0].trust

    plain = rows(X, SIGNAL)
    copied = replace(plain, groups=torch.arange(400) % 320).with_task(copies=True)
    assert trust(copied) == trust(plain)  # Multiplied on purpose.
    assert trust(copied.with_task(recurring=True)) == pytest.approx(trust(plain) + 5)
