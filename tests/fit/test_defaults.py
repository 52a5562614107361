"""What the default model tries, and how its machines are weighed."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kernwright as kw
from kernwright.data.columns.kinds import Feature
from kernwright.fit.plan import make_plan
from kernwright.fit.settings import Settings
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


def planned(data):
    every = torch.arange(len(data))
    return {each.name: each for each in make_plan(data, Fold(every, every), Settings(), 1 << 30).members}


def test_few_rows_are_left_to_the_in_context_kernel():
    assert "metric" not in planned(rows(X[:399], SIGNAL[:399]))


def test_trees_that_may_lead_take_more_and_shorter_steps():
    plain = rows(X, SIGNAL)
    timed = replace(plain, times=torch.arange(400))
    beside, leading = planned(plain)["booster"], planned(timed)["booster"]
    assert leading.regrow and not beside.regrow
    quick, slow = beside.booster(plain), leading.booster(timed)
    assert quick.max_rounds < slow.max_rounds
    assert quick.max_rounds * quick.learning_rate == pytest.approx(slow.max_rounds * slow.learning_rate)


def test_two_classes_share_one_tree_and_so_get_as_many_rounds_as_a_number():
    number, labels = rows(X[:200], SIGNAL[:200]), torch.arange(200) % 2
    classes = replace(number, y=torch.eye(2, dtype=torch.float64)[labels], labels=labels)
    assert planned(classes)["booster"].booster(classes) == planned(number)["booster"].booster(number)


def test_the_trees_have_one_budget_over_all_targets():
    for count in (1, 2, 5, 25, 50):
        data = rows(X, np.random.default_rng(1).normal(size=(400, count)))
        member = planned(data).get("booster")
        assert member is None if count == 50 else 115 <= count * member.booster(data).max_rounds <= 260


def test_the_smooth_kernel_fits_a_noiseless_function_to_four_digits():
    model = kw.KernelRegressor(kernel="smooth", cv=2).fit(X[:300], SIGNAL[:300])
    assert np.median(np.abs(model.predict(X[300:]) - SIGNAL[300:])) < 1e-4


def test_the_prior_decides_between_equals_and_yields_to_evidence():
    query, prior = rows(X, SIGNAL), torch.tensor([3.0, 1.0]).double()
    near, far = query.y + 0.1 * torch.from_numpy(X[:, :1]), query.y + torch.from_numpy(X[:, :1])
    weights = [
        fit_fusion(
            torch.stack(outputs), [False] * 2, prior, query, loss_for(query), query.mean()
        ).weights.tolist()
        for outputs in ([near, near], [far, near])
    ]
    assert weights == [pytest.approx([0.75, 0.25], abs=1e-3), [0, 1]]


def test_one_wild_row_does_not_choose_the_weights():
    query, prior = rows(X, SIGNAL), torch.tensor([2.4, 0.6]).double()
    noise = torch.from_numpy(np.random.default_rng(1).normal(size=(2, 400, 1)))
    good, poor = query.y + 0.1 * noise[0], query.y + 0.15 * noise[1]
    good[0] += 4
    poor[0] += 2.5  # This alone gives it the lower squared error.
    fusion = fit_fusion(torch.stack([good, poor]), [False] * 2, prior, query, loss_for(query), query.mean())
    assert (poor - query.y).norm() < (good - query.y).norm() and fusion.weights[0] > 0.5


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
    session = pytest.importorskip("onnxruntime").InferenceSession(
        model.export_onnx(tmp_path / "m.onnx", rows=True)
    )
    inputs = {each.name: column for each, column in zip(session.get_inputs(), typos.T, strict=True)}
    np.testing.assert_allclose(session.run(["prediction"], inputs)[0].ravel(), held)
    assert model.with_rows(typos, [16.0, -16.0]).predict(typos[:1]) > 5


def test_calibration_tells_small_chances_apart():
    """Scores that are the true chances must keep 0.002 well below 0.02."""
    chance = torch.tensor([0.002, 0.02, 0.2, 0.8]).double().repeat_interleave(5_000)
    labels = ((torch.arange(20_000) % 5_000) < 5_000 * chance).long()
    scores = torch.stack([1 - chance, chance], 1)
    query = Data(scores, torch.eye(2, dtype=torch.float64)[labels], (), labels=labels)
    loss = loss_for(query)
    found = loss.calibrate(scores, False, query, loss.baseline(query))(scores).softmax(1)[::5_000, 1]
    assert found[1] > 2.2 * found[0]
    assert found[2:].tolist() == pytest.approx([0.2, 0.8], abs=0.02)
