"""The in-context kernel: its formula, what its answer may depend on, and that training helps."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.resources import files
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score

import kernwright as kw
from kernwright.data.columns.kinds import Feature
from kernwright.kernels import Data, InContext
from kernwright.kernels.in_context import form as formula
from kernwright.kernels.in_context import kernel as module
from kernwright.kernels.in_context import rounds
from kernwright.kernels.in_context.gradients import neighbourhoods
from kernwright.kernels.in_context.network import Network
from kernwright.kernels.in_context.rounds import Effort
from kernwright.kernels.in_context.support import Support, ramps_for


def prepared(data, **settings):
    kernel = InContext(**settings)
    kernel.prepare(data)
    return kernel


def gram(kernel, x):
    z = kernel.embed_all(x)
    return kernel.block(z, z)


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("abcdef")).assign(kind=rng.choice(list("xyz"), n))
    return X, np.sin(2 * X.a) + X.b * X.c / 2 + (X.kind == "x") + 0.1 * rng.normal(size=n)


def test_it_is_its_formula(mixed_rows):
    kernel = prepared(mixed_rows)
    form, basis = kernel.form_, kernel.ramps_(mixed_rows.x[15:25]) - kernel.centre_

    def value(a, b):
        u, v = (torch.bincount(form.slot, form.warp * row) for row in (a, b))
        turn = torch.eye(len(u)) + form.directions @ (form.mix - torch.eye(len(form.mix))) @ form.directions.T
        y, z = (u * form.relevance) @ turn, (v * form.relevance) @ turn
        radial = form.radial_gain * (-(((y - z).square().sum() + formula.SOFTENING) ** form.half_power)).exp()
        product = form.product_gain * (-form.split_precision @ (a - b).square()).exp()
        flat = form.level + form.line @ (u * v) + form.additive_variance @ (a * b) + form.plane * y @ z
        g, h = ((2 * (form.log_amplitude @ row / 2).tanh()).exp() for row in (a, b))
        return formula.CONSTANT + g * h * (radial + product + flat)

    expected = torch.tensor([[value(a, b) for b in basis] for a in basis])
    torch.testing.assert_close(gram(kernel, mixed_rows.x[15:25]), expected)
    points = form.points(basis)
    torch.testing.assert_close(form.block(form.parts(points, points), points, points), expected)


@pytest.mark.parametrize("columns", [5, 90])
def test_the_answer_ignores_the_order_of_rows_columns_and_classes(columns):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(120, columns, generator=generator, dtype=torch.float64)
    labels = (x[:, :3] + 0.3 * torch.randn(120, 3, generator=generator)).argmax(1)
    features = tuple(Feature(f"x{j}", f"x{j}") for j in range(columns))
    data = Data(x, torch.eye(3).double()[labels], features, labels)
    rows, order = torch.randperm(120, generator=generator), torch.randperm(columns, generator=generator)
    relabelled = (labels + 1) % 3
    other = replace(data, x=x[:, order], y=torch.eye(3).double()[relabelled], labels=relabelled).take(rows)
    first, second = prepared(data), prepared(other)
    torch.testing.assert_close(gram(first, x), gram(second, x[:, order]), rtol=5e-3, atol=5e-3)
    assert first.ridge_ == pytest.approx(second.ridge_, rel=5e-3)


def test_blocks_are_equal_apart_and_near():
    z = torch.rand(1003, 2, generator=torch.Generator().manual_seed(0))
    blocks = neighbourhoods(z, 100, 6, torch.Generator().manual_seed(0))
    assert blocks.shape == (6, 91)
    assert len(blocks.unique()) == blocks.numel()
    assert z[blocks].var(1).sum(1).mean() < z.var(0).sum() / 4


@pytest.mark.parametrize("n", [200, 900])
def test_it_beats_a_kernel_that_is_learned_by_descent(n):
    (X, y), (X_new, y_new) = table(n), table(500, seed=1)
    scores = {
        name: r2_score(y_new, kw.KernelRegressor(kernel=name, cv=2).fit(X, y).predict(X_new))
        for name in ("in_context", "rbf")
    }
    assert scores["in_context"] > max(0.9, scores["rbf"])


def test_a_saved_model_needs_no_weights_and_loading_leaves_the_random_stream_alone(tmp_path, monkeypatch):
    X, y = table(60)
    module.trained.cache_clear()
    before = torch.get_rng_state()
    model = kw.KernelRegressor(kernel="in_context").fit(X, y)
    assert torch.equal(before, torch.get_rng_state())
    assert list(model.ledger_.index) == ["in_context", "fused"]
    model.save(tmp_path / "m.kw")
    monkeypatch.setattr(module, "trained", None)
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(X), model.predict(X))
    assert len((files("kernwright.kernels.in_context") / "point.safetensors").read_bytes()) < 5e6


@pytest.mark.parametrize("rows", [1, 2, 30])
@pytest.mark.parametrize("flat", ["x", "y"])
def test_rows_that_say_nothing_give_a_finite_kernel(mixed_rows, flat, rows):
    data = replace(mixed_rows, features=mixed_rows.features[:2], x=mixed_rows.x[:, :2]).take(slice(rows))
    kernel = prepared(replace(data, **{flat: torch.ones_like(getattr(data, flat))}))
    assert gram(kernel, mixed_rows.x[:, :2]).isfinite().all()
    assert 0 < kernel.ridge_ < np.inf


def test_rounds_must_be_a_count(mixed_rows):
    with pytest.raises(kw.InputError, match="rounds"):
        prepared(mixed_rows, rounds=0)


def test_a_short_training_lowers_the_loss_and_resumes_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "pretraining"), *sys.path])
    import episodes
    import train

    tasks = (episodes.episode(0, index, squared_error=index % 2 == 0) for index in count())
    fixed = list(islice((task for task in tasks if len(task.support.y) < 110), 4))
    monkeypatch.setattr(train, "episode", lambda seed, index, squared_error: fixed[index % 4])
    monkeypatch.setattr(train, "time", SimpleNamespace(monotonic=count().__next__))  # A second a step.
    for name, value in {"BATCH": 2, "WARM_UP": 2, "COOLING": 0.01}.items():
        monkeypatch.setattr(train, name, value)

    def loss_after(steps):
        with ThreadPoolExecutor(1) as pool:
            train.train(train.Run(tmp_path, steps, squared_error=False), pool)
        network, saved = Network(), torch.load(tmp_path / "checkpoint.pt")
        network.load_state_dict(saved["network"])
        assert saved["done"] == 2 * steps
        with torch.no_grad():
            return np.mean([float(episodes.query_loss(network, task)) for task in fixed])

    start = loss_after(1)
    assert loss_after(12) < start - 0.005


@pytest.mark.parametrize(
    ("rows", "blocks"),
    [(1_200, [2] * 3 + [4] * 2 + [8] * 3), (6_000, [5] * 11 + [8] * 5), (50_000, [8] * 16)],
)
def test_later_rounds_and_larger_tables_read_more_blocks(rows, blocks):
    effort = Effort.usual(rows)
    assert [effort.blocks_for(left) for left in range(effort.rounds, 0, -1)] == blocks


@pytest.mark.parametrize(("noise", "outputs", "taken"), [(0.1, 1, 8), (5.0, 1, 5), (5.0, 3, 8)])
def test_a_noisy_table_of_few_outputs_skips_every_other_round(noise, outputs, taken, monkeypatch):
    rng, read = np.random.default_rng(0), []
    x = rng.normal(size=(900, 3))
    y = np.sin(x[:, :1]) + noise * rng.normal(size=(900, outputs))
    statistics = rounds.gradient_statistics
    monkeypatch.setattr(rounds, "gradient_statistics", lambda *given: read.append(1) or statistics(*given))
    prepared(Data(torch.from_numpy(x), torch.from_numpy(y), tuple(Feature(name, name) for name in "abc")))
    assert len(read) == taken


def test_the_networks_take_the_mean_of_their_steps(mixed_rows):
    support, (first, second) = Support.of(mixed_rows, ramps_for(mixed_rows)), module.trained()

    def log_ridge(networks):
        return float(rounds.learn_in_rounds(networks, support, Effort(1), torch.Generator()).ridge.log())

    one, other = log_ridge([first]), log_ridge([second])
    assert abs(one - other) > 1e-3
    assert log_ridge([first, second]) == pytest.approx((one + other) / 2, abs=1e-5)
