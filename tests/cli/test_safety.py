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

import kernwright as kw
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
        "predict price.kw new.csv --force --out new.csv",
    ],
)
def test_an_output_never_overwrites_an_input(command, folder, line):
    (folder / "soft").symlink_to("train.csv")
    (folder / "hard").hardlink_to("train.csv")
    before = contents(folder)
    assert "is an input of this command" in command(*line.split()).refusal()
    assert contents(folder) == before


FIT = "fit train.csv --target price --ignore tier --kernel linear --cv 2"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{FIT} --out old", "old"),
        (f"{FIT} --report old", "old"),
        (f"{FIT} --oof-prediction old", "old"),
        ("predict price.kw new.csv --out old", "old"),
        ("forecast price.kw --out old", "old"),
        ("thresholds price.kw --threshold 0.3 --out old", "old"),
        ("update price.kw new.csv --out old", "old"),
        ("compress price.kw --out old", "old"),
        ("audit train.csv --target price --report old", "old"),
        ("report price.kw", "price.html"),
        ("export price.kw --rows", "price.onnx"),
        ("demo", "kernwright-demo.html"),
        ("playground", "playground.html"),
    ],
)
def test_no_command_replaces_a_file_of_the_users(command, folder, line, name):
    (folder / name).write_text("prediction\n1.5\n")
    before = contents(folder)
    assert f"{name} exists" in (refusal := command(*line.split()).refusal()) and "--force" in refusal
    assert contents(folder) == before


def test_a_command_replaces_its_own_kind_of_file_and_no_other(command, folder):
    lines = [f"{FIT} --out", f"{FIT} --oof-prediction", "predict price.kw new.csv --out", "playground --out"]
    for line in [*lines, "report price.kw --out", "export price.kw --rows --out"]:
        if (folder / "out").exists():
            assert "--force" in command(*line.split(), "out").refusal()
        assert [command(*line.split(), "out", *more).status for more in (["--force"], [])] == [0, 0]


def test_predictions_are_replaced_until_someone_edits_them(command, folder):
    line = ["predict", "price.kw", "new.csv", "--out", "p.csv"]
    (folder / "p.csv").touch()
    assert [command(*line, *more).status for more in (["--keep", "ref"], ["--interval", 0.8], [])] == [0] * 3
    (folder / "p.csv").write_text((folder / "p.csv").read_text().replace("1", "2"))
    assert "--force" in command(*line).refusal()


def test_a_name_that_was_not_given_is_replaced_only_for_the_same_data(command, folder, homes):
    assert [command("report", "price.kw").status for _ in range(2)] == [0, 0]
    assert command("report", homes / "tier.kw", "--out", "price.html").status == 0
    assert "other data" in command("report", "price.kw").refusal()


@posix
def test_a_file_with_rows_is_private_from_its_first_byte(command, folder, monkeypatch):
    modes, sync, mask = [], os.fsync, os.umask(0o022)
    monkeypatch.setattr(os, "fsync", lambda file: (modes.append(os.fstat(file).st_mode & 0o777), sync(file)))
    (folder / "price.kw").chmod(0o644)
    try:
        said = command(*f"{FIT} --out price.kw --report a.html --rows".split()).out
        kw.load("price.kw").export_onnx("a.onnx", rows=True)
        kw.load("price.kw").report("b.html")
    finally:
        os.umask(mask)
    final = [(folder / name).stat().st_mode & 0o777 for name in ("price.kw", "a.html", "a.onnx", "b.html")]
    assert modes == final == [0o600, 0o600, 0o600, 0o644] and "It holds its training rows" in said


def test_standard_input_counts_as_an_input(command, folder, monkeypatch):
    with (folder / "new.csv").open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert "is an input" in command("predict", "price.kw", "-", "--out", "new.csv").refusal()


@posix
@pytest.mark.parametrize(
    "line",
    [
        "fit train.csv --target price --kernel rbf --cv 2 --out price.kw",
        "predict price.kw train.csv --force --out new.csv",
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
    rows = [[row, row % 3, "@SUM(A1)" if row % 7 > 3 else "-2+3", f"=A{row}", -row] for row in range(1, 41)]
    table, model = tmp_path / "table.csv", tmp_path / "model.kw"
    pd.DataFrame(rows, columns=[*names, "note", "debt"]).to_csv(table, index=False)
    fitted = command("fit", table, "--target", "=label", "--kernel", "rbf", "--verbose", "--out", model)
    assert names[0] in fitted.out and r"\x1b]0;title\x07[/x]" in fitted.out
    assert "\x1b" not in fitted.out + fitted.err + command("fit", table, "--target", "title").err
    header, first, *_ = command("predict", model, table, "--keep", "note,debt,=label").cells()
    assert header[:4] == ["note", "debt", "'=label", "prediction"]
    assert first[:3] == ["'=A1", "-1", "'-2+3"] and first[3] in ("'-2+3", "'@SUM(A1)")
