"""What runs on the GPU, and what crosses to it."""

import numpy as np
import pytest
import torch

from kernwright.kernels import RBF, Bank, Metric, Yat
from kernwright.kernels.descent import Schedule
from kernwright.runtime.device import sent, using
from kernwright.solvers import Cells, Centers, Cholesky, ConjugateGradient, Nystrom, RandomFeatures
from kernwright.solvers.cells import solve_stacked


def prepared(kernel, data):
    kernel.double().prepare(data)
    return kernel


def traffic_of(gpu, work, *arguments):
    with using(gpu.device), gpu.watched() as traffic:
        work(*arguments)
    return traffic


@pytest.mark.parametrize("make", [Metric, lambda: Bank(2) + Yat()], ids=["metric", "sum"])
def test_a_learning_step_moves_nothing_and_reads_one_flag(pretend_gpu, rows, make):
    data = rows(120)
    short, long = (
        traffic_of(pretend_gpu, prepared(make(), data).fit, data, Schedule(steps, batch=50))
        for steps in (2, 6)
    )
    assert long.calls["linalg_cholesky_ex"] == 6
    assert (long.transfers, long.waits) == (short.transfers, short.waits + 4)


@pytest.mark.parametrize("likelihood", [0.0, 1.0])
def test_learning_in_float32_finds_the_same_kernel(gpu, rows, likelihood):
    data, schedule = rows(120), Schedule(4, batch=50, likelihood=likelihood)
    here, there = prepared(Metric(), data), prepared(Metric(), data)
    with using(gpu.device):
        ridge = there.fit(data, schedule)
    assert ridge == pytest.approx(here.fit(data, schedule), rel=1e-3)
    assert here.mix_.abs().max() > 0.1
    torch.testing.assert_close(there.state_dict(), here.state_dict(), atol=2e-3, rtol=0)


def test_a_cg_step_moves_nothing_and_reads_two_numbers(pretend_gpu, rows):
    data = rows(150)
    kernel = prepared(Metric(), data)
    short, long = (
        traffic_of(pretend_gpu, ConjugateGradient(tol=1e-30, max_iter=n, rank=32).solve, kernel, data, 0.01)
        for n in (2, 6)
    )
    assert long.calls["cholesky_solve"] == 6
    assert (long.transfers, long.waits) == (short.transfers, short.waits + 2 * 4)


@pytest.mark.parametrize("make", [Metric, Yat])
def test_a_step_of_descent_moves_and_reads_nothing(pretend_gpu, rows, make):
    data = rows(100)
    kernel = prepared(make(), data)
    solvers = (Centers(8, learning_rate=0.03, max_epochs=1, batch_size=size) for size in (40, 8))
    short, long = (traffic_of(pretend_gpu, solver.solve, kernel, data, 0.0) for solver in solvers)
    assert long.calls["addcdiv_"] > 3 * short.calls["addcdiv_"] > 0
    assert (long.transfers, long.waits) == (short.transfers, short.waits)


@pytest.mark.parametrize("solver", [Nystrom(20), RandomFeatures(20), Cells(100)], ids=lambda each: each.name)
def test_more_rows_take_no_more_transfers(pretend_gpu, rows, solver):
    def work(data):
        solver.solve(prepared(Metric(), data), data, 0.1).expansion(data.x)

    few, many = (traffic_of(pretend_gpu, work, rows(n)) for n in (400, 2100))
    assert many.calls.total() > few.calls.total()
    assert (many.transfers, many.waits) == (few.transfers, few.waits)


def test_cells_are_factored_in_one_stack(pretend_gpu, rows):
    data = rows(500)
    with using(pretend_gpu.device), pretend_gpu.watched() as traffic:
        solution = Cells(100).solve(prepared(RBF(), data), data, 0.1)
    assert solution.status == "10 cells"
    assert (traffic.calls["linalg_cholesky_ex"], traffic.batched["linalg_cholesky_ex"]) == (1, 10)


@pytest.mark.parametrize("alpha", [0.1, 1e-8], ids=["float32", "float64"])
def test_stacked_cells_of_unequal_size_match_dense_solves(gpu, rows, alpha, monkeypatch):
    monkeypatch.setattr("kernwright.solvers.cells.tile", lambda *_: 60 * 60)
    data = rows(150)
    kernel, ridge = prepared(RBF(), data), alpha / data.weights()
    cells = [torch.arange(0, 150, step) for step in (4, 149, 3, 7, 2)]
    within = torch.arange(150)[:, None] < torch.tensor([100, 150])
    operands = sent((kernel, data.x, ridge, data.y * within, within), gpu.device)
    with using(gpu.device):
        found = solve_stacked(*operands, cells, 1e-3)
    for cell, answer in zip(cells, found, strict=True):
        for column, coef in enumerate(answer.coef.T):
            own = cell[within[cell, column]]
            z = kernel.embed_all(data.x[own])
            fitted = (kernel.block(z, z) + ridge[own].diag()) @ coef[: len(own)]
            assert (fitted - data.y[own, column]).norm() <= 1e-3 * data.y[own, column].norm()
            assert not coef[len(own) :].any()


def test_a_float32_factor_of_several_panels_is_refined(gpu, rows):
    data = rows(1100)
    kernel = prepared(Metric(), data)
    with using(gpu.device):
        found = Cholesky().solve(kernel, data, 0.1)
    assert found.iterations > 0
    expected = Cholesky().solve(kernel, data, 0.1)
    np.testing.assert_allclose(found.expansion(data.x), expected.expansion(data.x), atol=1e-5)


def test_tiles_follow_the_free_memory(pretend_gpu, rows):
    data = rows(400)
    solver, kernel = ConjugateGradient(rank=0, max_iter=1), prepared(RBF(), data)
    assert traffic_of(pretend_gpu, solver.solve, kernel, data, 0.1).largest == 400 * 400
    pretend_gpu.free = 10_000_000
    assert traffic_of(pretend_gpu, solver.solve, kernel, data, 0.1).largest == 128 * 128
