"""Thresholds, reasons for one class and comparisons are those of Python."""

import numpy as np
import pytest

import kernwright as kw


@pytest.fixture
def model(homes, monkeypatch):
    monkeypatch.chdir(homes)
    return kw.load("tier.kw")


def test_the_table_of_thresholds_and_a_model_saved_with_one(command, model, tmp_path):
    options = ["--costs", "false_alarm=1,miss=3"]
    found = command("thresholds", "tier.kw", *options, "--out", tmp_path / "m.kw", "--json").json()
    assert (found["class"], found["threshold"], kw.load(tmp_path / "m.kw").threshold_) == ("low", 0.25, 0.25)
    assert [line["cost"] for line in found["thresholds"]] == model.thresholds((1, 3))["cost"].tolist()
    [marked] = [line for line in command("thresholds", "tier.kw", *options).out.splitlines() if " <" in line]
    assert marked.split()[:2] == ["0.25", f"{model.thresholds().loc[0.25, 'flagged']:.1%}"]


def test_the_class_of_interest_is_named_at_the_fit_or_later(command, model, tmp_path):
    options = ["--positive", "HIGH", "--threshold", 0.02]
    fit = ["--target", "tier", "--ignore", "price", "--kernel", "rbf", "--cv", 2, "--out", tmp_path / "m.kw"]
    assert command("fit", "train.csv", *fit, *options, "--json").json()["positive"] == "high"
    for line in ((tmp_path / "m.kw", "new.csv"), ("tier.kw", "new.csv", *options)):
        written = command("predict", *line).frame()
        assert (written["prediction"] == "high").tolist() == (written["probability_high"] >= 0.02).tolist()


def test_predict_and_evaluate_take_a_threshold(command, model):
    new, moved = kw.read_table("new.csv"), model.with_threshold(0.02)
    written = command("predict", "tier.kw", "new.csv", "--threshold", 0.02).frame()
    assert written["prediction"].tolist() == moved.predict(new).tolist() != model.predict(new).tolist()
    lines = command("predict", "tier.kw", "new.csv", "--costs", "1,49", "--json").json()["predictions"]
    assert lines == written.to_dict("records")
    scores = command("evaluate", "tier.kw", "new.csv", "--threshold", 0.02, "--against", "tier.kw", "--json")
    assert scores.json() == moved.evaluate(new, new["tier"], against=model) | {"warnings": []}


def test_a_comparison_is_printed_with_its_verdict(command, model):
    printed = command("evaluate", "tier.kw", "new.csv", "--threshold", 0.02, "--against", "tier.kw").out
    for part in ("Not clearly different from tier.kw", "of the decisions flip", "Where they flip most"):
        assert part in printed
    assert (
        "changes by 0 on average" in command("evaluate", "price.kw", "new.csv", "--against", "price.kw").out
    )


def test_reasons_for_one_class_keep_their_sign(command, model):
    written = command("predict", "tier.kw", "new.csv", "--reasons", 1, "--reasons-for", "high").frame()
    area, by_area = kw.read_table("new.csv")["area"], written["reason_1"] == "area"
    assert set(written["reasons_for"]) == {"high"}
    assert np.corrcoef(area[by_area], written["reason_1_effect"][by_area])[0, 1] > 0.9
    assert written["reason_1_text"][by_area].tolist() == [f"area = {it:g}" for it in area[by_area]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("thresholds price.kw", "two classes"),
        ("thresholds tier.kw --out other.kw", "needs --threshold or --costs"),
        ("thresholds tier.kw --costs miss=high", "--costs takes"),
        ("predict price.kw new.csv --threshold 0.3", "--threshold is for a model of two classes"),
        ("predict tier.kw new.csv --threshold 30", "between 0 and 1"),
        ("predict tier.kw new.csv --reasons-for mid", "('high', 'low')"),
        ("evaluate tier.kw new.csv --against price.kw", "cannot be compared"),
    ],
)
def test_a_mistake_gets_one_line(command, model, line, message):
    assert message in command(*line.split()).refusal()
