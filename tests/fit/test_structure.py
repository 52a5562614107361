"""Entities, later dates and copies are found without a flag, and each row gets the model of its kind."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.data.rows.targets import read_targets
from kernwright.fit.settings import Settings
from kernwright.fit.structure import find_structure

pytestmark = pytest.mark.filterwarnings("ignore:Column 'patient_id' has a category")


def visits(patients, seed, first=0):
    """Five visits of each patient, whose own effect is three times the noise."""
    rng, who = np.random.default_rng(seed), np.arange(5 * patients) // 5
    X = pd.DataFrame({"patient_id": first + who, "dose": rng.normal(size=len(who))})
    for name, mean, spread in (("age", 55, 12), ("height", 170, 9), ("weight", 75, 12)):
        X[name] = rng.normal(mean, spread, patients).round()[who]
    return X, X["dose"] + rng.normal(size=patients)[who] + 0.3 * rng.normal(size=len(who))


def walk(n, seed=0):
    y = np.random.default_rng(seed).normal(size=n).cumsum()
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=n)}), y


def found(X, y, **settings):
    table = Settings(**settings).read(X, read_targets("regression", y), None, None)
    structure = find_structure(table, copies_only=False)
    time = None if structure.time is None else table.data.features[structure.time].column
    return structure.entities and structure.entities.name, time


@pytest.fixture(scope="module")
def clinic():
    X, y = visits(70, 0)
    later = X.index % 5 == 4
    return kw.KernelRegressor(kernel="in_context").fit(X[~later], y[~later]), X[later], y[later]


@pytest.mark.parametrize("name", ["patient_id", "Subject", "customerNo", "chick"])
def test_an_entity_is_found_by_its_name_or_by_its_layout(name):
    X, y = visits(60, 0)
    assert found(X.rename(columns={"patient_id": name}), y) == (f"new values of {name!r}", None)


def test_an_ignored_id_and_constant_attributes_show_an_entity_too():
    X, y = visits(60, 0)
    X = X.sample(frac=1, random_state=0)
    assert found(X, y[X.index], ignore="patient_id")[0] == "new values of 'patient_id'"
    assert found(X.drop(columns="patient_id"), y[X.index])[0].startswith("new entities, as told by")


@pytest.mark.parametrize("spelling", [None, "%Y%m%d", "count"])
def test_a_time_is_found_however_it_is_written(spelling):
    X, y = walk(300)
    if spelling:
        X["day"] = np.arange(300) if spelling == "count" else X["day"].dt.strftime(spelling).astype(int)
    X = X.sample(frac=1, random_state=0)
    assert found(X, y[X.index]) == (None, "day")


@pytest.mark.parametrize("seed", range(4))
def test_a_birth_date_a_region_a_type_and_an_idle_id_or_date_trigger_nothing(seed):
    rng = np.random.default_rng(seed)
    age, region, kind = rng.uniform(20, 80, 500), rng.integers(12, size=500), rng.integers(40, size=500)
    X = pd.DataFrame({"birth_date": pd.Timestamp("2020") - pd.to_timedelta((365 * age).round(), "D")})
    X = X.assign(region=[f"r{k}" for k in region], product_type=[f"p{k}" for k in kind])
    X = X.assign(clerk_id=rng.integers(50, size=500), sold=pd.date_range("2021", periods=500))
    y = age / 20 + rng.normal(size=12)[region] + rng.normal(size=40)[kind] + rng.normal(size=500)
    assert found(X, y) == (None, None)


def test_a_plain_table_gets_the_model_that_its_folds_alone_would_give():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=200), "user_id": np.arange(200) // 4})
    y = X["x"] + rng.normal(size=200)
    automatic, told = (kw.KernelRegressor(kernel="rbf", cv=cv).fit(X, y) for cv in ("auto", 5))
    np.testing.assert_array_equal(automatic.predict(X), told.predict(X))


def test_the_headline_is_met_on_new_patients_and_the_familiar_line_on_known_ones(clinic):
    model, X, y = clinic
    errors = model.ledger_["error"]
    assert errors["fused"] == pytest.approx(model.evaluate(*visits(400, 1, first=100))["error"], rel=0.2)
    assert errors["familiar rows"] == pytest.approx(model.evaluate(X, y)["error"], rel=0.3)
    assert errors["familiar rows"] < 0.6 * errors["fused"]
    for said in (model.notes_[0], model.expected_error()):
        assert "is for new values of 'patient_id'; for familiar rows it is" in said


def test_each_row_of_a_mixed_batch_gets_the_answers_of_its_kind(clinic, tmp_path):
    model, known, _ = clinic
    X = pd.concat([known[:4], visits(1, 2, first=100)[0][:4]]).iloc[[0, 4, 5, 1, 2, 6, 3, 7]]
    model.save(tmp_path / "m.kw")
    model, is_new = kw.load(tmp_path / "m.kw"), X["patient_id"].to_numpy() >= 100
    predicted, widths = model.predict(X), np.diff(model.predict_interval(X))[:, 0]
    np.testing.assert_allclose(predicted, [model.predict(X[k : k + 1])[0] for k in range(8)], atol=1e-4)
    assert widths[is_new].mean() > 1.5 * widths[~is_new].mean()
    seen, reasons = model.explain(X, top=2), model.reasons(X)
    np.testing.assert_allclose(seen.base + seen.contributions.sum(axis=1), predicted, atol=1e-4)
    np.testing.assert_allclose(reasons.base_values + reasons.values.sum(axis=1), predicted, atol=1e-4)
    first = seen.witnesses.groupby("row").first()
    assert (first["patient_id"] == X["patient_id"].to_numpy())[~is_new].all()


def test_edits_reach_every_variant_and_change_who_is_familiar(clinic):
    model, known, _ = clinic
    X, y = visits(1, 3, first=100)
    X.index = y.index = range(1000, 1005)
    added = model.with_rows(X[:4], y[:4] + 3)
    assert added.predict(X[4:]) > model.predict(X[4:]) + 1
    width = [
        np.diff(each.predict_interval(known[:1])).item() for each in (model, model.without(rows=range(4)))
    ]
    assert width[1] > 1.3 * width[0]


def test_later_dates_are_scored_forward_and_dates_within_the_span_are_interpolated():
    X, y = walk(400)
    inside = np.arange(400) % 5 == 2
    model = kw.KernelRegressor(kernel="in_context").fit(X[~inside], y[~inside])
    assert "later values of 'day'" in model.notes_[0]
    assert model.ledger_.error["fused"] > 3 > 1.2 > model.evaluate(X[inside], y[inside])["error"]


@pytest.mark.parametrize("told", [{"cv": 5}, {"time": "dose"}, {"groups": np.arange(300)}])
def test_the_users_own_split_overrides_what_would_be_found(told):
    groups = told.pop("groups", None)
    model = kw.KernelRegressor(kernel="rbf", **told).fit(*visits(60, 0), groups=groups)
    assert "familiar rows" not in model.ledger_.index and model.ledger_.index[-1] == "fused"


def test_a_copy_of_a_training_row_is_remembered_and_a_new_row_is_not_overclaimed():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 4)).round(1), rng.integers(3, size=150)
    rows = np.r_[np.arange(150), rng.integers(150, size=200)]
    model = kw.KernelClassifier().fit(X[rows], y[rows])
    assert model.ledger_["query"]["fused"] < 0.05
    assert model.predict_proba(X)[np.arange(150), y].mean() > 0.9
    assert model.predict_proba(rng.normal(size=(200, 4))).max(1).mean() < 0.5


@pytest.mark.parametrize(("effect", "matters"), [(1.0, True), (0.0, False)])
def test_an_id_matters_only_if_its_rows_share_an_effect(effect, matters):
    rng, patient = np.random.default_rng(0), np.arange(320) // 5
    X = pd.DataFrame({"patient_id": patient, "age": rng.uniform(30, 80, 64).round()[patient]})
    X["dose"] = rng.normal(size=320)
    y = 0.03 * X.age + 0.5 * X.dose + effect * rng.normal(size=64)[patient] + 0.3 * rng.normal(size=320)
    table = Settings(task="regression").read(X, read_targets("regression", y), None, None)
    assert (find_structure(table, copies_only=False).entities is not None) == matters
