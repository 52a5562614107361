"""`kw.audit` and `kernwright audit`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.cli import main
from kernwright.kernels import RBF, Leaf, Linear


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(900, 3)).round(3), columns=list("abc"))
    return frame.assign(price=(np.sin(2 * frame.a) + frame.b + 0.7 * rng.normal(size=900)).round(3))


@pytest.fixture(scope="module")
def found(table):
    kernels = ["ard", Leaf(80, learning_rate=0.3, min_rows=1)]
    return kw.audit(table[list("abc")], table.price, kernels=kernels, capacity=["depth"], max_support=150)


def test_names_the_over_credited_kernel_and_the_cost(found):
    inside, outside = (found.fusions[by].test_error for by in ("sure", "query"))
    assert found.findings[0].startswith("The leaf kernel is over-credited")
    assert "The ard kernel does best" in str(found)
    assert f"would have cost {inside / outside - 1:.1%} more error" in str(found)
    assert found.rows == {"table": 900, "support": 150, "query": 225, "test": 225}


def test_the_summary_is_plain_data_and_renders(found, tmp_path):
    summary = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert summary["target"] == "price"
    assert summary["ledger"][1]["memorizing"] is True
    assert summary["paths"]["leaf"]["query"] == found.paths["leaf"].table["query"].tolist()
    assert [point["value"] for point in summary["capacity"]["depth"]] == [1, 2, 3, 4, 6]
    found.report(tmp_path / "audit.html")
    assert "The leaf kernel is over-credited" in (tmp_path / "audit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("spread", [0, 1])
def test_claims_nothing_of_fixed_kernels_on_noise_or_a_constant(table, spread):
    y = spread * np.random.default_rng(1).normal(size=200)
    found = kw.audit(table[:200], y, kernels=[RBF(1), Linear()], capacity=[])
    assert found.findings[0].startswith("No kernel is clearly over-credited")
    assert "no kernel clearly beats predicting the mean" in found.findings[1]


def test_the_usual_kernels_include_one_that_saw_no_label(table, monkeypatch):
    monkeypatch.setattr(sys.modules[kw.audit.__module__], "_KERNELS", ["rbf"])
    ledger = kw.audit(table[list("abc")][:100], table.price[:100], capacity=[]).ledger
    assert ledger["from_labels"].to_dict() == {"fixed rbf": False, "rbf": True}


def test_the_command_gives_pythons_figures(table, tmp_path, capsys):
    rows = table[:200].assign(price=np.where(table.price[:200] > 0, "high", "low"))
    rows.to_csv(tmp_path / "t.csv", index=False)
    command = ["audit", str(tmp_path / "t.csv"), "--target", "price", "--kernel", "rbf,linear"]
    expected = kw.audit(rows[list("abc")], rows.price, kernels=["rbf", "linear"], capacity=[])

    assert main([*command, "--capacity", "none", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["task"], printed["findings"]) == ("classification", expected.findings)

    assert main([*command, "--capacity", "none", "--report", str(tmp_path / "a.html")]) == 0
    out = capsys.readouterr().out
    assert (
        expected.findings[0] in out
        and f"{expected.ledger.loc['rbf', 'alpha']:.4g}" in out
        and "\\n" not in out
    )
    assert (tmp_path / "a.html").exists()

    assert main([*command, "--capacity", "width"]) == 2
    assert "Unknown capacity axis 'width'" in capsys.readouterr().err
    assert main([*command, "--report", str(tmp_path / "t.csv")]) == 2
    assert "is an input" in capsys.readouterr().err
