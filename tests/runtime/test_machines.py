"""What a short, limited or ill-equipped computer gets: a smaller plan, a warning, or one line."""

import errno
import io
import os
import platform
import signal
import sys
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import kernwright as kw
from kernwright.cli import main
from kernwright.data.files import atomic_write
from kernwright.runtime import memory, threads
from kernwright.trees import client
from kernwright.trees.forest import Bins

posix = pytest.mark.skipif(os.name != "posix", reason="It needs signals.")
NO_LIBOMP = "raise OSError('dlopen(lib_lightgbm.dylib, 0x0006): Library not loaded: @rpath/libomp.dylib')"


@pytest.fixture
def table():
    x = np.random.default_rng(0).normal(size=(60, 2))
    return x, x[:, 0] + x[:, 1]


@pytest.fixture
def fit(table, tmp_path, capsys):
    """Runs `kernwright fit`, and gives its status and its last line."""
    pd.DataFrame(table[0], columns=["a", "b"]).assign(y=table[1]).to_csv(tmp_path / "t.csv", index=False)

    def run(*options):
        status = main(["fit", str(tmp_path / "t.csv"), "--target=y", "--cv=2", *options])
        return status, capsys.readouterr().err.splitlines()[-1]

    return run


@pytest.fixture
def lightgbm(tmp_path, monkeypatch):
    """Gives the tree worker a LightGBM with this source."""

    def install(source):
        (tmp_path / "lightgbm.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_bins_see_every_one_of_interleaved_series():
    rows = np.arange(150_000)
    x = np.c_[rows % 2, np.where(rows % 2, np.nan, rows), rows % 2 * rows].astype(float)
    bins = Bins.fit(x, [False] * 3)(x)
    assert bins[:2, 0].tolist() == [0, 1] and bins[1, 1] == 255 and len(np.unique(bins[:, 2])) > 100


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize(("name", "measure"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_budget_respects_a_ulimit(monkeypatch, name, measure):
    limit = getattr(psutil.Process().memory_info(), measure) + 200_000_000
    limits = {getattr(psutil, name): (limit, limit)}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: limits.get(kind, [psutil.RLIM_INFINITY]))
    assert memory.budget("auto") == pytest.approx(0.8 * 200_000_000, rel=0.1)


def test_pytorch_out_of_memory_is_one_line(fit, table, monkeypatch):
    monkeypatch.setattr(kw.kernels.RBF, "prepare", lambda *_: torch.empty(1 << 58))
    with pytest.raises(MemoryError, match=r"^Out of memory"):
        kw.KernelRegressor(kernel="rbf").fit(*table)
    assert fit("--kernel=rbf") == (1, "Error: Out of memory. Use fewer rows, or lower --max-memory.")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os; os.kill(os.getpid(), 9)", "The process that grows trees ended with status"),
        ("def Dataset(*_, **__): raise Exception('std::bad_alloc')", "Out of memory."),
        (NO_LIBOMP, "brew install libomp"),
    ],
    ids=["killed", "refused", "no libomp"],
)
def test_a_failing_tree_worker_is_one_line(fit, lightgbm, source, message):
    lightgbm(source)
    status, line = fit("--kernel=leaf")
    assert status == 1 and line.startswith("Error: ") and message in line


def test_without_libomp_the_default_fits_without_trees_and_names_the_cure(lightgbm, table):
    lightgbm(NO_LIBOMP)
    with pytest.warns(kw.KernwrightWarning, match=r"no trees.*brew install libomp"):
        model = kw.KernelRegressor(cv=2).fit(*table)
    assert not {"leaf", "booster"} & set(model.ledger_.index) and model.ledger_.loc["fused", "query"] > 0.9


def test_a_tree_worker_serves_the_next_fit_and_then_ends(table, monkeypatch):
    def workers_after_a_fit():
        kw.KernelRegressor(kernel="leaf", cv=2, n_jobs=1).fit(*table)
        return [own.process for own in client._idle]

    client.end_workers()
    [first] = workers_after_a_fit()
    assert workers_after_a_fit() == [first]
    first.kill()
    first.wait()
    [second] = set(workers_after_a_fit()) - {first}
    monkeypatch.setattr(client, "_LINGERS", 0.0)
    workers_after_a_fit()
    assert second.wait(10) is not None


def test_lightgbm_loads_before_any_thread_reads_the_pipe(lightgbm, table):
    lightgbm("import threading; n = threading.active_count()\ndef Dataset(*_, **__): raise KeyError(n)")
    with pytest.raises(RuntimeError, match=r"\(KeyError: 1\)"):
        kw.KernelRegressor(kernel="leaf", cv=2).fit(*table)


class WindowsPipe(io.TextIOWrapper):
    """One whose reader has gone."""

    def write(self, _):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))


def test_a_closed_pipe_to_the_worker_on_windows(lightgbm, table, monkeypatch):
    lightgbm("import os; os._exit(3)")
    monkeypatch.setattr(client.pickle, "dump", lambda *_, **__: WindowsPipe(io.BytesIO()).write(""))
    with pytest.raises(RuntimeError, match="ended with status 3"):
        kw.KernelRegressor(kernel="leaf", cv=2).fit(*table)


def test_a_closed_output_on_windows_is_silent(tmp_path, monkeypatch, capsys):
    with WindowsPipe((tmp_path / "out").open("wb")) as pipe, monkeypatch.context() as patch:
        patch.setattr("kernwright.cli.app._WINDOWS", True)
        patch.setattr(sys, "stdout", pipe)
        assert main(["playground", "--out", str(tmp_path / "page.html")]) == 1
    assert capsys.readouterr().err == ""


@posix
@pytest.mark.parametrize(("ignored", "kept"), [(False, "old"), (True, "new")], ids=["plain", "nohup"])
def test_a_hangup_during_a_save_leaves_one_whole_file(tmp_path, ignored, kept):
    (path := tmp_path / "m.kw").write_text("old")
    previous = signal.signal(signal.SIGHUP, before := signal.SIG_IGN if ignored else signal.SIG_DFL)
    try:
        with atomic_write(path) as temporary:
            temporary.write_text("new")
            assert signal.getsignal(signal.SIGHUP) is not signal.SIG_DFL
            signal.raise_signal(signal.SIGHUP)
    except SystemExit as stop:
        assert stop.code == 129
    finally:
        assert signal.signal(signal.SIGHUP, previous) is before
    assert [each.read_text() for each in tmp_path.iterdir()] == [kept]


def test_small_jobs_take_over_the_thread_that_a_sibling_leaves():
    begun, pair = threading.Event(), threading.Barrier(2)

    def job(k):
        if k == 0:
            begun.set()
            while not threads._idle.get()():
                time.sleep(0.001)
        else:
            pair.wait(timeout=30)  # Only two jobs that run at once get past it.
        return k

    tasks = [lambda: threads.side_by_side(job, range(3)), lambda: begun.wait(30)]
    assert threads.run_tasks(tasks, threads=2) == [[0, 1, 2], True]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc needs it.")
def test_freed_memory_goes_back_to_the_system():
    blocks = [bytearray(b"x") * 50_000 for _ in range(2_000)]
    del blocks[:-1]  # The last keeps the heap from shrinking by itself.
    held = psutil.Process().memory_info().rss
    memory.release_freed()
    assert psutil.Process().memory_info().rss < held - 50e6
