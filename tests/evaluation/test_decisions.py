"""Thresholds, the figures of decisions, and the headline, against scikit-learn on the same rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import kernwright as kw

QUICK = {"kernel": kw.kernels.RBF(2.0), "alpha": 1.0, "cv": 3}


def customers(seed, n=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"tenure": rng.normal(size=n), "plan": rng.choice(["monthly", "yearly"], n)})
    odds = np.exp(-2.5 - 1.5 * X["tenure"] + 1.5 * (X["plan"] == "monthly"))
    return X, pd.Series(np.where(rng.random(n) < odds / (1 + odds), "Yes", "No"), name="churn")


(X, y), (NEW, TRUTH) = customers(0), customers(1)


@pytest.fixture(scope="module")
def model():
    return kw.KernelClassifier(**QUICK).fit(X, y)


def test_each_line_is_that_thresholds_confusion_on_the_held_out_rows():
    weight = 1 + np.arange(len(y)) % 3
    model = kw.KernelClassifier(**QUICK).fit(X, y, weight)
    table = model.thresholds(costs={"miss": 5, "false_alarm": 2})
    assert table.attrs["rows"] == len(y) and 2 / 7 in table.index
    for cut in (0.05, 0.3, 0.5):
        pair = (y == "Yes", model.oof_prediction_[:, 1] >= cut)
        (_, alarms), (misses, caught) = metrics.confusion_matrix(*pair, sample_weight=weight)
        scores = (metrics.precision_score, metrics.recall_score, metrics.f1_score, metrics.accuracy_score)
        expected = [(caught + alarms) / weight.sum(), caught, alarms, misses]
        expected += [
            *(it(*pair, sample_weight=weight) for it in scores),
            (2 * alarms + 5 * misses) / weight.sum(),
        ]
        np.testing.assert_allclose(table.loc[cut], expected)


def test_a_new_threshold_moves_the_decision_alone_and_is_saved(model, tmp_path):
    model.with_threshold(0.2).save(tmp_path / "m.kw")
    moved, chances = kw.load(tmp_path / "m.kw"), model.predict_proba(NEW)
    assert (moved.threshold_, moved.get_params()["threshold"], model.threshold_) == (0.2, 0.2, 0.5)
    np.testing.assert_array_equal(moved.predict_proba(NEW), chances)
    np.testing.assert_array_equal(moved.predict(NEW) == "Yes", chances[:, 1] >= 0.2)
    assert moved.without(rows=[0]).threshold_ == 0.2
    assert (
        model.with_threshold("f1").threshold_
        == kw.KernelClassifier(threshold="f1", **QUICK).fit(X, y).threshold_
    )


@pytest.mark.parametrize(
    "costs", [(1, 4), {"miss": 4, "false_alarm": 1}, {"false_positive": 1, "false_negative": 4}]
)
def test_costs_give_the_threshold_at_which_both_choices_cost_the_same(model, costs):
    assert model.with_threshold(costs=costs).threshold_ == 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "one of the two"),
        ({"threshold": 0.3, "costs": (1, 2)}, "one of the two"),
        ({"threshold": 30}, "between 0 and 1"),
        ({"costs": (1, 0)}, "two numbers above 0"),
        ({"costs": {"miss": 1, "hit": 2}}, "two numbers above 0"),
        ({"costs": 5}, "two numbers above 0"),
    ],
)
def test_a_bad_decision_is_refused(model, arguments, message):
    with pytest.raises(kw.InputError, match=message):
        model.with_threshold(**arguments)


def test_a_model_without_rows_takes_a_threshold_but_has_no_table():
    bare = kw.KernelClassifier(kernel="additive", cv=2, keep_rows=False).fit(X, y)
    assert bare.with_threshold(costs=(1, 3)).threshold_ == 0.25
    for ask in (bare.thresholds, lambda: bare.with_threshold("f1")):
        with pytest.raises(kw.InputError, match="keeps no held-out rows"):
            ask()


def test_evaluate_judges_the_decisions_at_the_models_threshold(model):
    moved, actual = model.with_threshold(0.3), TRUTH == "Yes"
    chances, found = model.predict_proba(NEW)[:, 1], moved.evaluate(NEW, TRUTH)
    expected = {
        "precision": metrics.precision_score(actual, chances >= 0.3),
        "recall": metrics.recall_score(actual, chances >= 0.3),
        "f1": metrics.f1_score(actual, chances >= 0.3),
        "flagged": np.mean(chances >= 0.3),
        "pr_auc": metrics.average_precision_score(actual, chances),
        "lift": actual[np.argsort(-chances)[:40]].mean() / actual.mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_more_classes_are_averaged_and_have_no_threshold():
    old, new = (labels.mask(rows["tenure"] > 1, "Loyal") for rows, labels in ((X, y), (NEW, TRUTH)))
    three = kw.KernelClassifier(**QUICK).fit(X, old)
    assert three.evaluate(NEW, new)["f1"] == pytest.approx(
        metrics.f1_score(new, three.predict(NEW), average="macro")
    )
    for ask in (three.thresholds, lambda: three.with_threshold(0.3)):
        with pytest.raises(kw.InputError, match="needs two classes"):
            ask()


def test_the_headline_is_the_catch_at_the_models_threshold(model):
    line, said = model.thresholds().loc[0.3], model.with_threshold(0.3).expected_error()
    assert f"catches {line['recall']:.1%} of the rows where churn is Yes" in said
    assert (
        f"right about {line['precision']:.1%}" in said and f"right {line['accuracy']:.1%} of the time" in said
    )
    assert f"ROC curve of {metrics.roc_auc_score(y, model.oof_prediction_[:, 1]):.3f}" in said
    assert "flags no row" in model.with_threshold(0.9999).expected_error()
    assert "also chose the threshold" in model.with_threshold("f1").expected_error()


def test_the_headline_follows_the_rare_class_or_else_accuracy():
    first = kw.KernelClassifier(**QUICK).fit(X, y.map({"Yes": "bad", "No": "good"}))
    assert "rows where churn is bad" in first.expected_error()
    assert "gets tenure right" in kw.KernelClassifier(**QUICK).fit(X, X["tenure"] > 0).expected_error()


def test_several_targets_each_have_an_error_in_their_own_units():
    old, new = (pd.DataFrame({"a": np.sin(it["tenure"]), "b": 1e4 * it["tenure"] ** 2}) for it in (X, NEW))
    model = kw.KernelRegressor(**QUICK).fit(X, old)
    found = model.evaluate(NEW, new)["targets"]
    expected = metrics.root_mean_squared_error(new, model.predict(NEW), multioutput="raw_values")
    np.testing.assert_allclose([found["a"]["rmse"], found["b"]["rmse"]], expected)
    a, b = metrics.root_mean_squared_error(old, model.oof_prediction_, multioutput="raw_values")
    assert f"misses a by about {a:.3g} and b by about {b:,.0f}" in model.expected_error()


@pytest.mark.filterwarnings("ignore:Column 'plan' has a category")
def test_each_reason_has_its_value_in_words(model):
    rows = pd.DataFrame({"tenure": [1.5, np.nan], "plan": ["monthly", "weekly"]})
    top = model.reasons(rows, target="Yes").top.sort_values(["row", "column"])
    assert top["text"].tolist() == ["plan = monthly", "tenure = 1.5", "plan = weekly", "tenure is missing"]
