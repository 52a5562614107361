"""`KernelForecaster`, as a user meets them."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import kernwright as kw
from kernwright.cli import main
from kernwright.report.forecasts import Outlook, series_chart

pytestmark = pytest.mark.filterwarnings("ignore:The future of")


def test_beats_the_naive_forecast_and_says_by_how_much(model, sales, later):
    naive = sales["sold"].shift(12)[later.index]
    scores = model.evaluate(later, later["sold"])
    assert scores["naive_error"] == pytest.approx(np.sqrt(((naive - later["sold"]) ** 2).mean()))
    assert (
        np.abs(model.predict(later) / later["sold"] - 1).mean()
        < 0.6 * (naive / later["sold"] - 1).abs().mean()
    )
    assert model.ledger_.loc["seasonal naive", "query"] == 0 < model.ledger_.loc["fused", "query"]
    assert "% lower" in model.expected_error()


def test_a_column_known_in_advance_counts(model, later):
    lift = model.predict(later.assign(promotion=True)) / model.predict(later.assign(promotion=False))
    # The smoothing forecast knows no column, so the effect counts by the weight of the kernel alone.
    assert np.log(np.median(lift)) == pytest.approx(0.15 * model.ledger_.at["linear", "weight"], abs=0.02)


def test_no_fold_learns_a_value_from_after_its_origins(model):
    index, folds = model.model_.panel.examples.index, model.model_.training.held_out.folds
    assert len(folds) == 2
    for fold in folds:
        assert index.period[fold.support].max() <= index.origin[fold.query].min()


def test_intervals_follow_the_scale_and_widen(model, later):
    low, high = model.predict_interval(later).T
    assert 0.8 < ((low <= later["sold"]) & (later["sold"] <= high)).mean() < 0.99
    shares = ((high - low) / model.predict(later)).reshape(12, 6)
    assert shares.max() < 5 * shares.min()  # Though the largest store is 8,000 times the smallest.
    assert (np.diff(np.median(shares, 0)[[0, 2, 5]]) > 0).all()


def test_witnesses_are_past_forecasts_and_the_terms_add_up(model, known, later):
    found, predicted = model.explain(later[:3], top=4), model.predict(later[:3])
    np.testing.assert_allclose(found.base + found.contributions.sum(axis=1), predicted)
    seen = found.witnesses
    assert (seen["origin"] < seen["month"]).all()
    assert (
        seen[["store", "month", "target"]].values.tolist()
        == known.loc[seen["witness"], ["store", "month", "sold"]].values.tolist()
    )
    reasons = model.reasons(later[:3], reference=2)
    np.testing.assert_allclose(reasons.base_values + reasons.values.sum(1), predicted)


def test_with_rows_rolls_the_origin_forward(model, later):
    july = later[later["month"] == "2022-07-01"]
    opened = pd.concat([july, july[:1].assign(store="new", sold=1e7)])
    rolled = model.with_rows(opened, opened["sold"])
    before, after = model.forecast(), rolled.forecast()
    assert (before["month"].min(), after["month"].min()) == tuple(pd.to_datetime(["2022-07", "2022-08"]))
    assert after.loc[after["store"] == "new", "prediction"].between(3e6, 3e7).sum() == 6
    corrected = rolled.with_rows(july, july["sold"] * 1.1).forecast()
    assert (corrected["prediction"] > after["prediction"])[:72].all()


def test_is_saved_whole(model, later, tmp_path):
    model.save(tmp_path / "m.kw")
    loaded = kw.load(tmp_path / "m.kw")
    pd.testing.assert_frame_equal(loaded.forecast(), model.forecast())
    assert loaded.expected_error() == model.expected_error()
    assert list(loaded.feature_names_in_) == ["store", "month", "promotion"]
    assert isinstance(loaded, kw.KernelForecaster) and clone(loaded).horizon == 6


def test_no_estimator_has_a_method_that_it_only_refuses(model, tmp_path, capsys):
    lacking = "compress without recalibrate suspect_labels export_onnx fit_dataset predict_dataset"
    assert not any(hasattr(model, name) for name in lacking.split())
    assert not hasattr(kw.KernelRegressor, "forecast") and "series" not in kw.KernelRegressor().get_params()
    model.save(saved := str(tmp_path / "m.kw"))
    for command in ("compress", "export"):
        assert main([command, saved, "--out", str(tmp_path / "other")]) == 2
        assert f"{command} cannot serve a model with --series" in capsys.readouterr().err


def test_a_new_series_gets_a_warning_and_a_wide_interval(model, known, later):
    with pytest.warns(kw.KernwrightWarning, match="new series"):
        [[low, high]] = model.predict_interval(later[:1].assign(store="never seen"))
    assert 0 <= low < known["sold"].quantile(0.1) and known["sold"].quantile(0.9) < high
    with pytest.warns(kw.KernwrightWarning, match="past the horizon"):
        model.predict(later[:1].assign(month=pd.Timestamp("2024-01-01")))


def test_gaps_zeros_negative_and_short_series(fit, known):
    frame = known[known["store"] < "s3"].sample(frac=0.8, random_state=0).drop(columns="promotion")
    frame["sold"] = frame["sold"].mask(frame["store"] == "s0", 0).mask(frame["store"] == "s1", -5)
    short = pd.DataFrame({"store": ["short"], "month": known["month"].max(), "sold": 40.0})
    model = fit(pd.concat([frame, short, frame[:2]]))
    found = model.forecast().groupby("store")["prediction"].mean()
    assert found[["s0", "s1"]].tolist() == pytest.approx([0, -5], abs=0.02)
    assert 25 < found["short"] < 60
    assert "Dropped 2 rows" in (notes := " ".join(model.notes_)) and "missing inside" in notes


def test_one_series_in_numbered_periods():
    y = 10 + np.tile([3.0, -1, 0, 5, -4], 12) + np.random.default_rng(0).normal(0, 0.1, 60)
    model = kw.KernelForecaster(kernel="linear", time=0, horizon=5, cv=2).fit(np.arange(100, 160)[:, None], y)
    found = model.forecast()
    assert found["x0"].tolist() == list(range(160, 165))
    np.testing.assert_allclose(found["prediction"], [13, 9, 10, 15, 6], atol=0.3)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (
            lambda it: pd.concat([it, it[3:4].assign(sold=1.0)]),
            {},
            "'s0' has two values for '2018-04-01', in row 4",
        ),
        (lambda it: it, {"series": None}, "two values .* series="),
        (lambda it: it[it["month"] < "2018-03"], {}, "at least 4 periods"),
        (lambda it: it.assign(month=np.random.default_rng(0).random(len(it))), {}, "evenly spaced"),
        (lambda it: it, {"time": None}, "needs a time column"),
        (lambda it: it, {"series": "shop"}, "shop"),
        (lambda it: it, {"horizon": 0}, "whole number of periods"),
        (lambda it: it, {"keep_rows": False}, "cannot take keep_rows=False"),
    ],
)
def test_refusals_name_the_cause(fit, known, change, settings, message):
    with pytest.raises(kw.InputError, match=message):
        fit(change(known), **settings)


def test_the_report_draws_series_unless_rows_are_withheld(model, tmp_path):
    shown, veiled = (model.report(tmp_path / "r.html", rows).read_text("utf-8") for rows in (True, False))
    assert shown.count('data-test="series"') == 6 and ">s11<" in shown and "seasonal naive forecast" in shown
    assert 'data-test="series"' not in veiled and "s11" not in veiled
    future = model.forecast()
    largest, total = (
        future.query("store == 's11'").iloc[0],
        future.groupby("month")["prediction"].sum().iloc[0],
    )
    for page in (shown, veiled):
        assert all(f"{it:,.0f}" in page for it in (total, *largest[["prediction", "lower", "upper"]]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("days", [2.5, 80, 900])
def test_no_span_of_dates_makes_matplotlib_warn(days):
    times = pd.date_range("2020-01-01", pd.Timestamp("2020-01-01") + pd.Timedelta(days=days), 9)
    future = pd.DataFrame(1.0, times[6:], ["prediction", "naive", "lower", "upper"])
    assert series_chart("", Outlook("", pd.Series(1.0, times[:6]), future)).startswith("<svg")


def test_the_command_line_fits_and_forecasts(known, tmp_path, capsys):
    frame = known[known["store"] < "s2"].drop(columns="promotion").assign(region="007")
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    options = "--target sold --time month --series region,store --horizon 2 --kernel linear --cv 2"
    assert main(["fit", str(table), *options.split(), "--out", saved := str(tmp_path / "m.kw")]) == 0
    assert "seasonal naive" in capsys.readouterr().out
    assert main(["forecast", saved, "--interval", "0.8"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"region": str})
    assert list(found) == ["store", "region", "month", "prediction", "lower", "upper"]
    assert found.iloc[:2, :3].values.tolist() == [["s0", "007", "2022-07-01"], ["s0", "007", "2022-08-01"]]
    found.to_csv(table, index=False)
    assert main(["predict", saved, str(table)]) == 0
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(capsys.readouterr().out))["prediction"], found["prediction"]
    )
    assert main(["explain", saved, str(table), "--row", "1"]) == 0
