"""Judging kernels on a user's table: the rows, the ledger, leaks, fusion and the capacity map."""

import numpy as np
import pandas as pd
import pytest
import torch

from kernwright import InputError, KernelRegressor
from kernwright.kernels import RBF, Kernel, Leaf, Linear
from kernwright.selection import LeakWarning, Study

pytestmark = pytest.mark.filterwarnings("error::kernwright.selection.LeakWarning")

GREEDY = Leaf(60, learning_rate=0.3, min_rows=1)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")).assign(kind=rng.choice(list("xyz"), 600))
    return X, np.sin(2 * X.a) + X.b / 2 + (X.kind == "x") + 0.5 * rng.normal(size=600)


@pytest.fixture(scope="module")
def study(table):
    return Study(*table, max_support=200)


@pytest.fixture(scope="module")
def built(study):
    return study.build_all({"fixed": RBF(2), "ard": "ard", "leaf": GREEDY})


def test_the_ledger_flags_only_the_kernel_that_memorizes(study, built):
    ledger = study.ledger(built)
    assert ledger["from_labels"].tolist() == [False, True, True]
    assert ledger["memorizing"].tolist() == [False, False, True]
    assert ledger["parameters"].tolist()[:2] == [0, 4]
    assert (ledger["support"].idxmax(), ledger["query"].idxmax()) == ("leaf", "ard")


def test_query_labels_build_nothing(table, study, built):
    X, y = table
    spoiled = y.where(y.index.isin(study.rows["support"]), y + 100)
    ledger = Study(X, spoiled, **study.rows).ledger({"ard": "ard", "leaf": GREEDY})
    inside = ["support", "left_out", "alpha", "df"]
    pd.testing.assert_frame_equal(ledger[inside], study.ledger(built).loc[ledger.index, inside])


def test_in_sample_scores_warn_only_of_labels_that_built_the_kernel(study, built):
    study.alpha_path(built["fixed"])
    for score in (study.alpha_path, study.noise_variance, lambda k: study.fuse([k], criterion="sure")):
        with pytest.warns(LeakWarning, match="leaf kernel was built from the very labels.*too low"):
            score(built["leaf"])


def test_sure_is_valid_again_on_the_query_rows(study, built):
    with pytest.warns(LeakWarning):
        assert study.noise_variance(built["leaf"]) < 0.1
    path = study.alpha_path(built["leaf"], on="query")
    assert path.noise == pytest.approx(0.25, abs=0.1)
    assert "query" not in path.table


def test_a_kernel_built_on_another_studys_query_rows_is_caught(table, study, built):
    X, y = table
    swapped = Study(X, y, support=study.rows["query"], query=study.rows["support"])
    with pytest.warns(LeakWarning, match="labels of this study's query rows"):
        swapped.ledger([built["leaf"]])


def test_a_built_kernel_keeps_its_encoding_on_another_table(table, study, built):
    X, y = table
    more = pd.concat([X, X.head(400).assign(kind="new")], ignore_index=True)[X.columns[::-1]]
    other = Study(more, np.r_[y, y[:400]], **study.rows)
    pd.testing.assert_frame_equal(other.ledger(built), study.ledger(built))


def test_sure_hands_the_fusion_to_the_memorizer_and_pays_for_it(study, built):
    with pytest.warns(LeakWarning):
        inside = study.fuse(built, criterion="sure")
    outside = study.fuse(built)
    assert inside.weights["leaf"] > 0.6 > 0.4 > outside.weights["leaf"]
    assert outside.test_error < 0.95 * inside.test_error
    assert outside.query_error <= 1.01 * study.ledger(built)["error"].min()


def test_depth_widens_the_gap_and_banks_do_not(study):
    depth, banks = study.capacity_map("depth", [1, 6]), study.capacity_map("banks", [4, 16])
    assert depth.at[1, "parameters"] == 300
    assert banks["parameters"].tolist() == [4, 16]
    assert depth["gap"].diff().iloc[1] > 0.2
    assert abs(banks["gap"].diff().iloc[1]) < 0.05


def test_a_map_of_a_users_list_agrees_with_the_ledger(study, built):
    np.testing.assert_allclose(
        study.capacity_map(built)["query_error"], study.ledger(built)["error"], rtol=1e-5
    )


def test_free_centers_count_as_parameters(table):
    X, y = table
    counts = Study(X[["a", "b"]], y, max_support=40).capacity_map("centers", [3])["parameters"]
    assert counts.to_dict() == {3: 2 + 3 * (2 + 1)}


def test_it_judges_the_kernel_that_a_fit_scores():
    rng = np.random.default_rng(0)
    level = rng.integers(50, size=300)
    X = pd.DataFrame({"a": rng.normal(size=300), "shop": [f"shop {k}" for k in level]})
    y = X.a + rng.normal(size=50)[level] + 0.3 * rng.normal(size=300)
    support, query = np.arange(60, 300), np.arange(60)
    line = Study(X, y, support=support, query=query).ledger(RBF(2), alpha=0.1).loc["rbf"]
    fitted = KernelRegressor(kernel=RBF(2), alpha=0.1, cv=[(support, query)]).fit(X, y).ledger_.loc["rbf"]
    assert line.from_labels
    assert (line["query"], line.error) == pytest.approx((fitted["query"], fitted.error), rel=1e-4)


def test_two_classes_score_as_their_indicator(table):
    X, y = table
    rows = {"support": slice(100), "query": slice(100, 200)}
    words = Study(X, np.where(y > 0, "high", "low"), **rows).ledger(RBF(2), alpha=1)
    numbers = Study(X, (y > 0) * 1.0, task="regression", **rows).ledger(RBF(2), alpha=1)
    pd.testing.assert_frame_equal(words, numbers)


def test_groups_are_held_out_and_left_out_whole():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    study = Study(rng.normal(size=(60, 4))[groups], rng.normal(size=60)[groups], groups=groups)
    assert sum(len(set(groups[rows])) for rows in study.rows.values()) == 60
    line = study.ledger(RBF(0.3), alpha=0.01).loc["rbf"]
    assert line.support > 0.99
    assert line.left_out > 0.6  # A row's twins would have given it away.


def test_time_runs_forward_and_rows_without_a_target_are_skipped(table):
    X, y = table
    when = np.random.default_rng(0).permutation(600) / 7
    rows = Study(X.assign(when=when), y.mask(y.index < 10), time="when").rows
    assert when[rows["support"]].max() < when[rows["query"]].min()
    assert when[rows["query"]].max() < when[rows["test"]].min()
    assert sorted(np.concatenate(list(rows.values()))) == list(range(10, 600))


def test_a_kernel_that_is_not_positive_semi_definite_is_refused(study):
    class Distance(Kernel):
        def forward(self, a, b):
            return torch.cdist(a, b)

    with pytest.raises(InputError, match="positive semi-definite"):
        study.alpha_path(study.build(Distance(), alpha=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": [0, 1, 2, 3], "query": [3, 4, 5]}, "only once"),
        ({"support": [0, 1, 9999]}, "support must be positions"),
        ({"query": ["a"]}, "query must be positions"),
        ({"query": 5}, "query must be a list"),
        ({"support": slice(None)}, "has 600 and 0"),
        ({"groups": np.zeros(600)}, "more rows, groups or times"),
        ({"groups": [1, 2]}, "groups must have one value per row"),
        ({"sample_weight": -np.ones(600)}, "row 1 has -1"),
        ({"task": "ranking"}, "task must be"),
        ({"max_support": 0.5}, "max_support must be"),
    ],
)
def test_bad_rows_are_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        Study(*table, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.ledger([]), "no kernel"),
        (lambda s: s.ledger("nope"), "Unknown kernel 'nope'"),
        (lambda s: s.ledger(Linear(), alpha=0), "above 0"),
        (lambda s: s.alpha_path(Linear(), alphas=[1, -1]), "above 0"),
        (lambda s: s.alpha_path(Linear(), noise=-1), "variance"),
        (lambda s: s.alpha_path(Linear(), on="test"), "on must be"),
        (lambda s: s.fuse([Linear()], criterion="aic"), "criterion must be"),
        (lambda s: s.capacity_map("width"), "Unknown capacity axis"),
        (lambda s: s.capacity_map("banks", [0]), "n_banks"),
    ],
)
def test_bad_options_are_refused(study, call, message):
    with pytest.raises(InputError, match=message):
        call(study)
