import copy

import numpy as np
import pytest

import kernwright as kw
from kernwright.edit.summary import summarized


@pytest.fixture
def bare(case, tmp_path):
    """The model of learned centers, saved and loaded without its rows."""
    model = copy.copy(case("centers")[0])
    data = model.model_.training.data
    model.model_ = summarized(model.model_, data)
    model.save(tmp_path / "m.kw")
    return kw.load(tmp_path / "m.kw")


def test_intervals_and_abstention_outlive_the_rows(case, bare):
    *_, X, y = case("centers")
    ends = bare.predict_interval(X)
    assert ((ends[:, 0] <= y) & (y <= ends[:, 1])).mean() == pytest.approx(0.92, abs=0.05)
    assert bare.abstain(X).mean() <= 0.03
    for change in ({"a": 1000 * X.a}, {"colour": "mauve"}, {"a": 1.2, "twin": 2.8}):
        assert bare.abstain(X.assign(**change)).mean() > 0.95


def test_columns_are_probed_with_made_up_rows(case, bare):
    model, X, *_ = case("centers")
    np.testing.assert_allclose(bare.feature_importances_, model.feature_importances_, atol=0.05)
    made_up = bare.reasons(X[:1], reference=200).reference
    assert made_up.a.corr(made_up.twin) > 0.95
    assert made_up.merge(X, on=["a", "b", "idle"]).empty


def test_what_needs_rows_is_refused(case, bare):
    X = case("centers")[1]
    with pytest.raises(kw.InputError, match="keeps no training rows"):
        bare.without(rows=["r1"])
    with pytest.raises(kw.InputError, match="keeps no training rows"):
        bare.suspect_labels()
    with pytest.raises(kw.InputError, match="Call recalibrate"):
        bare.without(centers=[1]).predict_interval(X)
