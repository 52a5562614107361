"""Every penalized solver against one dense solve."""

import pytest
import torch

from kernwright.errors import InputError
from kernwright.kernels import RBF, Kernel, Laplace, Metric, Yat
from kernwright.solvers import Cells, Cholesky, ConjugateGradient, Nystrom, RandomFeatures

KERNELS = [RBF(1.5), Laplace(), Metric(), Yat(eps=2.0, bias=1.0)]


def miss(found, expected, data):
    """The worst target's root mean square difference, in units of its spread."""
    return float(((found - expected) / data.spread()).square().mean(0).sqrt().max())


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize(
    "solver", [Cholesky(), ConjugateGradient(tol=1e-8, rank=32), Nystrom(200), Cells(200)], ids=repr
)
def test_a_solver_with_room_for_every_row_is_exact(solver, kernel, make_data, prepared, dense_solve):
    data, new = make_data(200, targets=2, weighted=True), make_data(50, seed=1).x
    kernel = prepared(kernel, data)
    found = solver.solve(kernel, data, 0.3).expansion(new)
    assert miss(found, dense_solve(kernel, data, 0.3, new), data) < (1e-3 if solver.name == "cells" else 1e-5)


@pytest.mark.parametrize(
    ("solver", "tolerance"),
    [
        (Cholesky(), 1e-5),
        (ConjugateGradient(rank=64), 1e-3),
        (Nystrom(200), 0.02),
        (RandomFeatures(600), 0.05),
        (Cells(400), 0.05),
    ],
    ids=repr,
)
def test_nested_solutions_match_separate_exact_ones(solver, tolerance, make_data, prepared, dense_solve):
    data, new = make_data(1300, targets=2, weighted=True), 0.7 * make_data(200, seed=1).x
    kernel = prepared(RBF(1.5), data)
    support, whole = solver.solve_nested(kernel, data, 0.1, 900)
    assert (
        miss(support.expansion(new), dense_solve(kernel, data.take(slice(900)), 0.1, new), data) < tolerance
    )
    assert miss(whole.expansion(new), dense_solve(kernel, data, 0.1, new), data) < tolerance


@pytest.mark.parametrize("kernel", [RBF(1.5), Laplace(), Metric(), Yat(2.0, 1.0)], ids=lambda k: k.name)
def test_more_random_features_come_closer(kernel, make_data, prepared, dense_solve):
    data, new = make_data(200), make_data(100, seed=1).x
    kernel = prepared(kernel, data)
    exact = dense_solve(kernel, data, 3.0, new)
    few, many = (
        miss(RandomFeatures(m).solve(kernel, data, 3.0).expansion(new), exact, data) for m in (32, 1024)
    )
    assert many < min(0.5 * few, 0.25)


def test_cholesky_falls_back_to_double_when_single_cannot_hold_the_answer(make_data, prepared, dense_solve):
    data = make_data(1100)
    kernel = prepared(RBF(3.0), data)
    solution = Cholesky().solve(kernel, data, 1e-6)
    assert solution.added_ridge == 0
    assert miss(solution.expansion(data.x), dense_solve(kernel, data, 1e-6, data.x), data) < 1e-5


def test_cholesky_reports_a_ridge_that_it_added(make_data, prepared):
    data = make_data(60)
    data.x[30:] = data.x[:30]
    solution = Cholesky().solve(prepared(RBF(1.0), data), data, 0.0)
    assert solution.status == "ridge added"
    assert 0 < solution.added_ridge < 1e-3
    assert f"{solution.added_ridge:.2g} was added" in solution.warning


@pytest.mark.parametrize(
    "solver", [Cholesky(), ConjugateGradient(rank=16), ConjugateGradient(rank=0)], ids=repr
)
def test_an_indefinite_kernel_is_refused(solver, make_data, prepared):
    class Distance(Kernel):
        def forward(self, a, b):
            return torch.cdist(a, b)

    data = make_data(60)
    with pytest.raises(InputError, match="positive semi-definite"):
        solver.solve(prepared(Distance(), data), data, 0.1)


@pytest.mark.parametrize("solver", [Nystrom(60), RandomFeatures(60)], ids=repr)
def test_streamed_solvers_average_repeated_rows_without_a_ridge(solver, make_data, prepared):
    data = make_data(40)
    data.x[20:] = data.x[:20]
    found = solver.solve(prepared(RBF(0.5), data), data, 0.0).expansion(data.x[:20])
    torch.testing.assert_close(found, (data.y[:20] + data.y[20:]) / 2, atol=1e-6, rtol=0)


def test_cg_reports_its_true_residual_and_says_when_it_stopped_early(make_data, prepared):
    data = make_data(300)
    kernel = prepared(Laplace(), data)
    solution = ConjugateGradient(max_iter=3, rank=0).solve(kernel, data, 0.01)
    residual = data.y - solution.expansion(data.x) - 0.01 * solution.expansion.dual_coef
    assert solution.residual == pytest.approx(float(residual.norm() / (data.y - data.mean()).norm()))
    assert (solution.status, solution.iterations) == ("stopped early", 3)
    assert "Raise max_iter" in solution.warning


def test_the_preconditioner_saves_most_steps(make_data, prepared):
    data = make_data(600)
    kernel = prepared(Laplace(), data)
    plain, helped = (ConjugateGradient(rank=rank).solve(kernel, data, 0.01) for rank in (0, 64))
    assert helped.status == "converged"
    assert helped.iterations < plain.iterations / 5


def test_cg_leaves_a_constant_target_constant_beside_another(make_data, prepared):
    data = make_data(100, targets=2)
    data.y[:, 1] = 7
    solution = ConjugateGradient(rank=8).solve(prepared(RBF(1.0), data), data, 0.1)
    assert solution.status == "converged"
    assert (solution.expansion(data.x)[:, 1] == 7).all()


@pytest.mark.parametrize(("kernel", "alpha"), [(Laplace(), 0.1), (RBF(30.0), 1e-6)], ids=["rough", "flat"])
def test_whitening_the_sums_changes_no_answer(kernel, alpha, make_data, prepared, monkeypatch):
    data, solver = make_data(700, targets=2, weighted=True), Nystrom(100, pivoted=True)
    kernel = prepared(kernel, data)
    found = solver.solve_nested(kernel, data, alpha, 500)
    monkeypatch.setattr("kernwright.solvers.nystrom._ROUNDING", 0)  # Every block is then whitened.
    for own, careful in zip(found, solver.solve_nested(kernel, data, alpha, 500), strict=True):
        assert miss(own.expansion(data.x), careful.expansion(data.x), data) < 1e-6
