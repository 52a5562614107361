"""The polished kernel: it starts as the network's answer, and its steps help."""

import numpy as np
import pytest
import torch

import kernwright as kw
from kernwright.kernels import InContext, Polished


def gram(kernel, rows):
    kernel.prepare(rows)
    z = kernel.embed_all(rows.x)
    return kernel.block(z, z)


def test_before_any_step_it_is_the_networks_kernel(mixed_rows):
    plain, polished = InContext(), Polished(fineness=1)
    torch.testing.assert_close(gram(polished, mixed_rows), gram(plain, mixed_rows))
    assert polished.first_ridge() == plain.ridge_ and polished.penalty() == 0


def test_every_step_reaches_the_kernels_values(mixed_rows):
    (kernel := Polished()).prepare(mixed_rows)
    z = kernel.embed(mixed_rows.x[:30])
    kernel(z, z).square().sum().backward()
    slopes = [kernel.by_table_.grad, kernel.turn_.grad.norm()]
    slopes += [steps.grad.norm(dim=1) for steps in (kernel.by_atom_, kernel.by_column_, kernel.by_slot_)]
    assert all(slope.isfinite().all() and (slope != 0).all() for slope in slopes)


def test_it_beats_the_networks_kernel_on_curves_with_many_bends():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2600, 5))
    y = np.sin(40 * X[:, :3]).sum(1) + 0.05 * rng.normal(size=len(X))
    fold = [(np.arange(100, 600), np.arange(100))]
    plain, polished = (
        1 - kw.KernelRegressor(kernel=name, cv=fold).fit(X[:600], y[:600]).score(X[600:], y[600:])
        for name in ("in_context", "polished")
    )
    assert polished < 0.5 * plain


@pytest.mark.parametrize("fineness", [0, 9, "fine"])
def test_a_bad_fineness_is_refused(mixed_rows, fineness):
    with pytest.raises(kw.InputError, match="fineness"):
        Polished(fineness=fineness).prepare(mixed_rows)
