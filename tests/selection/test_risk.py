"""The risk estimates, against explicit solves and by seeded simulation."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.ensemble import GradientBoostingRegressor

from kernwright.fit.risk import Problem, alpha_path
from kernwright.kernels import RBF
from kernwright.selection import Study

N, ALPHAS = 60, torch.tensor([0.01, 0.3, 5.0], dtype=torch.float64)
NOISES = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "two-valued": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(6, shape) / 1.5**0.5,
}
X = np.random.default_rng(0).normal(size=(2 * N, 2))
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1] / 2
GRAM = np.exp(-cdist(X, X, "sqeuclidean") / 2)


def estimates(gram, y, noise):
    gram, y = torch.tensor(gram), torch.tensor(y)
    return alpha_path(Problem(gram, gram[:1], y, y[:1], 1.0), ALPHAS, noise).table


def smoother(gram, alpha):
    return gram @ np.linalg.inv(gram + alpha * np.eye(len(gram)))


@pytest.mark.parametrize("kind", NOISES)
def test_the_optimism_identity_holds_and_sure_is_unbiased(kind):
    variance, signal, gram = 0.49, SIGNAL[:N, None], GRAM[:N, :N]
    draws = signal + 0.7 * NOISES[kind](np.random.default_rng(1), (N, 20_000))
    for alpha, line in estimates(gram, draws, variance).iterrows():  # Each draw is a target of its own.
        risk = np.mean((smoother(gram, alpha) @ draws - signal) ** 2)
        optimism = 2 * variance * line.df / N
        assert optimism > 0.05
        assert line.residual == pytest.approx(risk + variance - optimism, abs=0.003)
        assert line.sure == pytest.approx(risk, abs=0.003)


def test_sure_is_too_low_for_a_kernel_built_from_the_labels_and_right_on_other_rows():
    rng, bias = np.random.default_rng(2), {"support": [], "query": []}
    for _ in range(100):
        y = SIGNAL + rng.normal(size=2 * N)
        leaves = GradientBoostingRegressor(n_estimators=10, random_state=0).fit(X[:N], y[:N]).apply(X)
        for side, rows in (("support", slice(N)), ("query", slice(N, None))):
            gram = 1 - cdist(leaves[rows], leaves[rows], "hamming")
            risk = np.mean((smoother(gram, 0.3) @ y[rows] - SIGNAL[rows]) ** 2)
            bias[side].append(estimates(gram, y[rows, None], 1.0).at[0.3, "sure"] - risk)
    assert np.mean(bias["support"]) < -0.4
    assert abs(np.mean(bias["query"])) < 3 * np.std(bias["query"]) / 10 < 0.08


@pytest.mark.parametrize("weighted", [False, True])
def test_the_path_matches_explicit_solves(weighted):
    rng = np.random.default_rng(3)
    y, w = 5 + SIGNAL + rng.normal(size=2 * N), rng.uniform(0.5, 6, 2 * N) if weighted else np.ones(2 * N)
    study = Study(X, y, support=slice(N), sample_weight=w, scale=False)
    gram, centred = GRAM[:N, :N], y - np.average(y[:N], weights=w[:N])

    def predict(rows, others, alpha):
        system = GRAM[np.ix_(others, others)] + np.diag(alpha / w[others])
        return GRAM[np.ix_(rows, others)] @ np.linalg.solve(system, centred[others])

    def error(guess, rows):
        return np.average((guess - centred[rows]) ** 2, weights=w[rows])

    support, query = np.arange(N), np.arange(N, 2 * N)
    for alpha, line in study.alpha_path(RBF(1), alphas=ALPHAS, noise=0.8).table.iterrows():
        matrix = gram @ np.linalg.inv(gram + np.diag(alpha / w[:N]))
        residual, df = error(matrix @ centred[:N], support), np.trace(matrix)
        left_out = np.concatenate([predict([i], np.delete(support, i), alpha) for i in support])
        expected = {
            "df": df,
            "residual": residual,
            "sure": residual + 2 * 0.8 * df / N - 0.8,
            "gcv": N**2 * residual / (N - df) ** 2,
            "left_out": error(left_out, support),
            "query": error(predict(query, support, alpha), query),
        }
        assert line.to_dict() == pytest.approx(expected, rel=1e-6)
        np.testing.assert_allclose(study.smoother(RBF(1), alpha=alpha), matrix, atol=1e-7)
        assert study.degrees_of_freedom(RBF(1), alpha=alpha) == pytest.approx(df)
        credited = study.ledger(RBF(1), alpha=alpha).loc["rbf"]
        assert [credited.df, credited.error**2, credited.left_out**2] == pytest.approx(
            [df, expected["query"], expected["left_out"]]
        )
        assert credited.support == pytest.approx(1 - residual / error(0, support))
        assert credited["query"] == pytest.approx(1 - expected["query"] / error(0, query))


def test_the_noise_estimate_finds_the_variance():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(500, 2))
    study = Study(x, np.sin(2 * x[:, 0]) + 0.5 * rng.normal(size=500), support=slice(490))
    assert study.noise_variance(RBF(1)) == pytest.approx(0.25, rel=0.15)
