"""Choosing a device, and leaving PyTorch's settings as they were."""

from contextvars import copy_context

import numpy as np
import pytest
import torch

import kernwright as kw
from kernwright.kernels import RBF
from kernwright.runtime import device
from kernwright.runtime.device import HOST, resolve, sent, using

MATMUL = torch.backends.cuda.matmul


def quick(**settings):
    return kw.KernelRegressor(**{"kernel": RBF(1.0), "alpha": 0.1, "cv": 2, **settings})


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine some GPUs, of which the last is current."""

    def give(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: count - 1)
        monkeypatch.setattr(device, "_started", lambda gpu: gpu)

    return give


def test_names(machine):
    machine(2)
    names = ["auto", "cpu", "cuda", "cuda:0", torch.device("cuda", 0)]
    assert [str(resolve(name)) for name in names] == ["cpu", "cpu", "cuda:1", "cuda:0", "cuda:0"]
    assert str(resolve("cuda:5", required=False)) == "cuda:1"
    machine(0)
    assert resolve("auto") == resolve("cuda:1", required=False) == HOST


@pytest.mark.parametrize(
    ("count", "name", "message"),
    [
        (0, "cuda", "'cuda' is not available: PyTorch finds no GPU"),
        (0, "cuda:0", "'cuda:0' is not available: PyTorch finds no GPU"),
        (1, "cuda:1", "'cuda:1' is not available: PyTorch finds only cuda:0"),
        (2, "cuda:2", "only cuda:0 to cuda:1"),
        *((1, name, "device must be") for name in ("mps", "gpu", "cuda:", "cuda:-1", 0, None)),
    ],
)
def test_refusals(machine, table, count, name, message):
    machine(count)
    with pytest.raises(kw.InputError, match=message):
        quick(device=name).fit(*table)


def test_the_cpu_and_a_few_rows_never_touch_the_gpu(pretend_gpu, table):
    with pretend_gpu.watched() as traffic:
        model = quick().fit(*table)
        model.predict(table[0])
        model.set_params(device="cuda").predict(table[0].iloc[:10])
    assert not traffic.calls


def test_a_torch_device_is_saved_by_its_name(table, tmp_path):
    quick(device=torch.device("cpu")).fit(*table).save(tmp_path / "model.kw")
    assert kw.load(tmp_path / "model.kw").device == "cpu"


def test_the_gpus_memory_bounds_the_solver(pretend_gpu, table):
    pretend_gpu.free = 500_000
    with pytest.raises(kw.InputError, match=r"cholesky solver needs .* but 39\d\.\d kB is allowed"):
        quick(solver="cholesky", device="cuda").fit(*table)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (RBF, "forward", torch.OutOfMemoryError("CUDA out of memory."), "ran out of memory"),
        (
            torch.linalg,
            "cholesky_ex",
            RuntimeError("no kernel image"),
            r"cannot compute on .*no kernel image",
        ),
    ],
)
def test_a_failing_gpu_is_named(pretend_gpu, table, monkeypatch, owner, name, fault, message):
    def fail(*_):
        raise fault

    monkeypatch.setattr(owner, name, fail)
    with pytest.raises(kw.InputError, match=f"{message}.*device='cpu'"):
        quick(device="cuda").fit(*table)
    assert device.current() == HOST


@pytest.mark.parametrize(("owner", "name"), [(torch.cuda, "current_device"), (device, "_started")])
def test_a_fitted_model_passes_over_a_gpu_that_pytorch_cannot_drive(machine, table, monkeypatch, owner, name):
    def fail(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more.")

    model = quick().fit(*table)
    expected = model.predict(table[0])
    machine(1)
    monkeypatch.setattr(owner, name, fail)
    np.testing.assert_array_equal(model.set_params(device="cuda").predict(table[0]), expected)


def precision_settings():
    def read(getter):
        try:
            return getter()
        except RuntimeError:
            return "refused"

    older = map(read, (torch.get_float32_matmul_precision, lambda: MATMUL.allow_tf32))
    newer = (each.fp32_precision for each in (torch.backends, MATMUL, torch.backends.mkldnn.matmul))
    return (*older, *newer)


@pytest.fixture
def default_precision():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in (torch.backends, MATMUL, torch.backends.mkldnn.matmul):
        each.fp32_precision = "none"


@pytest.mark.parametrize(
    "allow",
    [
        lambda: setattr(MATMUL, "allow_tf32", True),
        lambda: setattr(MATMUL, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
    ],
    ids=["allow_tf32", "matmul", "general", "high", "medium"],
)
def test_tf32_is_off_inside_and_as_it_was_after(gpu, default_precision, allow):
    allow()
    before = precision_settings()
    first, second = using(gpu.device), using(gpu.device)
    contexts = [copy_context(), copy_context()]  # Two fits that overlap, the first of which ends first.
    contexts[0].run(first.__enter__)
    contexts[1].run(second.__enter__)
    contexts[0].run(first.__exit__, None, None, None)
    inside = (MATMUL.fp32_precision, MATMUL.allow_tf32)
    contexts[1].run(second.__exit__, None, None, None)
    assert inside == ("ieee", False)
    assert precision_settings() == before


def test_no_product_of_a_fit_allows_tf32(pretend_gpu, default_precision, table):
    MATMUL.allow_tf32 = True
    with pretend_gpu.watched() as traffic:
        quick(solver=kw.solvers.Cells(100), device="cuda").fit(*table)
    assert traffic.precisions == {"ieee"} and MATMUL.allow_tf32


def test_sending_copies_and_keeps_what_is_shared(gpu, rows):
    kernel = RBF()
    kernel.prepare(rows(10))
    twin, [parameter] = sent((kernel, list(kernel.parameters())), gpu.device)
    assert parameter is twin.log_length_scale_ and parameter.requires_grad
    assert parameter.device == twin.dense_.indicators.code.device == gpu.device
    assert kernel.log_length_scale_.is_cpu and kernel.dense_.mean.is_cpu
    assert sent(kernel, HOST) is kernel


@pytest.mark.parametrize(
    "misuse",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([there, here]),
        lambda there, here: torch.stack([there[0], here[0]]),
        lambda there, here: here[0].add_(there[0]),
        lambda there, here: here[there.long()],
        lambda there, here: there.index_select(0, here.long()),
        lambda there, here: there.uniform_(generator=torch.Generator()),
        lambda there, here: there.numpy(),
        lambda there, here: np.asarray(there),
    ],
)
def test_the_pretend_device_refuses_what_cuda_does(gpu, misuse):
    here = torch.ones(3)
    there = here.to(gpu.device)
    assert (there * here[0] + there[here.long()]).tolist() == [2, 2, 2]
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|generator"):
        misuse(there, here)
