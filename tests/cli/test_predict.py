"""`kernwright predict` writes a line per row, with the numbers that Python gives."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest

import kernwright as kw


@pytest.fixture
def new(homes):
    return kw.read_table(homes / "new.csv")


def test_numbers_with_kept_columns(command, homes, new):
    header, *lines = command("predict", homes / "price.kw", homes / "new.csv", "--keep", "REF,town").cells()
    assert header == ["ref", "town", "prediction"]
    assert [line[0] for line in lines] == [f"{row:05d}" for row in range(160, 220)]
    assert [float(line[2]) for line in lines] == kw.load(homes / "price.kw").predict(new).tolist()


def test_classes_with_probabilities_into_a_file(command, homes, new, tmp_path):
    result = command("predict", homes / "tier.kw", homes / "new.csv", "--out", tmp_path / "p.csv")
    assert (result.status, result.out) == (0, "")
    written, model = pd.read_csv(tmp_path / "p.csv"), kw.load(homes / "tier.kw")
    assert written["prediction"].tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(written[["probability_high", "probability_low"]], model.predict_proba(new))


def test_one_row_in_another_style_from_standard_input(command, homes, new, monkeypatch):
    data = gzip.compress("TOWN;Rooms;area\r\nzürich ;3;120,5\r\n".encode("cp1252"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    expected = kw.load(homes / "price.kw").predict(new[:1].assign(town="Zürich", rooms=3, area=120.5))
    assert command("predict", homes / "price.kw", "-").frame()["prediction"].tolist() == expected.tolist()


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "jsonl"])
def test_a_kept_id_is_written_as_it_was(command, homes, new, tmp_path, suffix):
    table, path = new[:3].assign(id=pd.array([1001, None, 1003], "Int64")), tmp_path / f"new.{suffix}"
    if suffix == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        (table.to_parquet if suffix == "parquet" else table.to_excel)(path, index=False)
    lines = command("predict", homes / "price.kw", path, "--keep", "id").cells()
    assert [line[0] for line in lines] == ["id", "1001", "", "1003"]


def test_an_absent_column_and_a_clashing_one_are_refused(command, homes, new, tmp_path):
    path = tmp_path / "new.csv"
    new.drop(columns="area").to_csv(path, index=False)
    assert "needs the column 'area'" in command("predict", homes / "price.kw", path).refusal()
    new.assign(prediction=1).to_csv(path, index=False)
    assert "Cannot keep" in command("predict", homes / "price.kw", path, "--keep", "prediction").refusal()


def test_intervals_abstention_and_reasons(command, homes, new, tmp_path):
    new.loc[2, "area"] *= 1000
    new.to_csv(tmp_path / "new.csv", index=False)
    options = ["--interval", 0.9, "--abstain", "--reasons", 2]
    written = command("predict", homes / "price.kw", tmp_path / "new.csv", *options).frame()
    model = kw.load(homes / "price.kw")
    np.testing.assert_array_equal(written[["lower", "upper"]], model.predict_interval(new, 0.9))
    np.testing.assert_array_equal(written["abstain"], model.abstain(new))
    assert written["abstain"][2] and written["abstain"].mean() < 0.1
    top = model.reasons(new, 2).top
    assert written[["reason_1", "reason_2"]].to_numpy().ravel().tolist() == top["column"].tolist()
    np.testing.assert_allclose(
        written[["reason_1_effect", "reason_2_effect"]].to_numpy().ravel(), top["effect"]
    )


def test_sets_of_classes(command, homes, new):
    options = ["--interval", 0.95, "--reasons", 1]
    written = command("predict", homes / "tier.kw", homes / "new.csv", *options).frame()
    sets = written["set"].fillna("").str.get_dummies()[["high", "low"]]
    np.testing.assert_array_equal(sets, kw.load(homes / "tier.kw").predict_set(new, 0.95))
    assert set(written["reasons_for"]) == {kw.load(homes / "tier.kw").pos_label_}


def test_several_targets_get_a_column_each(command, homes, new, tmp_path):
    model = kw.KernelRegressor(kernel="rbf", cv=2).fit(new[["area", "town"]], new[["price", "rooms"]])
    model.save(tmp_path / "two.kw")
    written = command("predict", tmp_path / "two.kw", homes / "new.csv", "--interval", 0.8).frame()
    np.testing.assert_array_equal(written[["prediction_price", "prediction_rooms"]], model.predict(new))
    np.testing.assert_array_equal(
        written[["lower_rooms", "upper_rooms"]], model.predict_interval(new, 0.8)[:, 1]
    )
