"""Faults that users of kernel libraries meet. Each gives the right answer, or names its cause."""

import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info

import kernwright as kw
from kernwright import InputError, KernelClassifier, KernelRegressor

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore:Column .* has (a category|no value):kernwright.KernwrightWarning"),
    pytest.mark.filterwarnings("ignore:.*alone predicts the target:kernwright.KernwrightWarning"),
]


def one_fold(n):
    """Every fifth row as the query, which costs a fifth of cross-fitting."""
    rows = np.arange(n)
    return [(rows[rows % 5 != 2], rows[rows % 5 == 2])]


def regress(X, y, **settings):
    return KernelRegressor(cv=one_fold(len(X)), **settings).fit(X, y)


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(truth)) ** 2)))


def houses(n, seed):
    """A table and its noise-free target, whose standard deviation is about 1.4."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"size": rng.normal(size=n), "age": rng.uniform(0, 6, n), "colour": rng.choice(["red", "blue"], n)}
    )
    return X, (X["size"] + np.sin(X["age"]) + 1.5 * (X["colour"] == "red")).to_numpy()


X, TRUTH = houses(150, 0)
Y = TRUTH + np.random.default_rng(1).normal(0, 0.1, len(X))
NEW, NEW_TRUTH = houses(300, 2)


@pytest.fixture(scope="module")
def model():
    return regress(X, Y)


@pytest.mark.parametrize(
    ("kernel", "scale"),
    [("auto", True), ("rbf", True), ("rbf", False), ("laplace", False), ("ard", False)],
)
def test_a_column_and_a_target_far_from_zero(kernel, scale):
    steps = np.arange(100.0)[:, None]
    wave = np.sin(steps[:, 0] / 8)
    far = regress(steps + 1.7e9, wave + 1e6, kernel=kernel, scale=scale)
    between = steps[:-1] + 0.5
    assert rmse(far.predict(between + 1.7e9) - 1e6, np.sin(between[:, 0] / 8)) < 0.03


@pytest.mark.filterwarnings("ignore:.*ridge:kernwright.KernwrightWarning")
@pytest.mark.parametrize("kernel", ["rbf", "laplace", "metric"])
def test_repeated_rows_with_a_tiny_ridge(kernel):
    rows = np.tile(np.arange(10), 20)
    np.random.default_rng(0).shuffle(rows)
    fitted = regress(X.iloc[rows], Y[rows], kernel=kernel, alpha=1e-12)
    np.testing.assert_allclose(fitted.predict(X[:10]), Y[:10], atol=0.02)
    assert np.abs(fitted.predict(NEW)).max() < 10


@pytest.mark.parametrize("name", ["rbf", "laplace", "ard", "metric", "yat"])
def test_gradients_at_distance_zero_are_finite(name):
    record = regress(X[:30], Y[:30], kernel=name).model_
    kernel = record.machines[0].solution.expansion.kernel.requires_grad_(True)
    x = record.encode(X.iloc[[0, 0, 1]]).requires_grad_(True)
    gradients = torch.autograd.grad(kernel(x, x).sum(), [x, *kernel.parameters()], allow_unused=True)
    used = [gradient for gradient in gradients if gradient is not None]
    assert used and all(gradient.isfinite().all() for gradient in used)


def test_constant_and_empty_columns_change_nothing(model):
    extra = {"same": 7.0, "word": "x", "nothing": np.nan, "none": None}
    padded = regress(X.assign(**extra), Y)
    assert padded.columns_.loc[list(extra), "kind"].tolist() == ["constant", "constant", "empty", "empty"]
    np.testing.assert_array_equal(padded.predict(NEW.assign(same=9, nothing=1)), model.predict(NEW))
    with pytest.raises(InputError, match="No column can be used"):
        regress(pd.DataFrame(extra, X.index), Y)


def test_a_constant_target():
    fitted = regress(X[:40], np.full(40, 1e6 + 0.1))
    np.testing.assert_allclose(fitted.predict(NEW), 1e6 + 0.1, rtol=1e-12)
    assert fitted.ledger_.loc["fused", ["query", "error"]].tolist() == pytest.approx([0, 0], abs=1e-6)
    with pytest.raises(InputError, match="only one class"):
        KernelClassifier().fit(X, ["a"] * len(X))


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_noise_free_target(solver):
    fitted = regress(X, TRUTH, kernel="rbf", solver=solver)
    assert rmse(fitted.predict(NEW), NEW_TRUTH) < 0.1
    assert fitted.warnings_ == []
    assert (fitted.ledger_["query_se"] >= 0).all()
    low, high = fitted.predict_interval(pd.concat([X, NEW]), 0.8).T
    assert ((low <= high) & (high - low < 3)).all()


@pytest.mark.parametrize("settings", [{"kernel": "rbf"}, {"cv": 2}], ids=str)
def test_twelve_rows_sorted_by_three_classes(settings):
    x = np.repeat([0.0, 5, 10], 4)[:, None] + np.random.default_rng(0).normal(0, 0.3, (12, 2))
    fitted = KernelClassifier(**settings).fit(x, np.repeat(["a", "b", "c"], 4))
    assert fitted.predict([[0, 0], [5, 5], [10, 10]]).tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("row", [0, 2], ids=["in the support rows", "in the query rows"])
def test_a_class_with_a_single_row(row):
    labels = np.where(Y > 0.7, "high", "low").astype(object)
    labels[row] = "odd"
    fitted = KernelClassifier(cv=one_fold(len(X))).fit(X, labels)
    chances = fitted.predict_proba(NEW)
    assert fitted.classes_.tolist() == ["high", "low", "odd"]
    assert (chances > 0).all() and chances[:, 2].mean() < 0.05
    assert np.mean(fitted.predict(NEW) == np.where(NEW_TRUTH > 0.7, "high", "low")) > 0.85


@pytest.mark.parametrize(
    ("column", "cell"),
    [("size", np.nan), ("size", None), ("age", pd.NA), ("colour", None), ("colour", "pink")],
)
def test_a_gap_or_a_category_first_met_at_prediction(model, column, cell):
    # The other columns still count, so the model must beat the mean by what they explain.
    assert rmse(model.predict(NEW.assign(**{column: cell})), NEW_TRUTH) < 0.85 * NEW_TRUTH.std()


def test_columns_reordered_extra_or_absent_at_prediction(model):
    expected = model.predict(NEW)
    for table in (NEW.iloc[:, ::-1], NEW.assign(note=[[1]] * len(NEW)), NEW.rename(columns=str.upper)):
        np.testing.assert_array_equal(model.predict(table), expected)
    with pytest.raises(InputError, match=r"needs the column 'size'.*called 'sizes'"):
        model.predict(NEW.rename(columns={"size": "sizes"}))
    with pytest.raises(InputError, match="has 2 features, but kernwright is expecting 3"):
        model.predict(NEW.to_numpy()[:, :2])


def test_a_prediction_does_not_depend_on_its_batch(model):
    together = model.predict(NEW)
    alone = [model.predict(NEW[row : row + 1])[0] for row in range(20)]
    odd = pd.DataFrame({"size": [1e12, np.nan], "age": [-1e300, 1], "colour": ["pink", None]})
    tolerance = {"rtol": 0, "atol": 1e-4 * Y.std()}
    np.testing.assert_allclose(alone, together[:20], **tolerance)
    np.testing.assert_allclose(model.predict(NEW[::-1])[::-1], together, **tolerance)
    np.testing.assert_allclose(model.predict(pd.concat([odd, NEW]))[2:], together, **tolerance)


def test_many_rows_are_predicted_in_bounded_memory(model):
    """The full size is in benchmarks/long_prediction.py. No tensor may grow as rows × centers."""

    class Largest(torch.overrides.TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    many = NEW.iloc[np.arange(60_000) % len(NEW)]
    record, whole = model.model_, len(many) * len(X)
    tracemalloc.start()
    with Largest() as largest:
        for machine in record.machines:
            machine.solution.expansion(record.encode(many))
    numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(many) <= largest.size < whole / 3
    assert numpy_peak < 8 * whole


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_is_refused_with_its_place(model, infinity):
    spoiled = X.assign(age=X["age"].mask(X.index == 4, infinity))
    for attempt in (lambda: regress(spoiled, Y), lambda: model.predict(spoiled)):
        with pytest.raises(InputError, match="'age' holds infinity, first in row 5"):
            attempt()
    with pytest.raises(InputError, match="row 5 has infinity"):
        regress(X, spoiled["age"])


@pytest.mark.parametrize(
    ("kernel", "outlier"),
    [
        ("rbf", 1e9),
        ("metric", 1e9),
        ("rbf", -1e300),
        ("metric", -1e300),
        ("additive", -1e300),
        ("auto", -1e300),
    ],
)
def test_one_absurd_value_in_a_column(kernel, outlier):
    spoiled = X.assign(size=X["size"].mask(X.index == 4, outlier))
    fitted = regress(spoiled, Y, kernel=kernel)
    assert rmse(fitted.predict(NEW), NEW_TRUTH) < 0.5
    assert np.abs(fitted.predict(spoiled[4:5])) < 10


@pytest.mark.parametrize("outlier", [1e9, -1e300])
def test_one_absurd_target_is_named(outlier):
    with pytest.raises((InputError, kw.KernwrightWarning), match=r"in row 5"):
        regress(X, np.where(X.index == 4, outlier, Y), kernel="rbf")


def test_two_rows():
    x = [[0.0], [1.0]]
    low, high = KernelRegressor().fit(x, [10, 20]).predict(x)
    assert 10 - 1e-6 <= low <= high <= 20 + 1e-6
    chances = KernelClassifier().fit(x, ["a", "b"]).predict_proba(x)
    assert min(chances.diagonal()) > 0.49
    with pytest.raises(InputError, match="at least 2 rows"):
        KernelRegressor().fit(x[:1], [10])


def test_five_hundred_classes():
    rng = np.random.default_rng(0)
    middles, labels = rng.normal(size=(500, 8)), np.arange(1000) % 500
    x = middles[labels] + rng.normal(0, 0.05, (1000, 8))
    fitted = KernelClassifier(cv=[(np.arange(800), np.arange(800, 1000))]).fit(x, labels)
    assert np.mean(fitted.predict(middles) == np.arange(500)) > 0.95
    with pytest.raises(InputError, match="2,001 classes; the limit is 2,000"):
        KernelClassifier().fit(np.arange(4002.0)[:, None], np.arange(4002) % 2001)


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(140, 1))
    x = hidden * rng.normal(size=80) + rng.normal(size=(140, 80))
    assert rmse(regress(x[:40], hidden[:40, 0]).predict(x[40:]), hidden[40:, 0]) < 0.5


def test_a_postcode_is_used_and_scored_honestly():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 300, 1500), rng.normal(size=300)
    table = pd.DataFrame({"postcode": [f"AB{code} 1XY" for code in codes]})
    y = effects[codes] + rng.normal(0, 0.3, 1500)
    assert regress(table[:1000], y[:1000], kernel="rbf").score(table[1000:], y[1000:]) > 0.7
    noise = regress(table[:1000], rng.normal(size=1000), kernel="rbf")
    assert noise.ledger_.loc["fused", "query"] < 0.02


def test_column_order_changes_nothing(model):
    np.testing.assert_array_equal(regress(X.iloc[:, ::-1], Y).predict(NEW), model.predict(NEW))


@pytest.mark.parametrize(("kernel", "seed"), [("auto", 0), *(("rbf", seed) for seed in range(1, 5))])
def test_units_change_nothing(model, kernel, seed):
    rng = np.random.default_rng(seed)
    (a, b, c), (p, q, r) = 10 ** rng.uniform(-9, 9, 3), rng.normal(0, 100, 3)

    def convert(table):
        return table.assign(size=a * (table["size"] + p), age=b * (table["age"] + q))

    expected = (model if kernel == "auto" else regress(X, Y, kernel=kernel)).predict(NEW)
    predicted = regress(convert(X), c * (Y + r), kernel=kernel).predict(convert(NEW))
    assert rmse(predicted / c - r, expected) < 0.01 * Y.std()


def test_a_fit_repeats_and_leaves_global_state_alone(model, tmp_path):
    def state():
        pools = [pool["num_threads"] for pool in threadpool_info()]
        streams = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        modes = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), np.geterr()
        return (
            pools,
            streams,
            modes,
            float(torch.tensor(1e-40) * 2),
        )  # The last is 0 if denormals are flushed.

    table, before = X.copy(), state()
    again = regress(table, Y)
    again.predict(NEW)
    regress(table, Y, kernel="rbf", n_jobs=2, random_state=None).predict(NEW)
    assert state() == before
    pd.testing.assert_frame_equal(table, X)
    for name, fitted in (("first", model), ("second", again)):
        fitted.set_params(cv=5).save(tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_several_threads_may_predict_at_once(model, tmp_path):
    model.save(tmp_path / "model.kw")
    fresh, threads = kw.load(tmp_path / "model.kw"), torch.get_num_threads()  # Its caches are still empty.
    batches = [NEW[: 1 + 37 * (turn % 9)] for turn in range(18)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(fresh.predict, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, model.predict(batch), rtol=0, atol=1e-4)
    assert torch.get_num_threads() == threads
