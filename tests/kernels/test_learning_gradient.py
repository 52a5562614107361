"""The hand-derived slope of the leave-one-out loss, against autograd through explicit refits."""

import pytest
import torch

from kernwright.kernels import Data
from kernwright.kernels.descent import _Objective

N, RIDGE = 12, 0.3


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("task", ["one target", "two targets", "classes"])
def test_the_slope_is_that_of_refitting_without_each_row(task, grouped):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, N, 2, generator=generator, dtype=torch.float64)
    x[1] = x[0]
    labels = torch.arange(N) % 3 if task == "classes" else None
    y = {"one target": y[:, :1], "two targets": y}.get(task, torch.eye(3).double()[torch.arange(N) % 3])
    weight = 0.5 + torch.rand(N, generator=generator, dtype=torch.float64)
    groups = torch.arange(N) // 4 if grouped else None
    objective = _Objective(Data(x, y, (), labels, weight, groups), torch.ones(N), 0.0)
    gram = (-torch.cdist(x, x)).exp().requires_grad_()

    system, guesses = gram + torch.diag(RIDGE / objective.weight), []
    for i in range(N):
        rest = torch.arange(N) != i if groups is None else groups != groups[i]
        guesses.append(gram[i, rest] @ torch.linalg.solve(system[rest][:, rest], objective.y[rest]))
    guess, share = torch.stack(guesses), weight / weight.sum()
    if labels is None:
        loss = y.shape[1] / 2 * (share @ (guess - objective.y).square().mean(1)).log()
    else:
        logits = guess * objective.log_sharpness.exp() + objective.bias
        loss = share @ torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    [expected] = torch.autograd.grad(loss, gram)

    found = objective.gradient(gram.detach(), RIDGE, torch.arange(N))
    torch.testing.assert_close(
        found + found.T, expected + expected.T, rtol=1e-6, atol=1e-9
    )  # K is symmetric.
