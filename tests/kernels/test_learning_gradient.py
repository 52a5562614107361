"""The hand-derived slope of the leave-one-out loss, against autograd through explicit refits."""

import pytest
import torch

from kernwright.kernels import Data
from kernwright.kernels.descent import _Objective
from kernwright.linalg.leave_one_out import LeaveOut

N, RIDGE = 12, 0.3
GROUPS = {
    "none": None,
    "fours": torch.arange(N) // 4,
    "a few": torch.tensor([0, 0, 2, 3, 4, 5, 3, 7, 8, 3, 1, 9]),
}


@pytest.mark.parametrize("grouped", GROUPS)
@pytest.mark.parametrize("task", ["one target", "two targets", "classes"])
def test_the_slope_is_that_of_refitting_without_each_row(task, grouped):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, N, 2, generator=generator, dtype=torch.float64)
    x[1] = x[0]
    labels = torch.arange(N) % 3 if task == "classes" else None
    y = {"one target": y[:, :1], "two targets": y}.get(task, torch.eye(3).double()[torch.arange(N) % 3])
    weight = 0.5 + torch.rand(N, generator=generator, dtype=torch.float64)
    groups = GROUPS[grouped]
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


def test_each_system_of_a_batch_leaves_out_its_own_groups():
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, 3, N, 2, generator=generator, dtype=torch.float64)
    systems = (-torch.cdist(x, x)).exp() + RIDGE * torch.eye(N)
    groups, inverse = torch.stack([torch.arange(N), GROUPS["fours"], GROUPS["a few"]]), systems.inverse()
    found = LeaveOut(inverse, inverse @ y, groups).residuals
    for system, own, targets, residuals in zip(systems, groups, y, found, strict=True):
        for i, rest in enumerate(own[:, None] != own):
            guess = system[i, rest] @ torch.linalg.solve(system[rest][:, rest], targets[rest])
            torch.testing.assert_close(residuals[i], targets[i] - guess)
