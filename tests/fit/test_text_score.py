"""What a free text predicts becomes a column, which the members can combine with the others."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

WORDS = np.array(
    [f"{first}{second}" for first in ("ba", "ko", "mi", "su", "te", "lo") for second in "bdfgklmnpr"]
)
WORTH = np.random.default_rng(9).normal(size=len(WORDS))
FOLD = [(np.arange(100, 500), np.arange(100))]


def adverts(n, seed):
    """The words' worth counts for a house, and against a flat."""
    rng = np.random.default_rng(seed)
    drawn, house = rng.integers(len(WORDS), size=(n, 6)), rng.random(n) < 0.8
    X = pd.DataFrame({"advert": [" ".join(WORDS[own]) for own in drawn], "house": house})
    return X, np.tanh(WORTH[drawn].sum(1)) * np.where(house, 1, -1) + 0.1 * rng.normal(size=n)


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor(cv=FOLD).fit(*adverts(500, 0))


def test_the_score_beats_the_word_kernel_alone_and_the_ledger_stays_honest(model):
    met = model.evaluate(*adverts(1_000, 1))["error"]
    assert (
        met
        < 0.95
        * kw.KernelRegressor(kernel="words", cv=FOLD)
        .fit(*adverts(500, 0))
        .evaluate(*adverts(1_000, 1))["error"]
    )
    assert model.ledger_.error["fused"] == pytest.approx(met, rel=0.25)


def test_it_is_saved_explained_and_kept_through_edits(model, tmp_path):
    X, y = adverts(20, 2)
    model.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(X), model.predict(X))
    reasons = model.reasons(X[:2])
    np.testing.assert_allclose(reasons.base_values + reasons.values.sum(1), model.predict(X[:2]))
    assert reasons.words["effect"].abs().max() > 0.1
    assert np.corrcoef(model.with_rows(X, y).without(rows=[0]).predict(X), model.predict(X))[0, 1] > 0.95
