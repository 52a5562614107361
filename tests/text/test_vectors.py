"""Sparse matrices, columns of vectors, and embeddings."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import kernwright as kw

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_pipeline_of_tfidf_works_and_is_saved(reviews, one_fold, tmp_path):
    texts, good = reviews[0].review, reviews[0].review.str.contains("superb|lovely|perfect", case=False)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), kw.KernelClassifier(cv=one_fold))
    assert pipeline.fit(texts[:200], good[:200]).score(texts[200:], good[200:]) > 0.9
    pipeline[1].save(tmp_path / "m.kw")
    new, loaded = pipeline[0].transform(texts[200:]), kw.load(tmp_path / "m.kw")
    assert loaded.n_features_in_ == new.shape[1] and not hasattr(loaded, "feature_importances_")
    np.testing.assert_allclose(loaded.predict_proba(new.toarray()), pipeline.predict_proba(texts[200:]))


def test_a_matrix_too_wide_to_be_dense_is_fitted(one_fold):
    rng = np.random.default_rng(0)
    columns = rng.integers(20, size=(240, 3)) * 50_000_000
    X = sparse.csr_array((np.ones(720), columns.ravel(), np.arange(241) * 3), shape=(240, 10**9))
    y = (columns == 0).sum(1)
    assert kw.KernelRegressor(cv=one_fold).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95


def test_a_column_of_vectors_is_one_feature(one_fold):
    vectors = np.random.default_rng(0).normal(size=(240, 12))
    X, y = pd.DataFrame({"picture": list(vectors), "idle": np.arange(240) % 7}), vectors.sum(1)
    model = kw.KernelRegressor(cv=one_fold).fit(X[:200], y[:200])
    assert model.columns_.kind["picture"] == "vector" and model.score(X[200:], y[200:]) > 0.95
    with pytest.raises(kw.InputError, match="lists of 12 numbers, but row 1 has 2"):
        model.predict(pd.DataFrame({"picture": [[1.0, 2.0]], "idle": [0]}))


def test_an_embedding_knows_words_that_no_training_row_holds(reviews, one_fold, tmp_path):
    X, y = reviews
    kw.KernelRegressor(kernel=kw.kernels.Embedding(MODEL), cv=one_fold).fit(X[:200], y[:200]).save(
        tmp_path / "m.kw"
    )
    model = kw.load(tmp_path / "m.kw")
    texts = [f"The parcel came and it was {word}" for word in ("terrible", "wonderful")]
    bad, good = model.predict(pd.DataFrame({"review": texts, "price": 0.0}))
    assert good > bad + 0.5
    assert f"{MODEL} at " in model.ledger_.note["embedding"]


def test_an_embedding_without_a_model_is_refused(reviews):
    with pytest.raises(kw.InputError, match="needs the name or the folder of a model"):
        kw.KernelRegressor(kernel="embedding").fit(*reviews)


@pytest.mark.parametrize(("length", "growth"), [(12, 1), (400, 2 * 672 / 512)])
def test_long_vectors_get_more_ridge_than_a_batch_teaches(monkeypatch, length, growth):
    vectors = np.random.default_rng(0).normal(size=(840, length))
    X, y = pd.DataFrame({"picture": list(vectors)}), vectors[:, 0] + np.arange(840) % 3
    model = kw.KernelRegressor(kernel="vectors", cv=[(np.arange(672), np.arange(672, 840))], refit=False)
    raised = model.fit(X, y).solves_.alpha["vectors"]
    monkeypatch.setattr("kernwright.kernels.text.joined._RIDGE_GROWTH", 1.0)
    assert raised == pytest.approx(growth * model.fit(X, y).solves_.alpha["vectors"])
