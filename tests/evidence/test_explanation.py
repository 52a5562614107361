from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import kernwright as kw
from kernwright.expansions import smoother
from kernwright.solvers import Nystrom

WITH_WITNESSES = [
    *("default", "default classes", "exact", "two classes", "two targets", "trees", "cg", "cells"),
    *("nystrom", "centers", "no refit", "counts", "survival"),
]


def total(found):
    return found.base + found.contributions.sum(axis=1)


@pytest.mark.parametrize("kind", WITH_WITNESSES)
def test_terms_sum_to_the_raw_prediction(case, raw, kind):
    model, _, _, X, _ = case(kind)
    found = model.explain(X[:40], top=3)
    expected = raw(model, X[:40], found.target)
    np.testing.assert_allclose(total(found), expected, atol=1e-7 * expected.std())
    np.testing.assert_allclose(found.base + found.by_kernel.sum(axis=1), expected, atol=1e-7 * expected.std())
    assert found.contributions.shape == (40, len(found.centers))
    assert found.witnesses.row.tolist() == np.repeat(range(40), 3).tolist()
    assert np.isfinite(found.witnesses[["share", "similarity"]]).all(axis=None)


def test_probabilities_are_rebuilt_from_the_terms(case):
    model, _, _, X, _ = case("default classes")
    scores = np.column_stack([total(model.explain(X[:20], target=label)) for label in model.classes_])
    np.testing.assert_allclose(softmax(scores, axis=1), model.predict_proba(X[:20]), atol=1e-8)
    assert model.explain(X[:20]).target.tolist() == model.predict(X[:20]).tolist()
    model, _, _, X, _ = case("two classes")
    np.testing.assert_allclose(
        expit(total(model.explain(X[:20], target="no"))), model.predict_proba(X[:20])[:, 0]
    )


def test_the_explained_class_is_the_one_of_interest(table):
    X, ys = table(150, 0)
    model = kw.KernelClassifier(kernel="rbf", pos_label="no", cv=2).fit(X, ys["two"])
    assert set(model.explain(X).target) == {"no"}


def test_a_second_target_is_explained_by_name(case):
    model, _, _, X, _ = case("two targets")
    np.testing.assert_allclose(total(model.explain(X[:5], target="z")), model.predict(X[:5])[:, 1])


@pytest.mark.parametrize("kind", ["default", "counts", "survival"])
def test_witnesses_are_the_users_own_rows(case, kind):
    model, X, y, new, _ = case(kind)
    found = model.explain(new[:3], top=4)
    seen = found.witnesses.set_index("witness")
    pd.testing.assert_frame_equal(seen[["a", "b"]], X.loc[seen.index, ["a", "b"]], check_names=False)
    assert seen.colour.tolist() == X.colour[seen.index].tolist()
    outcomes = seen[["target", "event"]] if kind == "survival" else seen.target
    np.testing.assert_array_equal(outcomes, y.loc[seen.index].astype(float))
    assert found.centers.tolist() == X.index.tolist()
    terms = found.contributions.toarray()[seen.row, X.index.get_indexer(seen.index)]
    np.testing.assert_allclose(seen.contribution, terms)


@pytest.mark.parametrize("solver", ["cholesky", Nystrom(30)])
def test_a_share_is_how_far_the_prediction_moves_with_that_label(table, solver):
    X, ys = table(120, 0)
    new, folds = table(1, 5)[0], [(np.arange(90), np.arange(90, 120))]

    def fit(y):
        model = kw.KernelRegressor(kernel=kw.kernels.RBF(2.0), solver=solver, alpha=0.3, cv=folds)
        return model.fit(X, y, sample_weight=1 + np.arange(120) % 3)

    model = fit(ys["number"])
    found = model.explain(new, top=120)
    first = found.witnesses.iloc[0]
    moved = fit(ys["number"] + (X.index == first.witness)).predict(new) - model.predict(new)
    assert first.share == pytest.approx(moved[0], rel=1e-5)
    shares, targets = found.witnesses.share, found.witnesses.target
    assert shares @ targets == pytest.approx(model.predict(new)[0], rel=1e-5)
    assert found.effective_witnesses[0] == pytest.approx(shares.abs().sum() ** 2 / (shares**2).sum())
    assert found.disagreement[0] == pytest.approx(np.sqrt(np.cov(targets, aweights=shares**2, ddof=0)))


def test_the_additive_kernels_shares_rebuild_its_prediction(table):
    X, ys = table(120, 0)
    model, new = kw.KernelRegressor(kernel="additive", cv=2).fit(X, ys["number"]), table(1, 5)[0]
    seen = model.explain(new, top=120).witnesses
    assert seen.share @ seen.target == pytest.approx(model.predict(new)[0], rel=1e-6)


def test_a_large_solve_is_ranked_by_a_local_one(table, monkeypatch):
    X, ys = table(500, 0)
    model, new = kw.KernelRegressor(kernel="laplace", cv=2).fit(X, ys["number"]), table(5, 1)[0]
    exact = model.explain(new, top=1).witnesses
    monkeypatch.setattr(smoother, "EXACT_UP_TO", 100)
    local = model.explain(new, top=1).witnesses
    assert local.witness.tolist() == exact.witness.tolist()
    np.testing.assert_allclose(local.share, exact.share, rtol=0.1)


def test_a_row_has_the_same_witnesses_alone_and_in_a_batch(case):
    model, _, _, X, _ = case("default")
    alone, first = model.explain(X[:1]).witnesses, model.explain(X[:3]).witnesses[:10]
    pd.testing.assert_frame_equal(alone, first)


def test_learned_centers_are_the_witnesses(case):
    model, X, _, new, _ = case("centers")
    found = model.explain(new[:2], top=12)
    assert found.centers.tolist() == list(range(12))
    assert found.witnesses.a.between(X.a.min() - 2, X.a.max() + 2).all()


def test_rows_that_were_only_scored_are_no_witnesses(case):
    model, X, _, new, _ = case("no refit")
    held = X.index[~np.isnan(model.oof_prediction_)]
    assert set(model.explain(new[:1]).centers) == set(X.index) - set(held)


def test_a_column_may_have_one_of_our_names(table):
    X, ys = table(60, 0)
    X = X.rename(columns={"a": "share"})
    seen = kw.KernelRegressor(kernel="rbf", cv=2).fit(X, ys["number"]).explain(X[:1]).witnesses
    assert seen["share (column)"].tolist() == X.share[seen.witness].tolist()


def test_a_loaded_model_gives_the_same_evidence_on_any_thread(case, tmp_path):
    model, _, _, X, _ = case("default")
    model.save(tmp_path / "m.kw")
    loaded = kw.load(tmp_path / "m.kw")

    def evidence(m):
        return np.r_[
            m.explain(X[:5]).witnesses.share, m.predict_interval(X[:5]).ravel(), m.familiarity(X[:5])
        ]

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(evidence, [loaded] * 3):
            np.testing.assert_allclose(found, evidence(model), rtol=1e-9)


def test_what_cannot_be_explained_is_refused_by_name(case):
    model, _, _, X, _ = case("features")
    with pytest.raises(kw.InputError, match=r"random_features solver .* no witnesses"):
        model.explain(X[:1])
    model = case("default classes")[0]
    with pytest.raises(kw.InputError, match=r"one of .*'low', 'mid', 'top'.*not 'huge'"):
        model.explain(X[:1], target="huge")
    with pytest.raises(kw.InputError, match="top must be a whole number from 1"):
        model.explain(X[:1], top=0)
    with pytest.raises(kw.InputError, match="no row to explain"):
        model.explain(X[:0])


def test_contributions_stay_within_the_memory_allowed(table):
    X, ys = table(100, 0)
    model = kw.KernelRegressor(kernel="rbf", cv=2).fit(X, ys["number"]).set_params(max_memory="100kB")
    with pytest.raises(kw.InputError, match="Explain at most 41 rows"):
        model.explain(X)
