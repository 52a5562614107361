"""Nothing is lost, and nothing in a table is run."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from kernwright.trees import client, worker

posix = pytest.mark.skipif(os.name != "posix", reason="It needs signals and resource limits.")


@pytest.fixture
def folder(homes, tmp_path, monkeypatch):
    for name in ("train.csv", "new.csv", "price.kw"):
        shutil.copy(homes / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "fit train.csv --target price --out ./train.csv",
        "fit train.csv --target price --report soft",
        "fit train.csv --target price --oof-prediction hard",
        "fit train.csv --target price --eval-set new.csv --out new.csv",
        "predict price.kw train.csv --out hard",
        "predict price.kw new.csv --out price.kw",
    ],
)
def test_an_output_never_overwrites_an_input(command, folder, line):
    (folder / "soft").symlink_to("train.csv")
    (folder / "hard").hardlink_to("train.csv")
    before = contents(folder)
    assert "is an input of this command" in command(*line.split()).refusal()
    assert contents(folder) == before


def test_standard_input_counts_as_an_input(command, folder, monkeypatch):
    with (folder / "new.csv").open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert "is an input" in command("predict", "price.kw", "-", "--out", "new.csv").refusal()


@posix
@pytest.mark.parametrize(
    "line",
    [
        "fit train.csv --target price --kernel rbf --cv 2 --out price.kw",
        "predict price.kw train.csv --out new.csv",
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(command, folder, line):
    import resource

    before, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # Python ignores SIGXFSZ, so writes fail.
    try:
        result = command(*line.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 1
    assert result.err.splitlines()[-1] == f"Error: Cannot write {line.split()[-1]}: File too large."
    assert contents(folder) == before


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


LONG_FIT = ["fit", "train.csv", "--target=price", "--kernel=leaf", "--cv=50", "--out=price.kw"]


def first_workers(process, running):
    """Wait until a fit has started a tree worker."""
    while running():
        with suppress(psutil.NoSuchProcess):
            if found := [child for child in process.children() if worker.__file__ in child.cmdline()]:
                return found
        time.sleep(0.02)
    return []


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_an_interrupted_fit_leaves_the_old_model_and_no_worker(command, folder, name, status):
    before, done, workers = contents(folder), threading.Event(), []
    client.end_workers()  # Those of earlier tests.

    def interrupt():
        workers.extend(first_workers(psutil.Process(), lambda: not done.is_set()))
        if workers:
            signal.pthread_kill(threading.main_thread().ident, number)

    # As in a new process. A job in the background inherits an ignored Ctrl-C, and Ray leaves its own handler.
    number = getattr(signal, name)
    previous = signal.signal(number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL)
    threading.Thread(target=interrupt).start()
    try:
        found = command(*LONG_FIT).status
    except SystemExit as stop:
        found = stop.code
    finally:
        done.set()
        signal.signal(number, previous)
    client.end_workers()  # As when the process exits. It reaches only those that were idle.
    assert found == status
    assert workers and not any(map(alive, workers))
    assert contents(folder) == before


@posix
def test_a_killed_fit_leaves_the_old_model_and_no_worker(folder):
    before = contents(folder)
    with psutil.Popen([sys.executable, "-m", "kernwright", *LONG_FIT], stderr=subprocess.PIPE) as fit:
        assert first_workers(fit, lambda: fit.poll() is None)
        fit.kill()
        # The worker shares this pipe, so it closes only when the worker has ended too.
        assert b"Traceback" not in fit.communicate(timeout=300)[1]
    assert contents(folder) == before


def test_cells_and_names_stay_text(command, tmp_path):
    names = ["[bold red]size[/]", "\x1b]0;title\x07[/x]", "=label"]
    rows = [[row, row % 3, "@high" if row % 7 > 3 else "-low", f"=A{row}", -row] for row in range(1, 41)]
    table, model = tmp_path / "table.csv", tmp_path / "model.kw"
    pd.DataFrame(rows, columns=[*names, "note", "debt"]).to_csv(table, index=False)
    fitted = command("fit", table, "--target", "=label", "--kernel", "rbf", "--verbose", "--out", model)
    assert names[0] in fitted.out and r"\x1b]0;title\x07[/x]" in fitted.out
    assert "\x1b" not in fitted.out + fitted.err + command("fit", table, "--target", "title").err
    header, first, *_ = command("predict", model, table, "--keep", "note,debt,=label").cells()
    assert header[:4] == ["note", "debt", "'=label", "prediction"]
    assert first[:3] == ["'=A1", "-1", "'-low"] and first[3] in ("'-low", "'@high")
