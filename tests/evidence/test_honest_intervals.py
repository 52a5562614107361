"""Intervals and scores at the edges: past the rows, in odd units, and after the worst rows are removed."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import kernwright as kw
from kernwright.kernels import RBF, Leaf

TREES = {"kernel": Leaf(150, max_leaves=8, learning_rate=0.2), "solver": "boosting", "cv": 2}
EXACT = {"kernel": RBF(1.5), "alpha": 0.3, "cv": 2}
LINE = pd.DataFrame({"x": np.linspace(0, 100, 200)})
BEYOND = pd.DataFrame({"x": [-20.0, 50, 120, 150]})


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return (low <= y) & (y <= high)


def test_a_line_goes_on_past_its_last_row(tmp_path):
    kw.KernelRegressor(**TREES).fit(LINE, 3 * LINE.x + 100).save(tmp_path / "m.kw")
    model, truth = kw.load(tmp_path / "m.kw"), 3 * BEYOND.x + 100
    np.testing.assert_allclose(predicted := model.predict(BEYOND), truth, atol=12)
    assert covered(model, BEYOND, truth)[[0, 2, 3]].all()
    told = model.explain(BEYOND)
    np.testing.assert_allclose(told.base + told.contributions.sum(axis=1), predicted)
    session = onnxruntime.InferenceSession(model.export_onnx(tmp_path / "m.onnx", rows=True))
    np.testing.assert_allclose(session.run(["prediction"], {"x": BEYOND.x.to_numpy()})[0], predicted)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_trend_is_not_carried_by_a_slip_in_one_of_two_columns_that_move_together(sign, tmp_path):
    X = LINE.assign(twin=sign * (LINE.x + np.random.default_rng(0).normal(0, 5, len(LINE))))
    kw.KernelRegressor(**TREES).fit(X, 3 * X.x).save(tmp_path / "m.kw")
    model, new = (
        kw.load(tmp_path / "m.kw"),
        pd.DataFrame({"x": [150.0, 950], "twin": [sign * 150.0, sign * 95]}),
    )
    both, slip = predicted = model.predict(new)
    assert 400 < both < 460
    assert slip == pytest.approx(295, abs=10)
    session = onnxruntime.InferenceSession(model.export_onnx(tmp_path / "m.onnx", rows=True))
    np.testing.assert_allclose(
        session.run(["prediction"], dict(zip(new, new.to_numpy().T.copy(), strict=True)))[0], predicted
    )


def test_a_curve_that_levels_off_stays_flat_and_its_interval_grows_with_distance():
    model = kw.KernelRegressor(**TREES).fit(LINE, LINE.x.clip(upper=80) + np.sin(7 * LINE.x))
    np.testing.assert_allclose(model.predict(BEYOND[2:]), 80, atol=2)
    widths = np.diff(model.predict_interval(BEYOND[1:]))[:, 0]
    assert widths[2] > 1.5 * widths[1] > 3 * widths[0]


@pytest.mark.parametrize(("unit", "offset"), [(1e-10, 0), (1e-12, 1e-10), (1.0, 1e12)])
def test_intervals_follow_the_targets_units(table, unit, offset):
    X, ys = table(150, 0)
    y = ys["number"] + 20
    plain, odd = (kw.KernelRegressor(**EXACT).fit(X, it).predict_interval(X) for it in (y, y * unit + offset))
    np.testing.assert_allclose((odd - offset) / unit, plain, atol=0.15)


def test_negative_predictions_of_a_positive_target_are_warned_of():
    X = np.random.default_rng(0).normal(size=(150, 2))
    with pytest.warns(kw.KernwrightWarning, match="never negative.*loss='gamma'"):
        kw.KernelRegressor(kernel="linear", cv=2).fit(X, np.exp(1.5 * X[:, 0]))


@pytest.mark.parametrize("classes", [False, True])
def test_removing_the_suspects_does_not_flatter_the_model(classes, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3300, 2))
    y = X[:, 0] + rng.normal(size=3300)
    y = (y > 0).astype(int) if classes else y
    edited = model = (kw.KernelClassifier if classes else kw.KernelRegressor)(**EXACT).fit(X[:300], y[:300])
    for _ in range(2):
        edited.without(rows=edited.suspect_labels(15).index).save(tmp_path / "m.kw")
        edited = kw.load(tmp_path / "m.kw")
    claimed, met = (
        [it.ledger_.error["fused"] for it in (model, edited)],
        [it.evaluate(X[300:], y[300:])["error"] for it in (model, edited)],
    )
    assert claimed[1] / claimed[0] > 0.97 * min(1, met[1] / met[0])
    assert "still count them" in edited.warnings_[-1]
    before, after = (
        m.predict_set(X[300:])[np.arange(3000), y[300:]] if classes else covered(m, X[300:], y[300:])
        for m in (model, edited)
    )
    assert after.mean() > min(before.mean(), 0.915) - 0.025
