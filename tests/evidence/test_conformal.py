import numpy as np
import pandas as pd
import pytest
import torch

import kernwright as kw
from kernwright.uncertainty.conformal import SetCalibrator, held_out_distribution


def covered(ends, y):
    return (ends[..., 0] <= np.asarray(y)) & (np.asarray(y) <= ends[..., 1])


@pytest.mark.parametrize(
    "kind", ["default", "exact", "two targets", "cells", "centers", "features", "counts"]
)
def test_intervals_cover_new_rows(case, kind):
    model, _, _, X, y = case(kind)
    ends = model.predict_interval(X)
    assert ends.shape == (*y.shape, 2)
    assert covered(ends, model.predict(X).round() if kind == "counts" else model.predict(X)).all()
    expected = 0.95 if kind == "counts" else 0.91  # An interval of whole numbers holds more than was asked.
    assert covered(ends, y).mean(0) == pytest.approx(expected, abs=0.05)


def test_intervals_widen_with_the_noise_and_the_level(case):
    model, _, _, X, y = case("exact")
    usual, half = model.predict_interval(X), model.predict_interval(X, 0.5)
    width = np.diff(usual)[:, 0]
    assert width[X.a > 2.6].mean() > 2 * width[X.a < 1.4].mean()
    assert (usual[:, 0] < half[:, 0]).all() and (half[:, 1] < usual[:, 1]).all()
    assert covered(half, y).mean() == pytest.approx(0.5, abs=0.08)
    np.testing.assert_allclose(model.predict_interval(X[7:8]), usual[7:8])
    assert model.predict_interval(X[:0]).shape == (0, 2)


def test_intervals_lean_toward_a_long_tail():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 1))
    y = X[:, 0] + rng.exponential(size=2400) ** 2
    model = kw.KernelRegressor(kernel="rbf", loss="quantile", quantile=0.2, cv=2).fit(X[:400], y[:400])
    ends, predicted = model.predict_interval(X[400:]), model.predict(X[400:])
    assert (ends[:, 1] - predicted).mean() > 3 * (predicted - ends[:, 0]).mean()
    assert covered(ends, y[400:]).mean() == pytest.approx(0.9, abs=0.06)


def test_counts_get_no_negative_end_and_scale_with_exposure(case):
    model, X, y, new, _ = case("counts")
    short, long = (model.predict_interval(new.assign(years=years)) for years in (0.2, 2.0))
    assert short.min() == 0
    assert long[:, 1].mean() > 3 * short[:, 1].mean()
    plain = kw.KernelRegressor(kernel="linear", cv=2).fit(X, y)
    assert plain.predict(new).min() < 0 == plain.predict_interval(new).min()


def test_intervals_stop_at_a_cap_that_many_targets_hold(table):
    X, ys = table(200, 0)
    model = kw.KernelRegressor(kernel="rbf", cv=2).fit(X, ys["number"].clip(upper=1.5))
    below = model.predict(X) < 1.5
    assert model.predict_interval(X)[below, 1].max() == 1.5


def test_a_constant_target_has_an_interval_of_no_width(table):
    X, _ = table(40, 0)
    ends = kw.KernelRegressor(kernel="rbf", cv=2).fit(X, np.full(40, 2.5)).predict_interval(X)
    np.testing.assert_allclose(ends, 2.5)


def test_with_time_no_later_error_shapes_an_earlier_rows_distribution(monkeypatch):
    # With a second machine, later errors would move the weights, which the signals take as they ship.
    monkeypatch.setattr("kernwright.fit.plan._naive_members", lambda *_, **__: [])
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"t": np.arange(1500), "x": rng.normal(size=1500)})
    y = 3 * np.sin(X.x) + rng.normal(size=1500) * np.where(X.t < 200, 0.1, 1)
    folds = [(np.arange(300), np.arange(300, 500))]

    def fit(y):
        return kw.KernelRegressor(kernel="rbf", time="t", cv=folds).fit(X[:500], y[:500])

    model = fit(y)
    hits = covered(model.predict_interval(X[500:]), y[500:])
    assert min(hits[:200].mean(), hits[-200:].mean()) > 0.85  # Far ahead, this kernel falls back to the mean.
    (at, before), (_, after) = (held_out_distribution(m.model_) for m in (model, fit(y + 50 * (X.t >= 460))))
    early = model.model_.kept.query.times[at] < 460
    torch.testing.assert_close(before.table[early], after.table[early])


@pytest.mark.parametrize("kind", ["default classes", "two classes"])
def test_sets_cover_new_rows(case, kind):
    model, _, _, X, y = case(kind)
    sets = model.predict_set(X)
    assert sets.dtype == bool and sets.shape == (len(X), len(model.classes_))
    assert sets[np.arange(len(y)), np.searchsorted(model.classes_, y)].mean() == pytest.approx(0.91, abs=0.04)
    assert sets.sum(1).mean() < 1.5


def test_a_rare_class_is_covered_too():
    rng = np.random.default_rng(0)
    y = rng.random(16000) < 0.04
    X = rng.normal(size=(16000, 2)) + 1.5 * y[:, None]
    model = kw.KernelClassifier(kernel="additive", cv=3).fit(X[:4000], y[:4000])
    X, y = X[4000:], y[4000:]
    sets = model.predict_set(X)
    assert sets[y, 1].mean() == pytest.approx(0.9, abs=0.06)
    assert sets[~y, 0].mean() == pytest.approx(0.9, abs=0.02)
    assert model.predict_set(X, per_class=False)[y, 1].mean() < 0.4


def test_a_threshold_is_the_conformal_rank():
    chances = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)
    y = torch.tensor([[1.0, 0.0]] * 19 + [[0.0, 1.0]])
    logits = torch.stack([chances, 1 - chances], 1).log()
    calibrator, classes = SetCalibrator.fit(torch.cat([logits, logits[:1]]), y), np.array(["a", "b"])
    # Of 19 rows, the 18th least doubtful sets the bar for 90%.
    assert calibrator(logits, classes, 0.9, None)[:, 0].tolist() == [False] + [True] * 18
    with pytest.raises(kw.InputError, match="at least 9 held-out rows of the class 'b', but the model has 1"):
        calibrator(logits, classes, 0.9, True)


def test_the_level_is_raised_by_its_standard_error():
    chances = torch.linspace(0.01, 0.99, 899, dtype=torch.float64)
    logits, y = torch.stack([chances, 1 - chances], 1).log(), torch.tensor([[1.0, 0.0]] * 899)
    assert (
        SetCalibrator.fit(logits, y)(logits, np.array(["a", "b"]), 0.9, None)[:, 0].sum() == 819
    )  # 0.91 × 900


def test_a_coverage_must_be_a_probability(case):
    model, _, _, X, _ = case("exact")
    for level in (90, 0, 1, "0.9", np.nan):
        with pytest.raises(kw.InputError, match="between 0 and 1"):
            model.predict_interval(X[:1], level)


def test_recalibrating_follows_new_rows_and_is_saved(case, tmp_path):
    model, X, y, new, y_new = case("exact")
    noisier = y_new + 2 * np.random.default_rng(0).normal(size=len(new))
    model.recalibrate(new[:700], noisier[:700]).save(tmp_path / "m.kw")
    ends = kw.load(tmp_path / "m.kw").predict_interval(new[700:])
    assert covered(ends, noisier[700:]).mean() == pytest.approx(0.9, abs=0.04)
    assert covered(model.predict_interval(new), noisier).mean() < 0.5
    with pytest.raises(kw.InputError, match="trained the model"):
        model.recalibrate(X, y)


def test_held_out_rows_are_covered_by_each_others_calibration(case):
    training = (model := case("exact")[0].model_).training
    at, found = held_out_distribution(model)
    y = training.data.y[training.held_out.rows[at], 0]
    hits = [covered(found.interval(level).numpy(), y).mean() for level in (0.5, 0.9)]
    np.testing.assert_allclose(hits, [0.5, 0.9], atol=0.04)
