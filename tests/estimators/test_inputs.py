"""Whatever `fit` takes, the other methods take; and Python warns as the command line does."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernwright as kw

RNG = np.random.default_rng(0)
X = pd.DataFrame({"size": RNG.normal(size=60), "plan": RNG.choice(["monthly", "yearly"], 60)})
y = X["size"] + (X["plan"] == "monthly")
QUICK = {"kernel": kw.kernels.RBF(2.0), "alpha": 0.1, "cv": 2}


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor(**QUICK).fit(X, y)


@pytest.mark.parametrize(
    "table",
    [X.to_dict("records"), X.to_dict("list"), X.to_records(index=False), pl.from_pandas(X).lazy()],
    ids=["dicts", "dict", "records", "lazy"],
)
def test_other_tables_give_the_frames_model(model, table):
    other = kw.KernelRegressor(**QUICK).fit(table, y)
    np.testing.assert_array_equal(other.predict(table), model.predict(X))
    assert other.feature_names_in_.tolist() == ["size", "plan"]
    assert other.evaluate(X[:9].to_dict("records"), y[:9] + 1, by="plan")["by"][0]["segment"] == "monthly"


def test_one_dict_is_one_row(model):
    assert model.predict(X.iloc[3].to_dict()) == pytest.approx(model.predict(X[3:4]))
    with pytest.raises(kw.InputError, match="not a table"):
        model.predict({"size": [1, 2], "plan": ["monthly"]})


@pytest.mark.parametrize(
    "labels",
    [(y > 0.5).astype(object), pd.cut(y, 3), (y > 0.5).map({True: 1, False: "low"}), np.sign(y) / 2],
    ids=["object booleans", "bands", "mixed", "halves"],
)
def test_score_takes_the_labels_that_fit_takes(labels):
    fitted = kw.KernelClassifier(**QUICK).fit(X, labels)
    right = np.array([a == b for a, b in zip(fitted.predict(X), labels, strict=True)])
    assert fitted.score(X, labels) == right.mean() > 0.7
    assert fitted.score(X, labels.mask(X.index < 5)) == pytest.approx(right[5:].mean())
    assert fitted.score(X[:2], ["never", "seen"]) == 0


def test_a_regressor_scores_the_rows_that_have_a_target(model):
    assert model.score(X, y.mask(X.index < 5)) == pytest.approx(model.score(X[5:], y[5:]))


def test_numpys_numbers_serve_as_settings(model, tmp_path):
    settings = {"n_jobs": np.int64(1), "cv": np.int64(2), "random_state": np.int32(0)}
    kw.KernelRegressor(**QUICK | settings).fit(X, y).save(tmp_path / "m.kw")
    np.testing.assert_allclose(kw.load(tmp_path / "m.kw").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"plan": X["plan"].replace("monthly", "by the month")},
            "'plan' has a category that the model never",
        ),
        ({"size": np.nan}, "'size' has no value in any row"),
        ({"size": "12%"}, "'size' has percent signs"),
    ],
)
def test_a_table_unlike_the_training_table_is_warned_of_once(model, change, message):
    new = X.assign(**change)
    file = new.to_csv(index=False)
    for read in (
        lambda: new,
        lambda: kw.read_table(io.StringIO(file)),
        lambda: kw.read_table(io.StringIO(file), like=model),
    ):
        with pytest.warns(kw.KernwrightWarning, match=message) as caught:
            model.predict(read())
        assert len(caught) == 1
