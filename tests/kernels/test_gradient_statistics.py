"""The in-context kernel's hand-derived statistics, against autograd on a slow and obvious solve."""

from dataclasses import fields, replace

import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.encoding import Ramps
from kernwright.kernels.in_context import gradients
from kernwright.kernels.in_context.support import State, Support

N = 24
LOGS = (
    "warp",
    "additive_variance",
    "split_precision",
    "relevance",
    "line",
    "radial_gain",
    "product_gain",
    "half_power",
    "plane",
    "level",
)


def in_float64(record):
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return replace(
        record, **{k: v.double() for k, v in values.items() if torch.is_tensor(v) and v.is_floating_point()}
    )


def setting(classes, grouped):
    torch.manual_seed(0)
    x = torch.cat([torch.randn(2 * N, 2), torch.randint(3, (2 * N, 1))], 1).double()
    x[:3, 0] = torch.nan
    y = torch.stack([x[:, 1].exp(), x[:, 2], -x[:, 1]], 1) + torch.randn(2 * N, 3)
    labels = y.argmax(1) if classes else None
    y = torch.eye(3).double()[labels] if classes else y
    features = (Feature("a", "a"), Feature("b", "b"), Feature("c", "c", 3))
    data = Data(
        x,
        y,
        features,
        labels,
        torch.rand(2 * N).double() + 0.5,
        torch.arange(2 * N) // 3 if grouped else None,
    )
    support = in_float64(Support.of(data, Ramps.fit(data, 4)))
    a, k = len(support.slot), support.directions.shape[1]
    support = replace(support, directions=torch.linalg.qr(torch.randn(k, k - 2).double()).Q)
    numbers = (torch.randn(shape).double() * 0.3 for shape in ((a, 4), (3, 5), (15,), (k - 2, k - 2)))
    state = State(*numbers)
    return support, state._replace(mix=state.mix + torch.eye(k - 2)).answer(support)


def objectives(support, form, ridge, link, blocks):
    """Twice the log likelihood at its best scale, -n log(left-out loss), and the log determinant."""
    fit, cost, guesses = 0, 0, []
    for rows in blocks:
        points, y = form.points(support.basis[rows]), support.y[rows]
        gram = form.block(form.parts(points, points), points, points)
        system = gram + torch.diag(ridge / support.weight[rows])
        fit, cost = fit + (y * torch.linalg.solve(system, y)).sum(), cost + system.logdet()
        groups = rows if support.groups is None else support.groups[rows]
        for i, group in enumerate(groups):
            rest = groups != group
            guesses.append(gram[i, rest] @ torch.linalg.solve(system[rest][:, rest], y[rest]))
    guess, y, n = torch.stack(guesses), support.y[blocks.ravel()], blocks.numel()
    losses = (guess - y).square().sum(1)
    if support.rates is not None:
        logs = gradients.logits(guess * support.unit + support.rates, support.rates, link)[0].log_softmax(1)
        losses = -(logs * (y * support.unit + support.rates)).sum(1)
    loss = (support.weight[blocks.ravel()] * losses).mean() + (0 if support.rates is None else 0.05)
    return -n * fit.log() - cost, -n * loss.log(), cost


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("classes", [False, True])
def test_every_statistic_is_the_derivative_that_autograd_finds(classes, grouped, monkeypatch):
    monkeypatch.setattr(gradients, "LOWEST_RIDGE", 0)
    support, (form, ridge, link) = setting(classes, grouped)
    blocks = torch.arange(2 * N).view(2, N)
    found = gradients.gradient_statistics(support, form, ridge, link, blocks)

    shapes = {name: getattr(form, name) for name in (*LOGS, "log_amplitude", "mix")} | {
        "ridge": ridge,
        "link": link,
    }
    steps = {name: torch.zeros_like(value, requires_grad=True) for name, value in shapes.items()}
    moved = replace(
        form,
        **{name: getattr(form, name) * steps[name].exp() for name in LOGS},
        log_amplitude=form.log_amplitude + steps["log_amplitude"],
        mix=form.mix + form.mix @ steps["mix"],
    )
    values = objectives(support, moved, ridge * steps["ridge"].exp(), link * steps["link"].exp(), blocks)
    for kind, value in enumerate(values):
        slopes = torch.autograd.grad(value, list(steps.values()), retain_graph=True, materialize_grads=True)
        by = dict(zip(steps, slopes, strict=True))
        turn = (by["mix"] + by["mix"].T) / 2
        scalars = [
            *(by[name] for name in (*LOGS[5:], "ridge")),
            *by["link"],
            by["log_amplitude"] @ support.skew_direction,
        ]
        expected = [
            (found.basis, [by["warp"], by["additive_variance"], by["split_precision"], by["log_amplitude"]]),
            (found.slots, [by["relevance"], by["line"]]),
            (found.scalars, scalars),
            (found.pairs, [turn, found.axes.T @ turn @ found.axes]),
        ]
        for statistic, slope in expected:
            torch.testing.assert_close(statistic[0, kind], torch.stack(slope), rtol=2e-3, atol=2e-3)
