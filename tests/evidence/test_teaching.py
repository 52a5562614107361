import numpy as np
import pytest
import torch

import kernwright as kw
from kernwright.kernels import RBF
from kernwright.solvers import Cells

pytestmark = pytest.mark.filterwarnings("ignore:.*new fit on all the rows is due")


@pytest.mark.parametrize(("target", "loss"), [("number", "squared_error"), ("count", "poisson")])
def test_added_rows_give_a_fresh_solve_with_the_same_kernel(table, target, loss):
    X, ys = table(120, 0)
    X, y, weight = X.drop(columns="colour"), ys[target], 1.0 + np.arange(120) // 100
    settings = {"kernel": RBF(1.5), "alpha": 0.5, "scale": False, "cv": 2, "loss": loss}
    model = kw.KernelRegressor(**settings).fit(X[:100], y[:100])
    before, taught = (
        model.evaluate(X[100:], y[100:], weight[100:]),
        model.with_rows(X[100:], y[100:], weight[100:]),
    )
    fresh = kw.KernelRegressor(**settings).fit(X, y, weight)
    np.testing.assert_allclose(taught.predict(X), fresh.predict(X), atol=1e-6)
    assert (taught.update_["score"], taught.update_["error"]) == (before["score"], before["error"])
    assert not taught.update_["refit_due"] and len(model.explain(X[:1]).centers) == 100
    np.testing.assert_allclose(taught.without(rows=X.index[100:]).predict(X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize("kind", ["trees", "two classes", "cells", "no refit", "counts"])
def test_added_rows_are_witnesses_and_survive_the_file(case, kind, tmp_path):
    model, X, _, new, y = case(kind)
    new = new[:30].rename(lambda label: f"new {label}")
    model.with_rows(new, y[:30]).save(tmp_path / "m.kw")
    taught = kw.load(tmp_path / "m.kw")
    assert taught.explain(new[:1]).centers[-30:].tolist() == new.index.tolist()
    assert taught.explain(new, top=10).witnesses.witness.str.startswith("new").sum() >= 15
    np.testing.assert_array_equal(taught.oof_prediction_[: len(X)], model.oof_prediction_)
    with pytest.warns(kw.KernwrightWarning, match="flatters"):
        assert taught.evaluate(new, y[:30])["error"] < taught.update_["error"]


@pytest.mark.parametrize("levels", [3, 40])
def test_a_new_level_is_learned(table, levels):
    X, ys = table(260, 0)
    X = X.assign(colour=[f"c{k % levels}" if k < 220 else "fresh" for k in range(260)]).reset_index(drop=True)
    y = ys["number"].to_numpy() + 6 * (X.colour == "fresh")
    model = kw.KernelRegressor(kernel=RBF(2.0), alpha=0.1, categorical=["colour"], cv=2).fit(X[:220], y[:220])
    with pytest.warns(kw.KernwrightWarning, match="is due. The new rows score .*20 rows hold categories"):
        taught = model.with_rows(X[220:240].reset_index(drop=True), y[220:240])
    assert abs((taught.predict(X[240:]) - y[240:]).mean()) < 2
    leading = taught.explain(X[240:]).witnesses.query("colour == 'fresh'")
    assert leading["row"].nunique() == 20 and leading["witness"].between(220, 239).all()


def test_only_the_cells_that_a_row_joins_are_solved_again(table):
    X, ys = table(301, 0)
    model = kw.KernelRegressor(kernel=RBF(1.5), alpha=0.1, solver=Cells(40), cv=2).fit(
        X[:300], ys["number"][:300]
    )
    taught = model.with_rows(X[300:], ys["number"][300:] + 9)
    old, new = (m.model_.machines[0].solution.expansion for m in (model, taught))
    cells = zip(*(it.dual_coef.split(it.bounds.diff().tolist()) for it in (old, new)), strict=True)
    assert sum(not torch.equal(*pair) for pair in cells) == 2
    assert taught.predict(X[300:]) > model.predict(X[300:]) + 2


def test_a_refit_is_due_after_half_as_many_rows_again(case):
    model, _, _, new, y = case("exact")
    once = model.with_rows(new[:100], y[:100])
    assert not once.update_["refit_due"]
    assert once.with_rows(new[100:160], y[100:160]).update_["why"] == [
        "160 of the 460 rows have come since the kernels were learned."
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_rows_added_one_at_a_time_pool_their_evidence(sign, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(280, 2))
    y = X[:, 0] + 0.4 * rng.normal(size=280)
    model = kw.KernelRegressor(kernel=RBF(2.0), alpha=1, cv=2).fit(X[:200], y[:200])
    model = model.with_rows(X[200:250], y[200:250])  # Good rows must not hide what follows.
    for k in range(250, 280):
        model = model.with_rows(X[[k]], sign * y[[k]])
        if k % 8 == 0:
            model.save(tmp_path / "m.kw")
            model = kw.load(tmp_path / "m.kw")
    assert model.update_["refit_due"] == (sign < 0) and sum("added" in note for note in model.notes_) == 1


def test_what_cannot_be_taught_is_refused(case):
    model, _, _, new, y = case("two classes")
    with pytest.raises(kw.InputError, match="maybe"):
        model.with_rows(new[:2], ["yes", "maybe"])
    with pytest.raises(kw.InputError, match="keeps no training rows"):
        kw.KernelClassifier(kernel=RBF(2.0), alpha=1, cv=2, keep_rows=False).fit(new[:60], y[:60]).with_rows(
            new, y
        )
