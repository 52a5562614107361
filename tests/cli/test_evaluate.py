"""`kernwright evaluate` against scikit-learn's own measures."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import kernwright as kw


def test_numbers_weighted_and_by_a_column(command, homes):
    new = kw.read_table(homes / "new.csv")
    predicted = kw.load(homes / "price.kw").predict(new)
    options = ["--weight", "rooms", "--by", "town"]
    scores = command("evaluate", homes / "price.kw", homes / "new.csv", *options, "--json").json()
    assert scores["rmse"] == pytest.approx(
        root_mean_squared_error(new["price"], predicted, sample_weight=new["rooms"])
    )
    bern = new["town"] == "Bern"
    means = [np.average(values[bern], weights=new["rooms"][bern]) for values in (predicted, new["price"])]
    assert list(scores["by"][0].values()) == ["Bern", bern.sum(), *map(pytest.approx, means)]
    printed = command("evaluate", homes / "price.kw", homes / "new.csv", *options).out
    lines = [line.split() for line in printed.splitlines()]
    assert ["rmse", f"{scores['rmse']:.4g}"] in [line[:2] for line in lines]
    assert ["Bern", str(bern.sum()), *(f"{mean:.4g}" for mean in means)] in lines


def test_classes_spelled_otherwise_under_another_name(command, homes, tmp_path):
    new = kw.read_table(homes / "new.csv")
    truth = (new["tier"].str.upper() + ".").mask(new.index == 0)
    new.drop(columns="tier").assign(truth=truth).to_csv(tmp_path / "new.csv", index=False)
    scores = command(
        "evaluate", homes / "tier.kw", tmp_path / "new.csv", "--target", "truth", "--json"
    ).json()
    chances = kw.load(homes / "tier.kw").predict_proba(new[1:])
    assert (scores["rows"], scores["skipped"]) == (59, 1)
    assert scores["log_loss"] == pytest.approx(log_loss(new["tier"][1:], chances))
    assert scores["auc"] == pytest.approx(roc_auc_score(new["tier"][1:], chances[:, 1]))


def test_a_score_on_the_training_rows_says_so(command, homes):
    assert "flatters it" in command("evaluate", homes / "price.kw", homes / "train.csv").err
