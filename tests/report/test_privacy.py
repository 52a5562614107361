"""A value that one row holds is planted in every kind of column, and must not reach a page without rows."""

import json

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.cli import main
from kernwright.report.summary import Summary

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
N = 120


def planted(common, value, row):
    cells = list(np.resize(common, N))
    cells[row] = value
    return cells


@pytest.fixture(scope="module")
def secrets():
    """Each planted word has "qz" in it, and each planted number 7351."""
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "remark": planted([None], "qz owes us money", 1),
            "town": planted(["ash", "elm"], "qz-ville", 2),
            "tier": pd.Categorical(
                planted(["low", "mid", "mid"], "qz-top", 3), ["low", "mid", "qz-top"], True
            ),
            "flag": planted([0.0], 7351.0, 4),
            "amount": planted(generator.normal(size=N).round(2), 7351.0, 5),
            "typed": planted([f"{k}.5" for k in range(40)], "qz?", 6),
            "coded": planted(generator.normal(size=N).round(2), -7351.0, 7),
            "wait": pd.to_timedelta(planted([1, 2, 2], 7351, 8), unit="D"),
            "day": np.array(planted(["2020-01-01", "2020-02-01"], "7351-01-01", 9), "M8[s]"),
            "story": planted([f"words about thing number {k}" for k in range(N)], "the qz story is long", 10),
        }
    )


def traces(path):
    text = path.read_text("utf-8")
    words = " ".join(part.partition(">")[2] for part in text.split("<")).replace(",", "")
    return ["qz"] * ("qz" in text) + ["7351"] * ("7351" in words.partition("SHA-256")[0])


@pytest.mark.parametrize("keep_rows", [True, False])
def test_no_cell_of_any_column_or_of_the_target(secrets, tmp_path, monkeypatch, keep_rows):
    monkeypatch.setattr("kernwright.report.columns._EFFECTS", 20)
    y = pd.Series(planted(np.arange(N) % 2 + np.arange(N) % 3, 7351.0, 0), name="y")
    options = {"alpha": 0.1, "cv": 2, "special_values": {"coded": [-7351]}, "keep_rows": keep_rows}
    model = kw.KernelRegressor(kernel=kw.kernels.RBF(3.0), **options).fit(secrets, y)
    page = model.report(tmp_path / "bare.html", **({} if keep_rows else {"rows": True}))
    assert traces(page) == [] and "bend the whole fit" in page.read_text("utf-8")
    for effect in Summary(model.model_, rows=False, budget=1 << 30).columns.effects:
        assert "7351" not in str(effect.places.tolist())
    assert "qz" not in model._repr_html_() and "7351" not in model._repr_html_()
    if keep_rows:
        assert traces(model.report(tmp_path / "full.html", rows=True)) == ["qz", "7351"]


def test_no_rare_class_and_no_cell_that_the_reader_quotes(secrets, tmp_path):
    table = secrets[["typed", "town"]].assign(y=planted(["yes", "no"], "qz-class", 0))
    table.loc[20, "y"] = None
    table.to_csv(tmp_path / "t.csv", index=False)
    saved = str(tmp_path / "m.kw")
    assert (
        main(["fit", str(tmp_path / "t.csv"), "--target=y", "--kernel=linear", "--cv=2", "--out", saved]) == 0
    )
    assert main(["report", saved]) == 0
    bare = (tmp_path / "m.html").read_text("utf-8")
    assert traces(tmp_path / "m.html") == [] and "rare class 1" in bare and "should hold a number" in bare


def test_no_rows_covers_every_output_of_a_fit(secrets, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y = planted(np.arange(N) % 7 / 2, 7351.5, 0)
    secrets[["typed", "town"]].assign(y=y).to_csv("t.csv", index=False)
    line = ["fit", "t.csv", "--target=y", "--kernel=rbf", "--cv=2", "--out=m.kw", "--report=m.html", "--json"]
    for flags, shown, saved in ((["--rows"], True, True), ([], False, True), (["--no-rows"], False, False)):
        assert main([*line, *flags]) == 0
        summary, page, file = capsys.readouterr().out, tmp_path / "m.html", (tmp_path / "m.kw").read_bytes()
        assert ("qz" in summary, "is 7351.5" in summary, bool(traces(page))) == (shown,) * 3
        assert (b"qz?" in file, b"is 7351.5" in file, json.loads(summary)["holds_rows"]) == (saved,) * 3


def test_a_segments_ends_are_no_rows_values(table):
    X = table[0]
    model = kw.KernelRegressor(kernel="linear", cv=2).fit(X[["size"]].round(3), np.abs(X["size"] - 5))
    [segment] = Summary(model.model_, rows=False, budget=1 << 30).behaviour.segments
    ends = [float(word) for word in segment.condition.split() if word[0].isdigit()]
    assert ends and not np.isin(ends, X["size"].round(3)).any()
