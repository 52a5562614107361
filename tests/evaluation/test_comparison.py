"""`evaluate(against=)`: the paired difference, and where two models part."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

QUICK = {"kernel": kw.kernels.RBF(2.0), "alpha": 0.3, "cv": 2}


def table(seed, n=300):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n), "plan": rng.choice(["p", "q", "r", "s"], n)})
    return X, X["a"] + 2 * (X["plan"] == "q") + rng.normal(0, 0.5, n)


(X, y), (NEW, TRUTH) = table(0), table(1)


def pair(kind, target, **settings):
    """A model of both columns, and one that lacks the plan."""
    return kind(**QUICK, **settings).fit(X, target), kind(**QUICK).fit(X[["a"]], target)


def test_classes_differ_row_by_row_and_flip_where_the_new_column_matters():
    new, old = pair(kw.KernelClassifier, y > 1)
    found, actual = new.evaluate(NEW, TRUTH > 1, against=old)["against"], (TRUTH > 1).to_numpy()
    own, other = (-np.log(it.predict_proba(NEW)[np.arange(300), actual.astype(int)]) for it in (new, old))
    assert found["difference"] == pytest.approx(np.mean(own - other))
    assert found["difference_se"] == pytest.approx(np.std(own - other, ddof=1) / 300**0.5)
    now, before = new.predict(NEW), old.predict(NEW)
    assert found["flipped"] == pytest.approx(np.mean(now != before))
    assert found["accuracy_difference"] == pytest.approx(np.mean(now == actual) - np.mean(before == actual))
    [up] = [way for way in found["flips"] if way["to"]]
    assert (up["rows"], up["now_right"]) == (sum(now & ~before), sum(now & ~before & actual))
    in_q = (NEW["plan"] == "q").to_numpy()
    where = {"column": "plan", "segment": "q", "rows": in_q.sum(), "flipped": np.mean((now != before)[in_q])}
    assert found["where"][0] == where


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_the_standard_error_of_numbers_is_the_bootstraps(loss):
    new, old = pair(kw.KernelRegressor, y + 9, loss=loss)
    found = new.evaluate(NEW, TRUTH + 9, against=old)["against"]
    own, other = ((it.predict(NEW) - TRUTH.to_numpy() - 9) ** 2 for it in (new, old))
    draws = np.random.default_rng(0).integers(300, size=(2000, 300))
    assert (found["measure"], found["where"][0]["segment"]) == ("RMSE", "q")
    assert found["difference"] == pytest.approx(own.mean() ** 0.5 - other.mean() ** 0.5)
    spread = np.std(own[draws].mean(1) ** 0.5 - other[draws].mean(1) ** 0.5)
    assert found["difference_se"] == pytest.approx(spread, rel=0.05)


def test_survival_models_differ_by_their_concordance():
    old_y, new_y = (pd.DataFrame({"days": np.exp(-it), "died": it.index % 4 > 0}) for it in (y, TRUTH))
    new, old = pair(kw.KernelSurvival, old_y)
    found = new.evaluate(NEW, new_y, against=old)["against"]
    assert found["difference"] == pytest.approx(old.score(NEW, new_y) - new.score(NEW, new_y))
    assert 0.003 < found["difference_se"] < -found["difference"] / 3


def test_a_model_against_itself_one_that_saw_the_rows_and_another_kind():
    model = kw.KernelRegressor(**QUICK).fit(X, y)
    same = model.evaluate(NEW, TRUTH, against=model)["against"]
    assert (same["difference"], same["difference_se"], same["change"], same["where"]) == (0, 0, 0, [])
    with pytest.warns(kw.KernwrightWarning, match="the other model was fitted on"):
        model.evaluate(NEW, TRUTH, against=kw.KernelRegressor(**QUICK).fit(NEW, TRUTH))
    with pytest.raises(kw.InputError, match="one predicts a number, the other the classes"):
        model.evaluate(NEW, TRUTH, against=kw.KernelClassifier(**QUICK).fit(X, y > 0))
    with pytest.raises(kw.InputError, match="not a str"):
        model.evaluate(NEW, TRUTH, against="old.kw")
