"""Texts, read by their words."""

import numpy as np
import pandas as pd

import kernwright as kw


def test_the_default_reads_free_text(reviews, one_fold):
    X, y = reviews
    model = kw.KernelRegressor(cv=one_fold).fit(X[:200], y[:200])
    assert model.ledger_.weight["words"] > 0.5
    assert model.score(X[200:], y[200:]) > 0.9


def test_reasons_name_the_words_and_witnesses_show_the_text(worded, reviews):
    new = pd.DataFrame({"review": ["My sister said it was awful"], "price": [0.0]})
    why = worded.reasons(new)
    assert why.top.text[0].startswith("review = My sister said it was awful (by 'awful'")
    without = worded.predict(new.assign(review="my sister said it was"))
    np.testing.assert_allclose(why.words.effect[0], (worded.predict(new) - without)[0])
