import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.kernels import Data


@pytest.fixture(scope="session")
def make_data():
    """Rows of a smooth function with a little noise. Each target has units of its own."""

    def make(n, *, columns=3, targets=1, weighted=False, seed=0):
        generator = torch.Generator().manual_seed(seed)
        x = torch.randn(n, columns, generator=generator, dtype=torch.float64)
        noise = 0.1 * torch.randn(n, targets, generator=generator, dtype=torch.float64)
        y = torch.stack([(x[:, 0] + k).sin() + 0.5 * x[:, 1] * x[:, -1] for k in range(targets)], 1) + noise
        weight = 0.5 + 2 * torch.rand(n, generator=generator, dtype=torch.float64) if weighted else None
        features = tuple(Feature(f"x{j}", f"x{j}") for j in range(columns))
        return Data(x, (y + 3) * 1000.0 ** torch.arange(targets), features, weight=weight)

    return make


@pytest.fixture(scope="session")
def prepared():
    def prepare(kernel, data):
        kernel.double().prepare(data)
        return kernel

    return prepare


@pytest.fixture(scope="session")
def dense_solve():
    """The slow and obvious answer: predictions at `x` from one dense float64 solve."""

    @torch.no_grad()
    def solve(kernel, data, alpha, x):
        z = kernel.embed(data.x)
        coef = torch.linalg.solve(kernel(z, z) + torch.diag(alpha / data.weights()), data.y - data.mean())
        return data.mean() + kernel(kernel.embed(x), z) @ coef

    return solve
