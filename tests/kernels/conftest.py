import numpy as np
import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Task
from kernwright.kernels import Data


@pytest.fixture(scope="session")
def mixed_rows():
    """Numbers with a gap, a season along `b`, a category, and repeated rows."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=90), rng.uniform(0, 30, 90), rng.integers(3, size=90)])
    x[80:] = x[:10]
    y = 0.3 * x[:, 0] + np.sin(2 * np.pi * x[:, 1] / 5) + 0.3 * (x[:, 2] == 1) + 0.1 * rng.normal(size=90)
    x[20, 0] = np.nan
    features = (Feature("a", "a"), Feature("b", "b"), Feature("c", "c", levels=3))
    return Data(torch.from_numpy(x), torch.from_numpy(y[:, None]), features)


@pytest.fixture(scope="session")
def plain_rows():
    """Numbers that kernels take as they are."""
    x = torch.from_numpy(np.random.default_rng(1).normal(size=(12, 3)))
    return Data(x, x[:, :1].sin(), tuple(Feature(name, name) for name in "abc"), task=Task(scale=False))
