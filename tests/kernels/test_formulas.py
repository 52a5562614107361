"""Each kernel against its formula, written by another library or as a double loop."""

import math

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import kernels as reference

from kernwright import InputError
from kernwright.kernels import (
    ARD,
    RBF,
    Bank,
    Columns,
    Laplace,
    Linear,
    Matern,
    Mixture,
    Product,
    Spectral,
    Sum,
)
from kernwright.kernels.radial.base import Radial


def gram(kernel, rows):
    kernel.prepare(rows)
    z = kernel.embed_all(rows.x)
    return kernel.block(z, z).numpy()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(1.7), reference.RBF(1.7)),
        (ARD([0.5, 1, 3]), reference.RBF([0.5, 1, 3])),
        (Laplace(2), reference.Matern(2, nu=0.5)),
        *((Matern(1.3, nu=nu), reference.Matern(1.3, nu=nu)) for nu in (0.5, 1.5, 2.5, math.inf)),
        (Linear(4), reference.DotProduct(2)),
        (Bank(length_scales=[1, 2], weights=[1, 3]), 0.25 * reference.RBF(1) + 0.75 * reference.RBF(2)),
        (
            2 * (RBF(1) + 0.5 * Linear(0)) + RBF(3),
            2 * reference.RBF(1) + reference.DotProduct(0) + reference.RBF(3),
        ),
        (RBF(1) * Linear(1), reference.RBF(1) * reference.DotProduct(1)),
        (Mixture([RBF(1), RBF(2)], [2, 6]), 0.25 * reference.RBF(1) + 0.75 * reference.RBF(2)),
        (Columns(RBF(1), "a") * Columns(RBF(2), ["b", "c"]), reference.RBF([1, 2, 2])),
    ],
    ids=repr,
)
def test_matches_scikit_learn(ours, theirs, plain_rows):
    np.testing.assert_allclose(gram(ours, plain_rows), theirs(plain_rows.x.numpy()), atol=1e-7)


@pytest.mark.parametrize("power", [0.7, 1.0, 2.0])
def test_the_hand_written_radial_gradient_matches_autograd(power, plain_rows):
    a, b = (part.clone().requires_grad_() for part in plain_rows.x.split([5, 7]))
    p = torch.tensor(power, dtype=torch.float64, requires_grad=True)
    slope = torch.randn(5, 7, generator=plain_rows.generator(), dtype=torch.float64)

    class Powered(Radial):
        def exponent(self):
            return p

    obvious = torch.exp(-((a[:, None] - b).norm(dim=2) ** p))
    expected = torch.autograd.grad(obvious, (a, b, p), slope)
    torch.testing.assert_close(torch.autograd.grad(Powered()(a, b), (a, b, p), slope), expected)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF(-1), "length_scale must be a number above 0"),
        (ARD([1, 2]), "or 3 of them"),
        (Matern(nu=2), "nu must be 0.5"),
        (Bank(0), "n_banks must be a whole number from 1"),
        (Bank(length_scales=[]), "length_scales"),
        (Bank(3, weights=[1, 2]), "or 3 of them"),
        (Linear(-1), "bias must be a finite number from 0"),
        (Sum([]), "at least one kernel"),
        (Sum(["rbf", "linear"], [1, 0]), "weights must be a number above 0"),
        (Product(["rbf", "nope"]), "not 'nope'"),
        (Columns("rbf", "z"), "column 'z', which is absent"),
        (Columns(), "at least one column"),
        (Spectral(0), "n_frequencies"),
        (Spectral(periods={"a": -2}), "must be a number above 0"),
        (Spectral(periods=7), "periods must be like"),
    ],
    ids=repr,
)
def test_bad_parameters_are_refused_by_name(kernel, message, plain_rows):
    with pytest.raises(InputError, match=message):
        kernel.prepare(plain_rows)


def test_a_negative_multiple_is_refused():
    with pytest.raises(InputError, match="above 0"):
        -1 * RBF()


def test_spectral_matches_its_formula_far_past_the_rows_too(plain_rows):
    kernel = Spectral(2000, periods={"b": 0.8})
    kernel.prepare(plain_rows)
    x = torch.cat([plain_rows.x, 3 * plain_rows.x])
    with torch.no_grad():
        z, rest = kernel.embed(x), kernel.rest_.embed(x)
        a, b, c, d, e, g = kernel.log_amplitude_.exp().tolist()
        _, centre, spread = map(float, kernel.density())
        ours, alike = kernel(z, z).numpy(), kernel.rest_(rest, rest).numpy()
    place = ((x[:, 1] - kernel.middle_) / kernel.range_).tolist()
    for i, j in np.ndindex(len(x), len(x)):
        lag, s, t = float(x[i, 1] - x[j, 1]), place[i], place[j]
        season = math.cos(2 * math.pi * centre * lag) * math.exp(-2 * (math.pi * spread * lag) ** 2)
        near, far = sorted([abs(s), abs(t)])
        trend = d * (1 + 12 * s * t) + e * near**2 * (3 * far - near) * (s * t > 0)
        drift = g * 0.1 * math.exp(-abs(s - t) / 0.1)
        assert ours[i, j] == pytest.approx(
            a * season + (b + c * season) * alike[i, j] + trend + drift, abs=1e-4
        )
