"""The report's figures, against plain recomputations from the held-out record."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import KFold

import kernwright as kw
from kernwright.report import charts, formats
from kernwright.report.behaviour import equal_parts
from kernwright.report.summary import Summary, Verdict

RBF = kw.kernels.RBF(1.5)


def summary_of(estimator, rows=True):
    return Summary(estimator.model_, rows=rows, budget=1 << 30)


def figures(verdict):
    return [figure for figure, _ in verdict.tiles.values()]


def held_out(estimator):
    """Raw held-out predictions by the user's row label, and each fold's labels."""
    training = estimator.model_.training
    folds = [
        [training.labels[side.numpy()] for side in (f.support, f.query)] for f in training.held_out.folds
    ]
    return pd.DataFrame(training.held_out.raw.numpy(), training.labels[training.held_out.rows.numpy()]), folds


@pytest.fixture(scope="module")
def summary(regressor):
    return summary_of(regressor)


def test_the_verdict_agrees_with_the_ledger(regressor, summary, table):
    y, (_, folds) = table[1], held_out(regressor)
    trivial = np.concatenate([y[query] - y[support].mean() for support, query in folds])
    ledger = regressor.ledger_
    errors = [*ledger.loc[["fused", "booster"], "error"], np.mean(trivial**2) ** 0.5]
    held = summary.held
    raws = (held.raw, held.model.kept.held_out.members["booster"], held.baseline)
    assert [held.error(raw=raw) for raw in raws] == pytest.approx(errors)
    score = formats.percent(ledger.loc["fused", "query"], 1)
    assert figures(summary.verdict) == [*map(formats.number, errors), score]


def test_the_noisy_town_is_the_weakest_segment(regressor, summary, table):
    (X, y), (raw, _) = table, held_out(regressor)
    worst = summary.behaviour.segments[0]
    assert (worst.column, worst.condition) == ("town", "is fen")
    assert worst.error == pytest.approx(((raw[0] - y)[X.index[X["town"] == "fen"]] ** 2).mean() ** 0.5)


def test_intervals_cover_and_declining_the_widest_helps(summary):
    coverage, declining = summary.behaviour.coverage, summary.behaviour.declining
    assert coverage.table["covered"].tolist()[:4] == pytest.approx([0.5, 0.8, 0.9, 0.95], abs=0.06)
    assert declining.attrs["rows"] == 300
    assert declining.loc[0].tolist() == pytest.approx([summary.held.overall] * 2)
    assert declining.loc[0.5, "doubt"] < 0.7 * summary.held.overall


def test_effects_recover_the_slope_and_the_step(summary):
    assert list(summary.columns.importances) == ["size", "town", "noise"]
    size, town, _ = summary.columns.effects
    assert np.polyfit(size.places, size.answers[:, 0], 1)[0] == pytest.approx(3, abs=0.3)
    levels = dict(zip(town.places, town.answers[:, 0], strict=True))
    assert levels["elm"] - levels["ash"] == pytest.approx(8, abs=1)


def test_cases_show_held_out_predictions_and_support_witnesses(regressor, summary, table):
    raw, folds = held_out(regressor)
    cases = summary.behaviour.cases
    assert len(cases) == 20
    for case in cases:
        [support] = [support for support, query in folds if case.label in query]
        assert float(case.predicted.replace("−", "-")) == pytest.approx(raw.loc[case.label, 0], abs=0.01)
        for witness in case.witnesses:
            assert witness.label in support and witness.outcome == formats.cell(table[1][witness.label])


def test_the_largest_misses_come_from_every_fold_and_count_from_one():
    x = np.random.default_rng(0).normal(size=(140, 1))
    model = kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=KFold(7))
    model.fit(x, y := x[:, 0] + np.bincount([3, 70, 139], [8, 9, 7]))
    worst = [case for case in summary_of(model).behaviour.cases if case.kind == "Largest misses"]
    assert [(case.label, case.actual) for case in worst] == [
        (str(k + 1), formats.cell(y[k])) for k in (70, 3, 139)
    ]


@pytest.mark.parametrize("level", [25.4, -1013.25, 2.5e6])
def test_a_case_has_the_digits_that_its_miss_needs(level):
    x, noise = np.random.default_rng(0).normal(size=(2, 90))
    model = kw.KernelRegressor(kernel="linear", cv=2).fit(x[:, None], y := level + x / 100 + noise / 500)
    for case in summary_of(model).behaviour.cases:
        texts = (case.predicted, case.actual, *case.range.split(" to "))
        predicted, actual, low, high = (float(it.replace(",", "").replace("−", "-")) for it in texts)
        row = int(case.label) - 1
        assert [predicted, actual] == pytest.approx([model.oof_prediction_[row], y[row]], abs=1e-4, rel=0)
        assert low < predicted < high


def test_only_equal_values_are_marked_as_shared():
    generator = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "longitude": -122.3 + generator.integers(0, 30, 90) / 1e4,
            "plan": generator.choice([f"The standard plan, renewed {k} times" for k in range(3)], 90),
        },
        index=[f"r{k}" for k in range(90)],
    )
    y = X["longitude"].rank() + 9 * X["plan"].str.contains("1")
    found = summary_of(kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=2).fit(X, y))
    for case in found.behaviour.cases:
        for witness in case.witnesses:
            same = (X.loc[witness.label] == X.loc[case.label])[case.columns].tolist()
            assert witness.shared == same == np.equal(witness.values, case.values).tolist()
    assert found.columns.effects[1].places.nunique() == 3
    ticks = re.findall(r">(−122[\d.]*)<", charts.effect("", found.columns.effects[0], (0, 1), chances=False))
    assert len(set(ticks)) == len(ticks) > 1


def test_shares_are_the_smoothers_row_on_the_support_rows():
    x = np.random.default_rng(0).normal(size=(60, 2))
    model = kw.KernelRegressor(kernel=RBF, alpha=0.1, scale=False, cv=2).fit(x, x[:, 0] ** 2)
    case, support = summary_of(model).behaviour.cases[0], held_out(model)[1][-1][0]
    gram = np.exp(-((x[:, None] - x) ** 2).sum(2) / (2 * 1.5**2))
    row = np.linalg.solve(
        gram[np.ix_(support, support)] + 0.1 * np.eye(30), gram[support, int(case.label) - 1]
    )
    shares = dict(zip(map(str, support + 1), row + (1 - row.sum()) / 30, strict=True))
    assert [w.share for w in case.witnesses] == pytest.approx(
        [shares[w.label] for w in case.witnesses], abs=1e-4
    )


def test_no_witness_comes_from_the_rows_own_group(table):
    X, y = table
    groups = pd.Series(np.arange(len(X)) // 6, X.index)
    model = kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=2).fit(X, y, groups=groups)
    for case in summary_of(model).behaviour.cases:
        assert groups[case.label] not in groups[[witness.label for witness in case.witnesses]].tolist()


def test_a_large_fold_is_solved_again_around_the_cases(table, monkeypatch):
    monkeypatch.setattr("kernwright.report.cases._MOST_SOLVED", 100)
    cases = summary_of(kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=3).fit(*table)).behaviour.cases
    assert all(5 <= case.solved <= 100 and case.support == 200 for case in cases)


@pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
def test_a_fold_with_too_few_support_rows_gives_no_cases_and_no_curve():
    x, folds = np.random.default_rng(0).normal(size=(60, 1)), [(np.arange(4), np.arange(4, 60))]
    model = kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=folds).fit(x, x[:, 0] ** 2)
    found = summary_of(model).behaviour
    assert found.cases == [] and found.declining is None


def test_confusion_and_calibration_count_the_held_out_rows(table):
    X, y = table[0], pd.qcut(table[1], 3, ["cheap", "fair", "steep"]).astype(str)
    model = kw.KernelClassifier(kernel=RBF, alpha=0.1, cv=2).fit(X, y)
    found, (raw, _) = summary_of(model, rows=False).behaviour, held_out(model)
    expected = confusion_matrix(y[raw.index], model.classes_[raw.to_numpy().argmax(1)])
    assert found.confusion.counts.tolist() == expected.tolist()
    assert found.agreements[0].actual.mean() == pytest.approx(np.trace(expected) / len(y))


def test_many_classes_share_a_last_line_without_counting_as_right():
    x = np.arange(300.0)[:, None]
    model = kw.KernelClassifier(kernel=kw.kernels.RBF(0.3), alpha=1.0, cv=2).fit(x, np.arange(300) // 10)
    found, (raw, _) = summary_of(model, rows=False).behaviour.confusion, held_out(model)
    assert found.names[-1] == "21 others" and found.counts.sum() == 300
    assert found.recall[-1] == pytest.approx((raw.idxmax(axis=1) == raw.index // 10)[raw.index >= 90].mean())


def test_a_threshold_moves_the_confusion_but_not_the_trivial_guess(table):
    X, y = table[0], table[1] > table[1].quantile(0.8)
    model = kw.KernelClassifier(kernel=RBF, alpha=0.1, cv=2, threshold=0.1).fit(X, y)
    found, (raw, _) = summary_of(model, rows=False), held_out(model)
    expected = confusion_matrix(y[raw.index], raw[1] - raw[0] >= np.log(0.1 / 0.9))
    assert found.behaviour.confusion.counts.tolist() == expected.tolist()
    assert figures(found.verdict)[::2] == [formats.percent(np.trace(expected) / 300, 1), "80.0%"]


def test_risk_groups_are_kaplan_meier_curves(table, tmp_path):
    X, generator = table[0], np.random.default_rng(0)
    y = pd.DataFrame(
        {"time": generator.exponential(np.exp(-X["size"] / 3)), "event": generator.random(300) < 0.7}
    )
    model = kw.KernelSurvival(kernel=RBF, alpha=1.0, cv=2).fit(X, y.set_axis(X.index))
    found, (raw, _) = summary_of(model), held_out(model)
    low, _, high = found.behaviour.risk_groups
    rows = y.set_axis(X.index).loc[raw[0].nsmallest(100).index].sort_values("time")
    passed = rows["time"] <= low.times[low.middle]
    assert low.surviving[low.middle] == pytest.approx(
        np.prod((1 - rows["event"] / np.arange(100, 0, -1))[passed])
    )
    assert high.median < low.median
    assert figures(found.verdict)[0] == formats.percent(model.ledger_.loc["fused", "query"], 1)
    assert "Survival, by predicted risk" in model.report(tmp_path / "page.html", rows=False).read_text(
        "utf-8"
    )


def test_a_median_that_rests_on_the_last_row_is_not_reached():
    time = np.r_[np.arange(1.0, 41), np.arange(1.0, 81) / 10]
    y = pd.DataFrame({"time": time, "event": (time == 40) | (np.arange(120) >= 40)})
    x = np.r_[np.zeros(40), np.linspace(3, 4, 80)][:, None]
    low, *_, high = summary_of(kw.KernelSurvival(kernel=RBF, alpha=1.0, cv=2).fit(x, y)).behaviour.risk_groups
    assert (low.events, low.median) == (1, None) and high.median < 8


def test_counts_are_totalled_over_their_exposure(table):
    X = table[0].assign(years=np.linspace(0.5, 3, 300))
    counts = np.random.default_rng(0).poisson(X["years"] * X["size"] / 5)
    model = kw.KernelRegressor(kernel=RBF, alpha=1.0, cv=2, loss="poisson", exposure="years").fit(X, counts)
    found = summary_of(model)
    totals = [formats.number(float(side.sum())) for side in (model.oof_prediction_, counts)]
    assert "a total of {} against an actual {}".format(*totals) in found.verdict.sentences[0]
    for case in found.behaviour.cases:
        assert float(case.actual) == counts[X.index.get_loc(case.label)]


def test_a_quantile_is_judged_by_the_share_below_it(table):
    model = kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=2, loss="quantile", quantile=0.8).fit(*table)
    below = formats.percent((table[1] <= model.oof_prediction_).mean(), 1)
    assert f"had {below} of the actual" in summary_of(model, rows=False).verdict.sentences[0]


@pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
def test_prototypes_sit_on_the_clusters(tmp_path):
    generator = np.random.default_rng(0)
    side = np.arange(200) < 150
    X = pd.DataFrame(generator.normal(size=(200, 2)) + 20 * side[:, None], columns=["a", "b"])
    model = kw.KernelClassifier(kernel=RBF, solver=kw.solvers.Centers(2, max_epochs=10), cv=2)
    found = summary_of(model.fit(X, np.where(side, "far", "near"))).columns.prototypes
    assert found.nearest == [0.75, 0.25]
    assert found.answers[0] == "far" and all(float(values[0]) > 10 for values in found.columns.values())
    assert "Its prototypes" in model.report(tmp_path / "page.html", rows=True).read_text("utf-8")


def test_a_model_without_rows_still_has_its_baseline(table):
    model = kw.KernelRegressor(kernel=RBF, alpha=0.1, cv=2).fit(*table)
    expected = figures(summary_of(model, rows=False).verdict)[2]
    bare = replace(model.model_, training=None)
    assert figures(Verdict(bare, None))[1] == expected


def test_a_period_is_named():
    x = np.arange(120.0)[:, None]
    model = kw.KernelRegressor(kernel=kw.kernels.Spectral(4, periods={"x0": 12}), cv=2)
    assert summary_of(model.fit(x, np.sin(x[:, 0] * np.pi / 6)), rows=False).columns.periods == [
        "period 12 in x0"
    ]


def test_a_model_that_learned_nothing_says_so(table):
    model = kw.KernelRegressor(kernel=RBF, alpha=1.0, cv=2).fit(table[0][["noise"]], table[1])
    assert "not clearly better" in summary_of(model, rows=False).verdict.doubts[0]


def test_equal_values_stay_in_one_part():
    values = np.r_[np.zeros(70), np.arange(1, 31)]
    assert [len(part) for part in equal_parts(values, 5, 10)] == [80, 20]


@pytest.mark.parametrize(
    ("form", "value", "text"),
    [
        (formats.number, 32912.4, "32,912"),
        (formats.number, -0.04567, "−0.0457"),
        (formats.number, -0.0, "0"),
        (formats.number, np.nan, "–"),
        (formats.fixed, -1e-9, "0.000"),
        (formats.cell, 1995.0, "1995"),
        (formats.cell, 123456.7, "123,457"),
        (formats.cell, np.True_, "True"),
        (formats.cell, pd.NaT, "–"),
        (formats.cell, pd.Timestamp("2020-02-03"), "2020-02-03"),
        (formats.cell, ("a", 1), "('a', 1)"),
        (formats.cell, "a\u202eb\ud800", "a\\u202eb\\ud800"),
        (formats.cell, "x" * 50, "x" * 39 + "…"),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else None,
)
def test_formats(form, value, text):
    assert form(value) == text


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([-122.31, -122.34, -122.31, np.nan], ["−122.31", "−122.34", "−122.31", "–"]),
        ([25000.25, 25000.0], ["25,000.2", "25,000.0"]),
        (
            pd.to_datetime(["2020-01-01 09:00:01", "2020-01-01 09:00:02"]),
            ["2020-01-01 09:00:01", "2020-01-01 09:00:02"],
        ),
        (["a" * 30 + "-left", "a" * 30 + "-right", "b"], ["aaaa…aaa-left", "aaaa…aaa-right", "b"]),
    ],
)
def test_values_that_differ_look_different(values, texts):
    assert formats.cells(values, 16) == texts
