"""Pricing, credit, forecasting and survival work, from the command line."""

import html

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

N = 300


@pytest.fixture
def job(command, tmp_path):
    """Fit a frame, and give the summary, the model, and a function that runs a command on both files."""

    def fit(frame, *options):
        table, model = tmp_path / "table.csv", tmp_path / "model.kw"
        frame.to_csv(table, index=False)
        summary = command("fit", table, *options, "--out", model, "--json").json()
        return summary, kw.load(model), lambda name, *more: command(name, model, table, *more)

    return fit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_counts_with_an_exposure(job, rng):
    table = pd.DataFrame({"age": rng.normal(size=N), "years": rng.uniform(0.2, 2, N)})
    table["claims"] = rng.poisson(table["years"] * np.exp(table["age"] / 2))
    options = ["--loss", "poisson", "--exposure", "Years", "--kernel", "rbf", "--no-refit"]
    summary, model, run = job(table, "--target", "claims", *options)
    assert (summary["task"], summary["measures"]["error"], model.refit) == (
        "regression",
        "Poisson deviance",
        False,
    )
    predicted = run("predict").frame()["prediction"]
    np.testing.assert_allclose(predicted, model.predict(table.assign(years=1)) * table["years"])
    assert run("evaluate", "--json").json()["predicted_total"] == pytest.approx(predicted.sum())
    assert predicted.sum() == pytest.approx(table["claims"].sum(), rel=0.1)


def test_a_monotone_score_with_special_codes_and_a_threshold(job, rng):
    table = pd.DataFrame({"debt": rng.uniform(0, 10, N).round(1), "months": rng.integers(0, 60, N)})
    table.loc[::5, "months"] = -7
    risk = table["debt"] / 2 - 4 + 3 * (table["months"] == -7) + rng.logistic(size=N)
    table["bad"] = (risk > 0).astype(int)
    options = ["--monotone", "debt=1,months=-1", "--special-values", "months=-7,-8", "--threshold", 0.2]
    summary, model, run = job(table, "--target", "bad", *options, "--no-refit")
    assert (model.monotone, model.special_values) == ({"debt": 1, "months": -1}, {"months": [-7, -8]})
    assert summary["threshold"] == 0.2 and "unconstrained" in summary["ledger"]
    assert (np.diff(model.predict_proba(table.assign(months=9).sort_values("debt"))[:, 1]) >= -1e-9).all()
    written = run("predict").frame()
    assert written["prediction"].tolist() == (written["probability_1"] >= 0.2).tolist()


def test_a_forecast_of_a_quantile_is_scored_forward(job, rng):
    table = pd.DataFrame({"day": pd.date_range("2024", periods=N), "heat": rng.normal(size=N)})
    table["sales"] = 3 * table["heat"] + rng.normal(size=N)
    options = ["--time", "day", "--gap", 7, "--loss", "quantile", "--quantile", 0.9, "--kernel", "rbf"]
    summary, _, run = job(table, "--target", "sales", *options, "--cv", 2)
    assert any("later than the rows that predicted it by more than 7" in note for note in summary["notes"])
    assert 0.8 < np.mean(run("predict").frame()["prediction"] > table["sales"]) <= 1


def test_survival(job, rng):
    table = pd.DataFrame({"dose": rng.normal(size=N), "died": rng.choice(["yes", "no"], N, p=[0.8, 0.2])})
    table["days"] = rng.exponential(100 * np.exp(2 * table["dose"]))
    summary, model, run = job(table, "--target", "days", "--event", "died", "--kernel", "additive", "--cv", 2)
    assert summary["task"] == "survival" and summary["ledger"]["fused"]["query"] > 0.75
    written = run("predict", "--times", "30,365", "--abstain", "--reasons", 1).frame()
    np.testing.assert_array_equal(written["prediction"], model.predict(table))
    curves = model.predict_survival_function(table, [30, 365])
    np.testing.assert_array_equal(written[["survival_30", "survival_365"]], curves)
    assert run("evaluate", "--json").json()["events"] == (table["died"] == "yes").sum()
    assert "--times" in run("predict", "--interval", 0.9).refusal()


def test_a_model_without_its_rows(job, rng):
    table = pd.DataFrame({"a": rng.normal(size=N), "b": rng.normal(size=N)})
    table["y"] = table["a"] * table["b"] + rng.normal(0, 0.1, N)
    summary, model, run = job(table, "--target", "y", "--no-rows", "--kernel", "rbf", "--cv", 2)
    assert model.model_.training is None and summary["ledger"]["fused"]["query"] > 0.7
    np.testing.assert_array_equal(run("predict").frame()["prediction"], model.predict(table))


def test_a_table_of_entities_says_which_rows_each_score_is_for(command, job, rng, tmp_path):
    who = np.arange(200) // 5
    table = pd.DataFrame({"patient_id": who, "dose": rng.normal(size=200)})
    table["state"] = np.where(table["dose"] + 4 * rng.normal(size=40)[who] > 2, "ill", "well")
    options = ["--kernel", "rbf", "--threshold", "balanced", "--report", tmp_path / "m.html"]
    summary, model, run = job(table, "--target", "state", *options)
    line = summary["scored_on"]
    assert "is for new values of 'patient_id'; for familiar rows it is" in line
    pages = [html.unescape(it) for it in ((tmp_path / "m.html").read_text("utf-8"), model._repr_html_())]
    assert all(line in page and ">familiar rows<" in page for page in pages)
    assert f"It gets the model for familiar rows. {line}" in run("explain", "--row", 1).out
    assert "as new values of 'patient_id'" in command("thresholds", tmp_path / "model.kw").out
    assert set(model.explain(table[:2].assign(patient_id=[0, 0])).target) == {"ill"}


def test_a_saved_model_is_compressed(command, homes, tmp_path):
    result = command("compress", homes / "price.kw", "--n-centers", 8, "--out", tmp_path / "small.kw")
    small = kw.load(tmp_path / "small.kw")
    assert small.model_.training is None and f"{small.ledger_.loc['fused', 'query']:.3f}" in result.out
    assert command("evaluate", tmp_path / "small.kw", homes / "new.csv", "--json").json()["score"] > 0.9
