"""Thresholds, the figures of decisions, and the headline, against scikit-learn on the same rows."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, model_selection

import kernwright as kw

QUICK = {"kernel": kw.kernels.RBF(2.0), "alpha": 1.0, "cv": 3}
FOLDS = model_selection.KFold(3)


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


def test_the_headline_follows_the_rare_class_or_else_accuracy():
    first = kw.KernelClassifier(**QUICK).fit(X, y.map({"Yes": "bad", "No": "good"}))
    assert "rows where churn is bad" in first.expected_error()
    assert "gets tenure right" in kw.KernelClassifier(**QUICK).fit(X, X["tenure"] > 0).expected_error()


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        ("fraud", "legit", "fraud"),
        ("spam", "ham", "spam"),
        (2, 1, 2),
        (0, 1, 1),
        (-1, 1, 1),
        ("no", "Yes", "Yes"),
        (False, True, True),
    ],
)
def test_the_class_of_interest_is_one_true_or_yes_or_else_the_rarer(rare, common, positive):
    labels = y.map({"Yes": rare, "No": common})
    assert kw.KernelClassifier(**QUICK).fit(X, labels).pos_label_ == positive


@pytest.mark.parametrize(("names", "given"), [(("fraud", "legit"), None), ((0, 1), 0)])
def test_a_first_class_of_interest_mirrors_a_second(tmp_path, names, given):
    old, new = (labels.map({"Yes": names[0], "No": names[1]}) for labels in (y, TRUTH))
    fitted = kw.KernelClassifier(pos_label=given, **QUICK | {"cv": FOLDS}).fit(X, old)
    fitted.with_threshold(costs=(1, 10)).save(tmp_path / "m.kw")
    first = kw.load(tmp_path / "m.kw")
    second = kw.KernelClassifier(**QUICK | {"cv": FOLDS}).fit(X, y).with_threshold(costs=(1, 10))
    assert first.classes_.tolist() == list(names) and first.pos_label_ == names[0]
    np.testing.assert_allclose(first.predict_proba(NEW)[:, 0], second.predict_proba(NEW)[:, 1], atol=0.02)
    np.testing.assert_array_equal(first.predict(NEW) == names[0], first.predict_proba(NEW)[:, 0] >= 1 / 11)
    found, expected = first.evaluate(NEW, new, by="plan"), second.evaluate(NEW, TRUTH, by="plan")
    assert found["recall"] == pytest.approx(expected["recall"], abs=0.03) and found["recall"] > 0.8
    assert found["by"][0]["actual"] == expected["by"][0]["actual"]
    for seen in (first.reasons(NEW[:40]), first.explain(NEW[:40])):
        assert set(seen.target) == {names[0]}
    assert np.corrcoef(first.reasons(NEW[:40]).values[:, 0], NEW["tenure"][:40])[0, 1] < -0.8
    page = first.report(tmp_path / "m.html").read_text("utf-8")
    assert set(re.findall(r"catches ([\d.]+%)", page)) == {f"{first.thresholds().loc[1 / 11, 'recall']:.1%}"}
    assert f"average chance of “{names[0]}”" in page
    session = pytest.importorskip("onnxruntime").InferenceSession(
        first.export_onnx(tmp_path / "m.onnx", True)
    )
    [served] = session.run(["prediction"], {name: NEW[name].to_numpy() for name in NEW})
    np.testing.assert_array_equal(served, first.predict(NEW))


@pytest.mark.parametrize(("given", "way"), [(None, "rises"), ("fraud", "falls")])
def test_monotone_follows_a_class_that_is_named_and_says_what_it_means(given, way):
    settings = {"kernel": "additive", "cv": 2, "monotone": {"tenure": -1}, "pos_label": given}
    model = kw.KernelClassifier(**settings).fit(X, y.map({"Yes": "fraud", "No": "legit"}))
    steps = model.effect("tenure")["fraud"].diff().dropna()
    assert (steps * (1 if way == "rises" else -1) >= -1e-9).all()
    assert f"The chance of 'fraud' only {way} with 'tenure'." in model.notes_


def test_a_tuned_threshold_claims_no_skill_on_noise():
    claimed, chosen = [], []
    for rng in map(np.random.default_rng, range(12)):
        x, labels = rng.normal(size=(200, 4)), np.arange(200) < 30
        model = kw.KernelClassifier(threshold="f1", **QUICK).fit(x, labels)
        line = model.thresholds().loc[model.threshold_]
        assert f"catches {line['recall']:.1%}" in model.expected_error()
        claimed.append(line["f1"])
        chosen.append(metrics.f1_score(labels, model.oof_prediction_[:, 1] >= model.threshold_))
    assert np.mean(claimed) < 2 * 0.15 / 1.15 < np.mean(chosen)  # No rule on noise beats flagging every row.


def test_a_positive_target_has_a_percentage_error():
    old, new = (np.exp(it["tenure"]) for it in (X, NEW))
    model, weight = kw.KernelRegressor(**QUICK).fit(X, old), 1 + np.arange(400) % 3
    expected = metrics.mean_absolute_percentage_error(new, model.predict(NEW), sample_weight=weight)
    assert model.evaluate(NEW, new, weight)["mape"] == pytest.approx(expected)
    assert "mape" not in model.evaluate(NEW, new - 1)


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
