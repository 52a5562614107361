"""The ledger's claim holds on fresh rows, whatever the table's copies, groups, times, gaps and weights."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold, TimeSeriesSplit

import kernwright as kw
from kernwright.data.rows.leakage import copies_in
from kernwright.kernels import RBF

pytestmark = pytest.mark.filterwarnings("error::kernwright.KernwrightWarning")

# Narrow and all but unpenalized, it scores 1 on any row that it has seen, and 0 on noise that it has not.
MEMORIZER = {"kernel": RBF(0.1), "alpha": 1e-3}


def noise(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 4)), rng.normal(size=n)


def score(model):
    return model.ledger_.loc["fused", "query"]


def panel(groups, periods, lasting):
    """Rows whose only signal is their group's own effect, which says nothing of a new group."""
    rng = np.random.default_rng(0)
    group = np.arange(groups).repeat(periods)
    when = np.tile(np.arange(periods), groups) + (0 if lasting else 2 * group)
    X = pd.DataFrame(rng.normal(size=(groups, 3))[group], columns=list("abc")).assign(when=when + 0.5)
    return X, rng.normal(size=groups)[group] + 0.2 * rng.normal(size=len(group)), group


@pytest.mark.parametrize("cv", ["auto", 3, KFold(2), KFold(4, shuffle=True, random_state=0)])
def test_copies_are_held_out_together(cv):
    X, y = noise(100)
    model = kw.KernelRegressor(**MEMORIZER, cv=cv).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert score(model) < 0.05
    assert "each with its copies" in " ".join(model.notes_)
    fresh, truth = noise(1000, 1)
    ends = model.predict_interval(fresh)
    assert ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean() > 0.82


def test_an_oversampled_class_is_not_learned_by_heart():
    X, y = noise(200)
    rows = np.r_[np.arange(200), np.random.default_rng(0).choice(np.flatnonzero(y > 1.2), 150)]
    model = kw.KernelClassifier(**MEMORIZER).fit(X[rows], y[rows] > 1.2)
    assert score(model) < 0.05


def test_groups_that_share_a_copy_are_joined():
    X, y = noise(120)
    model = kw.KernelRegressor(**MEMORIZER).fit(np.r_[X, X], np.r_[y, y], groups=np.arange(240) // 3)
    assert score(model) < 0.05


@pytest.mark.parametrize(
    ("n", "columns", "levels"), [(300, 3, 3), (2000, 5, 4), (2000, 12, 2), (3000, 4, 10)]
)
def test_a_coarse_table_has_no_copies_until_it_is_doubled(n, columns, levels):
    rng = np.random.default_rng(0)
    x = rng.integers(levels, size=(n, columns)).astype(float)
    exact = x.sum(1, keepdims=True)
    noisy = exact + rng.normal(size=(n, 1))
    for features in (x, pd.get_dummies(pd.DataFrame(x).astype(str)).to_numpy(float)):
        for y in (exact, noisy.round(), 1.0 * (noisy > exact.mean())):
            assert copies_in(features, y) is None
    assert copies_in(np.r_[x, x], np.r_[noisy, noisy]).tolist() == 2 * list(range(n))


@pytest.mark.parametrize("lasting", [True, False])
@pytest.mark.parametrize("cv", ["auto", 3])
def test_time_does_not_cancel_groups(lasting, cv):
    X, y, group = panel(40, 10, lasting)
    kernel = kw.kernels.Columns(RBF(0.3), list("abc"))
    model = kw.KernelRegressor(kernel=kernel, alpha=0.1, time="when", cv=cv).fit(X, y, groups=group)
    assert score(model) < 0.2
    assert "later than the rows that predicted it, whole groups at a time" in " ".join(model.notes_)


def test_folds_that_divide_groups_say_which_question_they_answer():
    X, y, group = panel(10, 10, True)
    for cv, groups in ((TimeSeriesSplit(2), group), ("auto", 0 * group)):
        with warnings.catch_warnings(action="ignore"):
            model = kw.KernelRegressor(**MEMORIZER, time="when", cv=cv).fit(X, y, groups=groups)
        assert "for later rows of the groups that the model knows" in model.warnings_[0]


@pytest.mark.parametrize("form", ["positions", "masks", "predefined"])
def test_index_pairs_count_the_rows_that_are_skipped(form):
    (X, y), held = noise(60), np.arange(60) % 3 == 0
    y[:4], weight = np.nan, np.arange(60) != 9
    cv = {
        "positions": [(np.flatnonzero(~held), np.flatnonzero(held))],
        "masks": [(~held, held)],
        "predefined": PredefinedSplit(held - 1.0),
    }[form]
    scored = ~np.isnan(kw.KernelRegressor(**MEMORIZER, cv=cv).fit(X, y, weight).oof_prediction_)
    np.testing.assert_array_equal(scored, held & weight & ~np.isnan(y))


def test_repeating_the_folds_does_not_shrink_the_standard_error():
    X, y = noise(100)
    once, often = (
        kw.KernelRegressor(kernel=RBF(3), alpha=1, cv=RepeatedKFold(n_repeats=repeats, random_state=0))
        .fit(X, X[:, 0] + y)
        .ledger_.loc["fused", "query_se"]
        for repeats in (1, 6)
    )
    assert often == pytest.approx(once, rel=0.15)


def test_a_split_runs_forward_by_its_dates_and_not_by_its_positions():
    (X, y), order = noise(100), np.random.default_rng(0).permutation(100)
    X = pd.DataFrame(X, columns=list("abcd")).assign(day=pd.date_range("2020-01-01", periods=100)[order])
    model = kw.KernelRegressor(**MEMORIZER, cv=[(np.arange(80), np.arange(80, 100))]).fit(X, y)
    assert "each later than" not in " ".join(model.notes_)
    model = kw.KernelRegressor(**MEMORIZER, cv=[(order < 80, order >= 80)]).fit(X, y)
    assert "each later than" in " ".join(model.notes_)


def test_one_huge_weight_is_named():
    with pytest.warns(kw.KernwrightWarning, match="100 rows count as about 1: the heaviest holds 100%"):
        kw.KernelRegressor(**MEMORIZER).fit(*noise(100), np.r_[1e9, np.ones(99)])


def drawn(rng, n, traits, start=0):
    """A table with the given traits, and its `fit` arguments. Each call has groups and times of its own."""
    group = np.arange(n) % (n // 5) if "groups" in traits else np.arange(n)
    x = rng.normal(size=(n, 3))[group] + 0.02 * rng.normal(size=(n, 3))
    signal = 0 if "noise" in traits else np.sin(2 * x[:, 0]) + x[:, 1]
    y = signal + 0.6 * rng.normal(size=n)[group] + 0.3 * rng.normal(size=n)
    X = pd.DataFrame(x, columns=list("abc"))
    if "times" in traits:
        X["when"] = start + np.arange(n) / n
    weight = rng.lognormal(size=n) if "weights" in traits else np.ones(n)
    return X, y, weight, group


@pytest.mark.parametrize("seed", range(16))
def test_the_claimed_error_is_met_on_fresh_rows_or_the_fit_warns(seed):
    rng = np.random.default_rng(seed)
    traits = {t for t in ("copies", "groups", "times", "skipped", "weights", "noise") if rng.random() < 0.45}
    X, y, weight, group = drawn(rng, 200, traits)
    if "skipped" in traits:
        y[rng.random(200) < 0.1], weight[rng.random(200) < 0.05] = np.nan, 0
    rows = np.arange(200).repeat(rng.integers(1, 4, 200) if "copies" in traits else 1)
    kernel = [kw.kernels.Columns(RBF(width), list("abc")) for width in (0.1, 1.5)]
    model = kw.KernelRegressor(kernel=kernel, alpha=0.3, time="when" if "times" in traits else None)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X.iloc[rows], y[rows], weight[rows], group[rows] if "groups" in traits else None)
    if model.warnings_:
        return
    met, line = model.evaluate(*drawn(rng, 3000, traits, start=1)[:3]), model.ledger_.loc["fused"]
    # The score's standard error, as a share of the squared error, and the sampling error of that baseline.
    doubt = np.hypot(line.query_se / (1 - line["query"]), np.sqrt(2 / len(set(group))))
    assert abs(2 * np.log(line.error / met["error"])) < 4 * doubt, traits
    assert line["query"] - met["score"] < 4 * np.hypot(line.query_se, met["score_se"]), traits


def test_a_rare_class_keeps_its_rate_under_least_squares():
    X = np.random.default_rng(0).normal(size=(6_000, 3))
    y = X[:, 0] + 0.4 * X[:, 1] > 1.3
    model = kw.KernelClassifier(kernel="linear").fit(X[:3_000], y[:3_000])
    assert model.predict_proba(X[3_000:])[:, 1].mean() == pytest.approx(y[3_000:].mean(), abs=0.02)
