"""The searches for a mixture's weights, against each other and against autograd."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from kernwright.fit import kernel_fusion
from kernwright.fit.risk import Problem, default_alphas

ALPHAS = default_alphas(1.0, 16, 1)


@pytest.fixture(scope="module")
def problems():
    """A kernel on each of five columns, of unlike sizes. Only the first two columns matter."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5))
    y = torch.tensor(np.sin(2 * x[:, :1]) + np.cos(2 * x[:, 1:2]) + 0.2 * rng.normal(size=(200, 2)))
    grams = [torch.tensor(10.0**j * np.exp(-cdist(x[:, [j]], x[:, [j]], "sqeuclidean"))) for j in range(5)]
    return [Problem(k[:100, :100], k[100:, :100], y[:100], y[100:], 10.0**j) for j, k in enumerate(grams)]


def query_error(problems, choice):
    return float(Problem.mixed(problems, choice.weights).errors(choice.alpha)[1].mean())


def test_the_grid_takes_its_best_point(problems):
    sixths = [torch.tensor([a, b, 6 - a - b]) / 6 for a in range(7) for b in range(7 - a)]
    errors = [query_error(problems[:3], kernel_fusion.Choice(w, alpha)) for w in sixths for alpha in ALPHAS]
    chosen = kernel_fusion.choose(problems[:3], ALPHAS, "query")
    assert query_error(problems[:3], chosen) == pytest.approx(min(errors), rel=1e-5)


def test_descent_does_as_well_as_the_grid(problems):
    searches = (kernel_fusion.on_grid, kernel_fusion.by_descent)
    grid, descent = (search(problems[:3], ALPHAS, "query", None) for search in searches)
    assert query_error(problems[:3], descent) < 1.001 * query_error(problems[:3], grid)
    grid, descent = (search(problems[:3], ALPHAS, "sure", None) for search in searches)
    assert descent.noise == pytest.approx(grid.noise, rel=0.05)


@pytest.mark.parametrize("criterion", ["query", "sure"])
def test_many_kernels_lose_the_useless_ones(problems, criterion):
    weights = kernel_fusion.choose(problems, ALPHAS, criterion).weights.tolist()
    assert weights == kernel_fusion.by_descent(problems, ALPHAS, criterion, None).weights.tolist()
    assert sum(weights) == pytest.approx(1)
    assert sum(weights[2:]) < 0.05


def test_the_hand_derived_gradients_match_autograd(problems):
    def ours(v):
        return torch.stack([kernel_fusion._query_error(problems, v), *kernel_fusion._in_sample(problems, v)])

    def obvious(v):
        gram, cross = (
            sum(w * getattr(p, name) / p.size for w, p in zip(v, problems, strict=True))
            for name in ("gram", "cross")
        )
        inverse = torch.linalg.inv(gram + torch.eye(100))
        coef = inverse @ problems[0].y
        miss = cross @ coef - problems[0].y_query
        return torch.stack([miss.square().sum(), coef.square().mean(), inverse.trace() / 100])

    v = torch.tensor([3, 0.5, 1, 0.1, 2], dtype=torch.float64)
    torch.testing.assert_close(ours(v), obvious(v))
    torch.testing.assert_close(*(torch.autograd.functional.jacobian(f, v) for f in (ours, obvious)))
