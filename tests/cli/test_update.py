"""`kernwright update`."""

import json

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.cli import main


def test_new_rows_are_scored_and_then_count_on_from_the_first_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"]).eval("y = a * b")
    frame[:80].to_csv("old.csv", index=False)
    frame[80:].to_csv("new.csv", index=False)
    assert main(["fit", "old.csv", "--target", "y", "--kernel", "rbf", "--cv", "2", "--out", "old.kw"]) == 0
    capsys.readouterr()
    assert main(["update", "old.kw", "new.csv", "--out", "new.kw", "--json"]) == 0
    found, before = json.loads(capsys.readouterr().out), kw.load("old.kw").evaluate(frame[80:], frame.y[80:])
    assert (found["rows"], found["error"], found["refit_due"]) == (20, pytest.approx(before["error"]), False)
    assert kw.load("new.kw").explain(frame[:1]).centers.tolist() == list(range(100))
    assert main(["update", "old.kw", "new.csv", "--out", "old.kw"]) == 2
    assert "is an input of this command" in capsys.readouterr().err
