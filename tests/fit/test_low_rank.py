"""The default solves on a few landmarks where noise hides the rest, and exactly where it does not."""

import numpy as np

import kernwright as kw


def table(n, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.sin(X[:, 0]) + np.abs(X[:, 1]) + noise * rng.normal(size=n)


def test_a_noisy_table_gets_landmarks_with_the_exact_solves_answers_witnesses_and_edits():
    (X, y), (fresh, _) = table(1_700, 1.5), table(200, 0, 1)
    few, exact = (kw.KernelRegressor(solver=solver).fit(X, y) for solver in ("auto", "cholesky"))
    assert few.solves_.solver["in_context"] == "nystrom" != exact.solves_.solver["in_context"]
    assert np.std(few.predict(fresh) - exact.predict(fresh)) < 0.05
    seen = few.explain(fresh[:3])
    np.testing.assert_allclose(seen.base + seen.contributions.sum(1), few.predict(fresh[:3]))
    assert seen.witnesses["witness"].isin(range(1_700)).all()
    edited = few.without(rows=range(100)).with_rows(X[:100], y[:100])
    assert np.std(edited.predict(fresh) - few.predict(fresh)) < 0.1


def test_a_clean_table_is_solved_exactly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_600, 2))
    model = kw.KernelRegressor().fit(X, np.sin(5 * X[:, 0] * X[:, 1]) + 0.02 * rng.normal(size=1_600))
    assert "nystrom" not in set(model.solves_.solver)
