"""What is written stays text, and replaces a file whole or not at all."""

import csv
import io
import stat

import numpy as np
import pandas as pd
import pytest

from kernwright import InputError
from kernwright.data.files import atomic_write
from kernwright.data.files.writing import write_csv


def written(frame):
    stream = io.StringIO(newline="")
    write_csv(frame, stream)
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))


FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-1+2", " =1", "\t=1", "\r=1", "＝1", "=total", "-(1+2)*3"]
FORMULAS += [
    "=cmd|' /C calc'!A0",
    "+cmd|' /C calc'!A0",
    "-2+3+cmd|' /C calc'!A0",
    "-SUM (1)",
    "＋ＳＵＭ（１）",
]
FORMULAS += ['+HYPERLINK("x")', "-$B$2", "+44 20 7946 0000+cmd|x", "-\nSUM(1)", "--1+1", "-1+-1", "-total"]
LABELS = ["+", "-", "--", "+/-", "=", "@", "+44 20 7946 0000", "+1 (202) 555-0100", "+1-202-555-0100"]
LABELS += ["-5 to 3", "-5 to -3", "- none -", "@ 5 each", "-5°C", "-$1,234.50", "-1.5E-3", "+12%", "A+"]


@pytest.mark.parametrize("cell", LABELS)
def test_a_label_that_no_spreadsheet_runs_is_written_as_it_is(cell):
    assert written(pd.DataFrame({cell: [cell]})) == [[cell], [cell]]


@pytest.mark.parametrize("cell", FORMULAS)
@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_a_formula_stays_text(cell, dtype):
    assert written(pd.DataFrame({cell: [cell]}, dtype=dtype)) == [[f"'{cell}"], [f"'{cell}"]]


def test_numbers_stay_numbers_in_full():
    frame = pd.DataFrame(
        {"a": [-0.1 - 0.2, np.nan], "b": ["-3", "-1.5e-3"], "c": [-2, 7], "d": ["a,\r=b", None]}
    )
    assert written(frame)[1:] == [["-0.30000000000000004", "-3", "-2", "a,\r=b"], ["", "-1.5e-3", "7", ""]]


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError, SystemExit])
def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path, fault):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(fault), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise fault
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "old")]


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    path, link = tmp_path / "out", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as temporary:
        temporary.write_text("new")
    assert (link.is_symlink(), path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (True, "new", 0o600)


def test_a_folder_and_a_missing_folder_are_refused(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "no" / "out", "does not exist")):
        with pytest.raises(InputError, match=message), atomic_write(path):
            pass
