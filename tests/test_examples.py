"""The tutorial runs, and shows what its comments say."""

import runpy
import sys
from pathlib import Path


def test_judging_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["judging_kernels.py", str(tmp_path / "figure.png")])
    found = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "judging_kernels.py"))
    ledger, fusions, lowest = found["ledger"], found["fusions"], found["lowest"]
    assert (ledger["support"].idxmax(), ledger["query"].idxmax()) == ("leaf", "ard")
    assert ledger.at["leaf", "memorizing"]
    assert lowest["on support rows"]["left_out"] < 4 < lowest["on query rows"]["left_out"]
    assert fusions["query"].test_error < fusions["sure"].test_error
    assert found["depth"]["gap"].is_monotonic_increasing
    assert found["miss"] < 0.2
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
