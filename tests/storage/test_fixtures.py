"""A model saved in each format version still opens, and predicts what it did. See docs/model-format.md."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import kernwright as kw
from kernwright.model.file.format import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
FIRST, SECOND = (runpy.run_path(str(FIXTURES / f"v{version}_records" / "make.py")) for version in (1, 2))
ANSWERS = {
    f"{path.parent.name}/{name}": said
    for path in sorted(FIXTURES.glob("*/answers.json"))
    for name, said in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_model_predicts_what_it_did(version):
    model = kw.load(FIXTURES / f"v{version}.kw")
    X, expected = (
        kw.read_table(FIXTURES / "homes.csv", like=model),
        kw.read_table(FIXTURES / f"v{version}.csv"),
    )
    tolerance = {"rtol": 0, "atol": 1e-3 * X["price"].std()}
    np.testing.assert_allclose(model.predict(X), expected["prediction"], **tolerance)
    evidence = model.explain(X[:5])
    np.testing.assert_allclose(
        evidence.base + np.ravel(evidence.contributions.sum(axis=1)), expected["prediction"][:5], **tolerance
    )


@pytest.mark.parametrize(("pattern", "count"), [("v1_records/*.kw", 37), ("v[12]_records/*.kw", 58)])
def test_the_tiny_models_hold_every_record_of_their_release(pattern, count):
    files = b"".join(path.read_bytes() for path in FIXTURES.glob(pattern))
    assert len(set(re.findall(rb'"record": \["(\w+)"', files))) == count


def calibrates_anew(model):
    """A regressor that keeps its held-out rows stores no intervals, so it gets them by today's method."""
    return isinstance(model, kw.KernelRegressor) and "calibrator" not in model.model_.summaries


@pytest.mark.parametrize("name", ANSWERS)
def test_a_tiny_old_model_says_what_it_did_and_can_be_saved_again(name, tmp_path):
    if name.endswith("embedding"):  # A fit downloads the encoder. Opening a model never does.
        adverts = SECOND["table"](80, 0)
        kernel = kw.kernels.Embedding(SECOND["SENTENCES"])
        kw.KernelRegressor(kernel=kernel).fit(adverts[["advert"]], adverts["size"])
    kw.load(FIXTURES / f"{name}.kw").save(tmp_path / "again.kw")
    model = kw.load(tmp_path / "again.kw")
    if name.startswith("v1"):
        found = FIRST["answers"](model, FIRST["table"](6, 2)[model.feature_names_in_])
    else:
        found = SECOND["answers"](model, SECOND["asked"](Path(name).name, model))
    for what, expected in ANSWERS[name].items():
        if isinstance(expected[0], str):
            assert found[what] == expected
        elif what == "predict_interval" and calibrates_anew(model):
            assert np.diff(found[what]).mean() == pytest.approx(np.diff(expected).mean(), rel=0.6)
        else:
            np.testing.assert_allclose(found[what], expected, rtol=1e-5, atol=1e-7, err_msg=what)


def test_an_old_threshold_stays_on_the_second_class_until_another_is_named():
    model = kw.load(FIXTURES / "v2_records" / "decision.kw")
    assert (model.pos_label_, model.threshold_) == ("legit", 0.25)
    assert model.with_threshold(costs=(1, 3), pos_label="fraud").pos_label_ == "fraud"
    assert kw.load(FIXTURES / "v2_records" / "tuned.kw").model_.tuned_for == "f1"


def test_an_old_model_of_series_opens_as_a_forecaster():
    model = kw.load(FIXTURES / "v2_records" / "series.kw")
    assert type(model) is kw.KernelForecaster and (model.series, model.horizon) == ("store", 3)
    assert model.forecast()["month"][:3].astype(str).tolist() == ["2021-05-01", "2021-06-01", "2021-07-01"]
    assert type(kw.load(FIXTURES / "v2_records" / "dated.kw")) is kw.KernelRegressor


@pytest.mark.parametrize("name", ["no_rows", "text_no_rows", "sparse"])
def test_an_old_model_without_rows_still_tests_for_drift(name):
    model = kw.load(FIXTURES / "v2_records" / f"{name}.kw")
    found = model.drift(X := SECOND["asked"](name, model))
    assert not found.drifted and found.predictions["batch"].item() == pytest.approx(model.predict(X).mean())
