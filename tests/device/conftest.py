import numpy as np
import pandas as pd
import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.kernels import Data
from kernwright.runtime import device

from . import pretend


class Gpu:
    """The GPU of a test, which says how much work it has been given."""

    def __init__(self, place):
        self.device = place
        self.watched = pretend.watched
        self.free = 80 * 2**30

    def work(self):
        if self.device.type == "cuda":
            return torch.cuda.memory_stats(self.device).get("allocation.all.allocated", 0)
        return pretend.operations()


@pytest.fixture
def pretend_gpu(monkeypatch):
    """A machine whose one GPU is the pretend device."""
    gpu, autocast = Gpu(pretend.DEVICE), torch.autocast
    monkeypatch.setattr(device, "_gpus", lambda: [gpu.device])
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu.free, gpu.free))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
    monkeypatch.setattr(torch, "autocast", lambda _, **options: autocast("cpu", **options))
    with pretend.installed():
        yield gpu


@pytest.fixture(params=["pretend", "cuda"])
def gpu(request):
    if request.param == "pretend":
        return request.getfixturevalue("pretend_gpu")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA GPU on this machine.")
    return Gpu(device.resolve("cuda"))


@pytest.fixture(scope="session")
def table():
    """Numbers with a gap, a season along `b`, a category and repeated rows; and a signal in them."""
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(0, 30, n), "c": rng.choice(list("pqr"), n)})
    X.iloc[-5:] = X.iloc[:5].to_numpy()
    signal = 0.6 * X.a + 0.7 * np.sin(2 * np.pi * X.b / 10) + 0.5 * (X.c == "q") + 0.2 * rng.normal(size=n)
    X.loc[20, "a"] = np.nan
    return X, signal.to_numpy()


@pytest.fixture(scope="session")
def rows():
    """Makes `n` weighted rows with two targets."""

    def make(n):
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(n, 3, generator=generator, dtype=torch.float64)
        y = x[:, :2].sin() + 0.1 * torch.randn(n, 2, generator=generator, dtype=torch.float64)
        weight = 0.5 + torch.rand(n, generator=generator, dtype=torch.float64)
        return Data(x, y, tuple(Feature(name, name) for name in "abc"), weight=weight)

    return make
