"""What must hold of every kernel. A newly registered one is tested on arrival."""

import copy

import pytest
import torch

from kernwright.kernels import ARD, RBF, Bank, Columns, Leaf, Linear, Matern, Mixture, Spectral, Words, Yat
from kernwright.kernels.base import KERNELS
from kernwright.kernels.composite import Composite
from kernwright.kernels.gram import Gram

CASES = {
    **{
        name: kind()
        for name, kind in KERNELS.items()
        if kind.__module__.startswith("kernwright") and not issubclass(kind, Composite)
    },
    "leaf": Leaf(20),
    "added words": Words(products=False),
    "matern 0.5": Matern(nu=0.5),
    "matern 2.5": Matern(nu=2.5),
    "rough bank": Bank(3, nu=0.5),
    "free spectral": Spectral(8, free=True),
    "sum": 0.3 * RBF() + Linear() + Leaf(5),
    "product": Yat() * Columns(Matern(), ["a", "c"]),
    "mixture": Mixture([ARD(), "linear", Columns("spectral", "b")]),
}


@pytest.fixture(scope="module", params=CASES)
def kernel(request, mixed_rows):
    """Prepared, with its parameters moved away from their symmetric start."""
    kernel = copy.deepcopy(CASES[request.param]).double()
    kernel.prepare(mixed_rows)
    generator = mixed_rows.generator()
    with torch.no_grad():
        for parameter in kernel.parameters():
            parameter += 0.5 * torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
    return kernel


@pytest.fixture(scope="module")
def z(kernel, mixed_rows):
    beyond = mixed_rows.x[:15] * torch.tensor([4.0, -2.0, 1.0]) + torch.tensor([0.0, 50.0, 0.0])
    beyond[:3, 1], beyond[3:6, 2] = torch.nan, -1
    return kernel.embed_all(torch.cat([mixed_rows.x, beyond]))


def test_is_symmetric_and_positive_semi_definite(kernel, z):
    gram = kernel.block(z, z)
    torch.testing.assert_close(gram, gram.T, rtol=1e-9, atol=1e-9)
    eigenvalues = torch.linalg.eigvalsh(gram)
    assert eigenvalues[-1] > 0
    assert eigenvalues[0] > -1e-9 * eigenvalues[-1]


def test_shortcuts_agree_with_the_block(kernel, z, monkeypatch):
    gram = kernel.block(z, z)
    coef = torch.randn(len(z), 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    monkeypatch.setattr("kernwright.linalg.tiles.TILE", 900)
    torch.testing.assert_close(kernel.block(z, z), gram)
    torch.testing.assert_close(kernel.diagonal(z).double(), gram.diagonal())
    torch.testing.assert_close(Gram.of(kernel, z).times(coef)(z[:7]), gram[:7] @ coef)
    torch.testing.assert_close(Gram.of(kernel, z).product()(coef), gram @ coef)


def test_a_value_does_not_depend_on_its_batch(kernel, z, mixed_rows):
    alone = kernel.embed_all(mixed_rows.x[20:21])
    torch.testing.assert_close(kernel.block(alone, z), kernel.block(z, z)[20:21])


def test_gradients_match_finite_differences(kernel, mixed_rows):
    parameters = [p for p in kernel.parameters() if p.requires_grad]
    generator, x = mixed_rows.generator(), mixed_rows.x[[*range(25), 80, 81]]
    slope = torch.randn(len(x), len(x), generator=generator, dtype=torch.float64)

    def loss():
        z = kernel.embed(x)
        return (kernel(z, z) * slope).sum()

    assert loss().requires_grad == bool(parameters)
    gradients = torch.autograd.grad(loss(), parameters, materialize_grads=True) if parameters else []
    for parameter, gradient in zip(parameters, gradients, strict=True):
        direction = torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
        values = []
        with torch.no_grad():
            for step in (1e-5, -2e-5, 1e-5):
                parameter += step * direction
                values.append(float(loss()))
        measured = (values[0] - values[1]) / 2e-5
        assert float((gradient * direction).sum()) == pytest.approx(measured, rel=1e-3, abs=1e-4)
