"""Newton's steps with a Gram matrix that is held, against a fresh solve at each step."""

import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Task
from kernwright.kernels import Data, Laplace
from kernwright.losses.tweedie import Tweedie
from kernwright.solvers import Cells, Cholesky, Newton, Solver


def counts(n, rate):
    generator = torch.Generator().manual_seed(n)
    x = torch.randn(n, 3, generator=generator, dtype=torch.float64)
    y = torch.poisson(rate * x[:, :1].sin().exp(), generator=generator)
    return Data(x, y, tuple(Feature(name, name) for name in "abc"), task=Task(Tweedie(1.0)))


@pytest.mark.parametrize(
    ("inner", "n", "rate", "alpha", "tolerance"),
    [
        (Cholesky(), 200, 5, 1.0, 1e-9),
        (Cholesky(), 200, 50, 1e-4, 1e-6),  # Too light a ridge for the held matrix.
        (Cholesky(), 1050, 5, 1.0, 2e-3),
        (Cells(256), 700, 0.3, 3.0, 0.05),
    ],
)
def test_sharing_work_between_steps_changes_no_answer(inner, n, rate, alpha, tolerance, monkeypatch):
    data, new, kernel = counts(n, rate), counts(100, rate).x, Laplace(3.0)
    kernel.prepare(data)
    shared = Newton(inner).solve(kernel, data, alpha)
    monkeypatch.setattr(type(inner), "irls", Solver.irls)
    plain = Newton(inner).solve(kernel, data, alpha)
    assert (shared.expansion(new) - plain.expansion(new)).std() < tolerance * plain.expansion(new).std()
    assert shared.status == plain.status
    assert float(shared.expansion(data.x).exp().mean()) == pytest.approx(float(data.y.mean()), rel=0.01)
