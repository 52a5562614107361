"""`kernwright fit` gives the model that Python gives, and says what it did."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

QUICK = ["--kernel", "rbf", "--cv", 2]


@pytest.fixture
def table(homes):
    return kw.read_table(homes / "train.csv").drop(columns="tier")


@pytest.fixture
def fit(command, tmp_path):
    """Save a frame, and fit it into model.kw."""

    def run(frame, *options, **saving):
        frame.to_csv(tmp_path / "table.csv", index=False, **saving)
        return command("fit", tmp_path / "table.csv", "--out", tmp_path / "model.kw", *QUICK, *options)

    return run


def test_the_model_and_ledger_are_those_of_python(fit, table, tmp_path):
    summary = fit(table, "--target", "price", "--seed", 3, "--json").json()
    X = table.drop(columns="price")
    model = kw.KernelRegressor(kernel="rbf", cv=2, random_state=3).fit(X, table["price"])
    np.testing.assert_array_equal(kw.load(tmp_path / "model.kw").predict(X), model.predict(X))
    assert summary["ledger"] == model.ledger_.to_dict("index")
    assert (summary["task"], summary["rows"], summary["warnings"]) == ("regression", 160, [])
    assert summary["columns"]["ref"]["kind"] == "identifier"
    assert max(summary["columns"], key=lambda name: summary["columns"][name]["importance"]) == "area"


def test_the_printed_summary(fit, table, tmp_path):
    result = fit(table, "--target", "price")
    model = kw.load(tmp_path / "model.kw")
    [fused] = [line.split() for line in result.out.splitlines() if line.startswith("fused")]
    assert fused[1:3] == [f"{model.ledger_.loc['fused', side]:.3f}" for side in ("support", "query")]
    for part in ("RMSE", "identifier", "Columns that matter most", model.expected_error()):
        assert part in result.out
    assert result.err.startswith("Predicting 'price' as a number, from 160 rows")


def test_a_file_in_another_style_gives_the_same_model(fit, table, homes, tmp_path):
    styled = table.assign(town=table["town"].mask(table.index % 7 == 3, table["town"].str.upper() + " "))
    styled = styled.rename(columns=str.title).iloc[:, ::-1]
    fit(styled, "--target", "price", sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n")
    predictions = [kw.load(path).predict(table) for path in (tmp_path / "model.kw", homes / "price.kw")]
    np.testing.assert_array_equal(*predictions)


def test_rows_without_a_target_are_counted_and_a_leak_is_named(fit, table):
    table["tax"] = table["price"] / 10
    table.loc[[4, 9], "price"] = np.nan
    summary = fit(table, "--target", "price", "--json").json()
    assert (summary["rows"], summary["skipped"]) == (158, 2)
    assert "Skipped 2 rows without a target, first on line 6." in summary["warnings"]
    assert any("'tax' alone predicts the target" in message for message in summary["warnings"])


def test_a_row_keeps_its_number_when_others_are_skipped(fit, table):
    table.loc[[0, 1, 7], "price"] = [np.nan, np.nan, -1e9]
    assert "in row 8," in fit(table, "--target", "price").err
    assert "row 8 is" in fit(table, "--target", "price", "--loss", "gamma").err


@pytest.mark.parametrize(
    ("options", "task", "classes"),
    [
        (["--target", "town"], "classification", ["Bern", "Genève", "Zürich"]),
        (["--target", "rooms", "--task", "classification"], "classification", [1, 2, 3, 4, 5]),
        (["--target", "rooms", "--task", "regression"], "regression", None),
        (["--target", "rooms,price"], "regression", None),
    ],
)
def test_the_task_is_inferred_or_given(fit, table, options, task, classes):
    summary = fit(table, *options, "--json").json()
    assert (summary["task"], summary["classes"]) == (task, classes)


def test_weights_groups_and_column_options_reach_the_model(fit, table, tmp_path):
    weights, groups = 1 + table.index.to_numpy() % 3, table.index.to_numpy() // 4
    options = ["--weight", "w", "--group", "street", "--categorical", "rooms", "--ignore", "ref,town"]
    summary = fit(table.assign(w=weights, street=groups), "--target", "price", *options, "--json").json()
    model = kw.KernelRegressor(kernel="rbf", cv=2, categorical="rooms", ignore=["ref", "town"])
    model.fit(table.drop(columns="price"), table["price"], weights, groups)
    assert summary["ledger"] == model.ledger_.to_dict("index")
    assert list(summary["columns"]) == ["ref", "area", "rooms", "town"]


def test_the_eval_set_and_held_out_predictions(command, fit, table, homes, tmp_path):
    table.loc[1, "price"] = np.nan
    extra = ["--eval-set", homes / "new.csv", "--oof-prediction", tmp_path / "oof.csv"]
    summary = fit(table, "--target", "price", *extra, "--json").json()
    scores = command("evaluate", tmp_path / "model.kw", homes / "new.csv", "--json").json()
    assert summary["eval_scores"] | {"warnings": []} == scores
    held = pd.read_csv(tmp_path / "oof.csv")
    misses = held["prediction"] - table["price"].to_numpy()[held["row"] - 1]
    assert np.sqrt(np.mean(misses**2)) == pytest.approx(summary["ledger"]["fused"]["error"])


def test_the_report_is_that_of_python(fit, table, tmp_path):
    assert fit(table, "--target", "price", "--report", tmp_path / "a.html").status == 0
    expected = kw.load(tmp_path / "model.kw").report(tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == expected.read_bytes()


def test_classes_that_differ_in_case_are_merged_only_as_slips_and_aloud(fit, table):
    codes = table.assign(town=table["town"].map({"Bern": "AA", "Genève": "Aa", "Zürich": "aa"}))
    summary = fit(codes, "--target", "town", "--json").json()
    assert (summary["classes"], summary["warnings"]) == (["AA", "Aa", "aa"], [])
    slips = table.assign(town=table["town"].mask((table.index % 3 == 0) & (table["town"] == "Bern"), "bern"))
    summary = fit(slips, "--target", "town", "--json", "--rows").json()
    assert summary["classes"] == ["Bern", "Genève", "Zürich"]
    assert "Took 'bern' as 'Bern'. --exact keeps them apart." in summary["warnings"][0]
    assert len(fit(slips, "--target", "town", "--exact", "town", "--json").json()["classes"]) == 4


def test_an_exact_column_keeps_its_spellings_at_prediction(command, fit, table, tmp_path):
    table["town"] = table["town"].replace({"Zürich": "BERN"})
    assert fit(table, "--target", "price", "--exact", "town", "--json").json()["ledger"]["rbf"]["query"] > 0.9
    (tmp_path / "new.csv").write_text("area,rooms,town\n90,2,Bern\n90,2,BERN\n90,2,Basel\n")
    result = command("predict", tmp_path / "model.kw", tmp_path / "new.csv", "--interval", 0.9)
    assert np.diff(result.frame()["prediction"])[0] == pytest.approx(150, abs=30)
    assert result.err.count("never saw") == 1 and "'Basel' on line 4" in result.err
