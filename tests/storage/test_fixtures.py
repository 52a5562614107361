"""A model saved in each format version still opens, and predicts what it did. See docs/model-format.md."""

from pathlib import Path

import numpy as np
import pytest

import kernwright as kw
from kernwright.storage.file import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"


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
