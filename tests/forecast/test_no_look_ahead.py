"""Changing the future moves no earlier held-out prediction."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.KernwrightWarning")


def changed(y, late):
    """Other values, of another scale, sign and season."""
    return np.where(late, 30 * np.cos(np.arange(len(y)) * np.pi / 2) - 3 * y, y)


@pytest.mark.parametrize(
    ("numbered", "first", "settings"),
    [
        (False, 54, {"kernel": "auto", "cv": "auto"}),
        (False, 48, {"loss": "quantile"}),
        (True, 46, {}),
    ],
)
def test_a_forecast_knows_no_value_after_its_origin(fit, sales, numbered, first, settings):
    frame = sales[sales["store"] < "s2"]
    period = frame.groupby("store").cumcount()
    frame = frame.assign(month=period) if numbered else frame
    models = [
        fit(it, **settings) for it in (frame, frame.assign(sold=changed(frame["sold"], period >= first)))
    ]
    origins = models[0].model_.panel.examples.index.origin[models[0].model_.kept.held_out.rows]
    before, after = (model._held_out()[0] for model in models)
    early = origins < first
    assert early.sum() > 30
    np.testing.assert_allclose(after[early], before[early], rtol=1e-9)


@pytest.mark.parametrize(
    ("settings", "targets"),
    [
        ({"kernel": "auto"}, lambda y: y),
        ({"loss": "huber"}, lambda y: y),
        ({"loss": "poisson", "gap": 3}, np.abs),
        ({}, lambda y: np.c_[y, np.sin(np.arange(len(y))) + y.clip(0, 12)]),
        ({"pos_label": True}, lambda y: y > 10),
    ],
    ids=["default", "huber", "poisson", "two targets", "classes"],
)
def test_a_row_in_time_knows_no_later_target(settings, targets):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=150), "warmth": rng.normal(size=150)})
    y = 10 + X["warmth"].to_numpy() + np.sin(np.arange(150) * 2 * np.pi / 7) + rng.normal(0, 0.5, 150)
    kind = kw.KernelClassifier if "pos_label" in settings else kw.KernelRegressor
    model = kind(**{"kernel": ["linear", kw.kernels.RBF(2.0)], "time": "day", "cv": 3} | settings)
    before, after = (model.fit(X, targets(it)).oof_prediction_ for it in (y, changed(y, X.index >= 110)))
    assert np.isfinite(before[40:110]).all()
    np.testing.assert_allclose(after[:110], before[:110], rtol=1e-9)
