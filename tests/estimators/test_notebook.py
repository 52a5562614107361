"""What someone in a notebook asks of a model: names, plots, "what if", and few warnings."""

import logging

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest

import kernwright as kw

QUICK = {"kernel": kw.kernels.RBF(3.0), "alpha": 0.1, "cv": 2}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(150, 6))).add_prefix("noise ")
X = X.assign(baths=RNG.integers(1, 4, 150), share=RNG.normal(size=150), town=RNG.choice(["ash", "elm"], 150))
Y = (100 + 20 * X["baths"] + 5 * X["share"] + RNG.normal(size=150)).rename("price")


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor(**QUICK).fit(X, Y)


def axes():
    return matplotlib.figure.Figure().subplots()


def test_importances_have_names_and_a_plot(model):
    assert model.importances_.index[:2].tolist() == ["baths", "share"]
    np.testing.assert_array_equal(model.importances_[X.columns], model.feature_importances_)
    ax = model.plot_importances(2, ax=axes())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["share", "baths"]
    assert [bar.get_width() for bar in ax.patches] == model.importances_[:2].tolist()[::-1]


def test_predicted_against_actual_is_of_held_out_rows_or_of_those_given(model):
    for given, predicted in (((), model.oof_prediction_), ((X, Y), model.predict(X))):
        points = model.plot_predictions(*given, ax=axes()).collections[0].get_offsets()
        np.testing.assert_allclose(points[points[:, 1].argsort()], np.c_[predicted, Y][Y.argsort()])
    classes = kw.KernelClassifier(**QUICK).fit(X, np.where(Y > 150, "dear", "fair"))
    assert classes.plot_predictions(ax=axes()).get_xlabel() == "predicted chance of dear"
    with pytest.raises(kw.InputError, match="both X and y"):
        model.plot_predictions(X)


def test_a_printed_ledger_hides_no_column(model):
    with pd.option_context("display.width", 30, "display.max_columns", 3):
        assert str(model.ledger_).splitlines()[0].split() == model.ledger_.columns.tolist()


def test_witnesses_lead_with_the_share_the_target_and_the_columns_that_matter(model):
    names = model.explain(X[:1]).witnesses.columns.tolist()
    assert names[:6] == ["row", "witness", "share", "target", "baths", "share (column)"]
    assert names[9:11] == ["similarity", "contribution"] and len(names) == 6 + X.shape[1]


@pytest.mark.parametrize("row", [X[:1], X.iloc[0], X.iloc[0].to_dict()], ids=["frame", "series", "dict"])
def test_what_if_gives_what_predict_would(model, row):
    found, changed = model.effect("baths", row=row, coverage=0.8), X.iloc[[0, 0, 0]].assign(baths=[1, 2, 3])
    assert (found.index.tolist(), found.columns.tolist()) == ([1, 2, 3], ["price", "lower", "upper"])
    np.testing.assert_allclose(found, np.c_[model.predict(changed), model.predict_interval(changed, 0.8)])


def test_what_if_takes_the_rows_own_value_or_those_listed(model):
    assert X["share"][0] in model.effect("share", 3, row=X[:1]).index
    assert model.effect("town", ["elm"], row=X[:1], coverage=None).shape == (1, 1)
    for wrong in (X[:2], 3):
        with pytest.raises(kw.InputError, match="one row"):
            model.effect("baths", row=wrong)


def test_a_fit_raises_one_warning_at_the_callers_line():
    wild, weight = Y.mask(Y.index == 3, 1e6), np.r_[1e4, np.ones(149)]
    with pytest.warns(kw.KernwrightWarning) as caught:
        model = kw.KernelRegressor(**QUICK).fit(X, wild, weight, eval_set=(X, wild))
    [warning] = caught
    assert warning.filename == __file__ and len(model.warnings_) > 1
    assert all(message in str(warning.message) for message in (*model.warnings_, "flatters it"))


def test_saving_logs_what_the_file_holds(model, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "kernwright"):
        model.save(tmp_path / "m.kw")
    assert "It holds its training rows" in caplog.text


def test_survival_is_unknown_past_the_follow_up(tmp_path):
    time = RNG.exponential(4 * np.exp(X["share"]))
    y = pd.DataFrame({"years": np.minimum(time, 5), "died": time < 5})
    for keep_rows in (True, False):
        kw.KernelSurvival(kernel="additive", cv=2, keep_rows=keep_rows).fit(X, y).save(tmp_path / "m.kw")
        curves = kw.load(tmp_path / "m.kw").predict_survival_function(X[:3], [1, 5, 5.1, 50])
        assert curves.isna().all().tolist() == curves.isna().any().tolist() == [False, False, True, True]


@pytest.mark.filterwarnings("ignore:Column 'patient_id' has a category")
def test_each_kind_of_row_is_recalibrated_and_asked_by_its_own_model():
    who, rng = np.arange(400) // 10, np.random.default_rng(0)
    table = pd.DataFrame({"patient_id": who, "dose": rng.normal(size=400)})
    y, old = table["dose"] + 3 * rng.normal(size=40)[who] + 0.3 * rng.normal(size=400), table.index % 2 == 0
    y[0] += 4  # Less than patients differ, but far from this patient's other visits.
    model = kw.KernelRegressor(kernel="rbf").fit(table[old], y[old])
    assert model.suspect_labels(1).index.tolist() == [0]
    noisy = model.recalibrate(table[~old], y[~old] + 5 * rng.normal(size=200))
    rows = table[1:3].assign(patient_id=[0, 99])
    before, after = (np.diff(each.predict_interval(rows))[:, 0] for each in (model, noisy))
    assert after[0] > 3 * before[0] and after[1] == before[1]
    found = model.effect("patient_id", [0, 99], row=rows[:1])
    np.testing.assert_allclose(found.iloc[:, 0], model.predict(rows.assign(dose=rows["dose"].iloc[0])))
