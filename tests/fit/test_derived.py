"""Derived columns are found where they help, on support rows alone, and work wherever a column does."""

import numpy as np
import pandas as pd
import pytest
import torch

import kernwright as kw
from kernwright.data.rows.targets import read_targets
from kernwright.fit.derive import choose_derived
from kernwright.fit.settings import Settings
from kernwright.model.encoder import CENTRE, CROSS, Derived

FOLD = [(np.arange(100, 500), np.arange(100))]


def loans(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"price": rng.lognormal(5, 1, n), "idle": rng.normal(size=n)})
    X = X.assign(loan=X["price"] * rng.uniform(0.7, 0.9, n), town=rng.choice(list("abcd"), n))
    return X, (X["loan"] / X["price"] > 0.8) ^ (rng.random(n) < 0.03)


@pytest.fixture(scope="module")
def lender():
    return kw.KernelClassifier(cv=FOLD).fit(*loans(500, 0))


def chosen(X, y):
    data = Settings().read(X, read_targets("regression", y), None, None).data
    return [each.feature(data.features).name for each in choose_derived(data)]


def test_a_ratio_is_found_named_and_credited_to_its_parents(lender):
    X, y = loans(1000, 1)
    assert any("Derived columns" in note and "loan / price" in note for note in lender.notes_)
    assert lender.score(X, y) > 0.94
    reasons = lender.reasons(X[:20], target=True)
    sizes = pd.Series(np.abs(reasons.values).mean(0), reasons.feature_names)
    assert set(sizes.nlargest(2).index) == {"loan", "price"} and len(sizes) == 4


def test_query_labels_choose_no_column():
    X, y = loans(500, 0)
    y[100:] = np.random.default_rng(0).random(400) < 0.5
    assert not any("Derived" in note for note in kw.KernelClassifier(cv=FOLD).fit(X, y).notes_)


def test_saving_editing_and_exporting_keep_the_columns(lender, tmp_path):
    X, y = loans(50, 2)
    X.loc[0, "price"], X.loc[1, "loan"] = 0, np.nan
    expected = lender.predict_proba(X)
    lender.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict_proba(X), expected)
    assert lender.with_rows(X[2:], y[2:]).without(rows=[7]).score(*loans(500, 3)) > 0.94
    session = pytest.importorskip("onnxruntime").InferenceSession(
        lender.export_onnx(tmp_path / "m.onnx", rows=True)
    )
    [found] = session.run(["probabilities"], {it.name: X[it.name].to_numpy() for it in session.get_inputs()})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_equality_is_found_and_noise_gives_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(400, 4)), columns=["open", "close", "c", "d"])
    X["close"] = X["open"].where(rng.random(400) < 0.4, X["open"] + 0.05 * rng.normal(size=400))
    assert chosen(X, (X["open"] == X["close"]) + 0.3 * rng.normal(size=400))[0] in (
        "close - open",
        "close / open",
    )
    assert chosen(X, np.log(X["c"]) + rng.normal(size=400)) == []


def test_a_level_that_was_never_seen_takes_the_last_entry_of_a_table():
    x = torch.tensor([[5.0, 0], [5, 1], [5, -1], [5, 7], [5, torch.nan]], dtype=torch.float64)
    centred = Derived(CENTRE, 0, 1, torch.tensor([1.0, 2, 3], dtype=torch.float64))
    assert centred(x).tolist() == [4, 3, 2, 2, 2]
    crossed = Derived(CROSS, 1, 1, torch.tensor([[0.0, 1, -1], [2, 3, -1], [-1, -1, -1]]))
    assert crossed(x).tolist() == [0, 3, -1, -1, -1]


def test_a_monotone_column_is_no_parent():
    X, y = loans(500, 0)
    model = kw.KernelClassifier(cv=FOLD, monotone={"loan": 1}).fit(X, y)
    rising = X[:1].loc[[0] * 50].assign(loan=np.linspace(0, 500, 50))
    assert (np.diff(model.predict_proba(rising)[:, 1]) >= -1e-12).all()
