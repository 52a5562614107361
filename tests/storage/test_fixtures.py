"""A model saved in each format version still opens, and predicts what it did. See docs/model-format.md."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import kernwright as kw
from kernwright.storage.file import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
RECORDS = FIXTURES / "v1_records"
MAKER = runpy.run_path(str(RECORDS / "make.py"))
ANSWERS = json.loads((RECORDS / "answers.json").read_text())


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


def test_the_tiny_models_hold_every_record_of_version_1():
    files = b"".join(path.read_bytes() for path in RECORDS.glob("*.kw"))
    assert len(set(re.findall(rb'"record": \["(\w+)"', files))) == 37


@pytest.mark.parametrize("name", ANSWERS)
def test_a_tiny_old_model_says_what_it_did_and_can_be_saved_again(name, tmp_path):
    kw.load(RECORDS / f"{name}.kw").save(tmp_path / "again.kw")
    model = kw.load(tmp_path / "again.kw")
    found = MAKER["answers"](model, MAKER["table"](6, 2)[model.feature_names_in_])
    for what, expected in ANSWERS[name].items():
        if isinstance(expected[0], str):
            assert found[what] == expected
        else:
            np.testing.assert_allclose(found[what], expected, rtol=1e-5, atol=1e-7, err_msg=what)
