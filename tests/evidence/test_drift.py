"""`drift`: quiet on batches like the training rows, and right about what changed in the others."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kernwright as kw
from kernwright.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
QUICK = {"kernel": kw.kernels.RBF(3.0), "alpha": 0.3, "cv": 2}


def customers(n, seed):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(n, 3)), columns=["age", "spend", "noise"])
    X["spend"] = np.exp(0.6 * X["age"] + 0.8 * X["spend"])
    X["plan"] = generator.choice(["month", "year", "life"], n, p=[0.5, 0.49, 0.01])
    X["shop"] = [f"s{k}" for k in generator.integers(0, 150, n)]
    return X, X["age"] + np.log(X["spend"]) + 2 * (X["plan"] == "month") + generator.normal(0, 0.3, n)


@pytest.fixture(scope="module", params=["rows", "no rows", "trees"])
def model(request, tmp_path_factory):
    trees = {"kernel": kw.kernels.Leaf(40), "solver": "boosting"} if request.param == "trees" else {}
    fitted = kw.KernelRegressor(**QUICK | trees, keep_rows=request.param != "no rows").fit(*customers(400, 0))
    fitted.save(path := tmp_path_factory.mktemp("drift") / "m.kw")
    return kw.load(path)


def test_batches_of_any_size_from_the_same_source_are_seldom_flagged(model):
    found = [model.drift(customers(n, seed)[0]) for seed, n in enumerate([1, 10, 100, 300] * 10, 1)]
    assert sum(each.drifted for each in found) <= 4
    assert model.drift(customers(3000, 1)[0]).size < 0.1


def test_a_subgroup_is_named_with_the_shift_in_the_mean_prediction(model):
    X = customers(600, 1)[0].query("plan == 'month'")
    found = model.drift(X)
    assert (
        found.drifted and found.columns.index[0] == "plan" and found.columns["part"].sum() == pytest.approx(1)
    )
    expected = model.predict(X).mean() - model.predict(customers(400, 0)[0]).mean()
    assert found.shift == pytest.approx(expected, abs=0.1) and "plan: month went from" in str(found)


def test_a_broken_link_is_found_though_no_column_changed(model):
    X = customers(300, 1)[0]
    found = model.drift(X.assign(spend=X["spend"].to_numpy()[::-1]))
    assert found.drifted and set(found.columns.index[:2]) == {"age", "spend"}
    assert found.columns.loc["age", "change"] == "its link with spend"


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("age", np.nan, "gaps went from 0% of rows to 100%"),
        ("plan", "week", "new levels"),
        ("spend", 1e9, "median"),
    ],
)
def test_a_broken_feed_is_described(model, column, value, words):
    found = model.drift(customers(50, 1)[0].assign(**{column: value}))
    assert found.drifted and found.columns.index[0] == column and words in found.columns["change"].iloc[0]


def test_the_size_does_not_grow_with_the_batch(model):
    X = customers(3000, 1)[0]
    small, large = (model.drift(X.assign(age=X["age"] + 0.5)[:n]) for n in (300, 3000))
    assert large.p_value < small.p_value and large.size == pytest.approx(small.size, rel=0.3)
    assert large.columns.loc["age", "size"] == pytest.approx(
        0.5 + X["age"].mean() - customers(400, 0)[0]["age"].mean(), rel=0.15
    )


def test_a_few_wild_values_are_found(model):
    batches = [customers(200, seed)[0] for seed in range(1, 21)]
    found = [model.drift(X.assign(age=X["age"] * np.where(X.index < 10, 100, 1))) for X in batches]
    assert sum(each.drifted for each in found) >= 19
    assert "far outside its training range" in found[0].columns.loc["age", "change"] and found[0].size > 0.1


def payloads(kind, n, seed, moved=False):
    generator = np.random.default_rng(seed)
    if kind == "vectors":
        vectors = generator.normal(size=(n, 40)) + 2 * moved * (np.arange(40) < 2)
        return pd.DataFrame({"photo": list(vectors)}), vectors[:, :2].sum(1)
    counts = generator.poisson(0.15 + 0.6 * moved * (np.arange(70) < 5), (n, 70))
    words = np.array(
        [f"{a}{b}ing" for a in "bcdfghj" for b in ("a", "e", "i", "o", "u", "al", "el", "il", "ol", "ul")]
    )
    texts = pd.DataFrame({"advert": [" ".join(words.repeat(row)) for row in counts]})
    return sparse.csr_array(counts * 1.0) if kind == "sparse" else texts, counts[:, :5].sum(1) * 1.0


@pytest.mark.parametrize(("kind", "keep_rows"), [("vectors", True), ("sparse", False), ("words", False)])
def test_vectors_sparse_rows_and_texts_have_a_size(kind, keep_rows):
    kernel = "words" if kind == "words" else "vectors"
    model = kw.KernelRegressor(kernel=kernel, cv=2, keep_rows=keep_rows).fit(*payloads(kind, 250, 0))
    found = model.drift(payloads(kind, 150, 1, moved=True)[0])
    assert found.drifted and found.size > 1 and found.columns["size"].iloc[0] > 0.5
    assert "changed" in found.columns["change"].iloc[0]
    assert sum(model.drift(payloads(kind, 100, seed)[0]).drifted for seed in range(1, 21)) <= 2


@pytest.mark.parametrize("settings", [{"loss": "poisson", "exposure": "years"}, {"cv": "auto"}])
def test_the_mean_prediction_is_that_of_predict(settings):
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"patient_id": np.arange(300) // 5, "dose": generator.normal(size=300)})
    X["years"] = generator.uniform(1, 5, 300)
    y = np.exp(generator.normal(size=60).repeat(5) / 2 + X["dose"] / 5)
    model = kw.KernelRegressor(**QUICK | settings).fit(X, y)
    assert "exposure" in settings or model.model_.structure.variants
    assert model.drift(X[:50]).predictions["batch"].item() == pytest.approx(model.predict(X[:50]).mean())


def test_a_forecaster_drifts_only_in_the_columns_that_it_is_given():
    generator, months = np.random.default_rng(0), pd.date_range("2018-01-01", periods=72, freq="MS")
    X = pd.MultiIndex.from_product([months, list("abcdefgh")], names=["month", "store"]).to_frame(False)
    X["price"], X["rain"] = generator.normal(5, 1, 576), generator.normal(size=72).repeat(8)
    y = 200 + X.index / 8 + 30 * np.sin(X["month"].dt.month) - 10 * X["price"] + 5 * X["rain"]
    model = kw.KernelForecaster(kernel="linear", time="month", series="store", horizon=3, cv=2)
    model, later = model.fit(X[:-24], y[:-24]), X[-24:]
    assert model.drift(later).predictions["batch"].item() == pytest.approx(model.predict(later).mean())
    assert model.drift(later).predictions["training"].item() == pytest.approx(y[:-24].mean(), rel=0.05)
    same = (
        later.assign(price=generator.normal(5, 1, 24), rain=generator.normal(size=3).repeat(8))
        for _ in range(20)
    )
    assert sum(model.drift(batch).drifted for batch in same) <= 1
    found = model.drift(later.assign(price=later["price"] + 2))
    assert found.drifted and found.columns.index[0] == "price" and found.size > 0.3


def test_time_running_on_is_no_drift():
    (X, y), later = (
        customers(300, 0),
        customers(200, 1)[0].assign(day=pd.date_range("2021-01-01", periods=200)),
    )
    X["day"] = pd.date_range("2019-01-01", periods=300, freq="2D")
    model = kw.KernelRegressor(**QUICK, time="day").fit(X, y + np.arange(300) / 100)
    assert not model.drift(later).drifted and model.drift(later.assign(age=later["age"] + 1)).drifted


def test_the_command_gives_pythons_figures_for_a_class(tmp_path, capsys):
    (X, y), batch = customers(200, 0), customers(200, 1)[0].query("age > 0")
    model = kw.KernelClassifier(**QUICK).fit(X, np.where(y > 1, "yes", "no"))
    model.save(tmp_path / "m.kw")
    batch.to_csv(tmp_path / "new.csv", index=False)
    command, expected = ["drift", str(tmp_path / "m.kw"), str(tmp_path / "new.csv")], model.drift(batch)
    assert expected.shift == expected.predictions.loc["yes", "shift"] > 0.1
    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["drifted"] is True and printed["shift"] == pytest.approx(expected.shift)
    assert printed["columns"][0]["column"] == "age"
    assert main(command) == 0 and "The batch has drifted" in capsys.readouterr().out
    assert main([*command, "--level", "5"]) == 2 and "between 0 and 1" in capsys.readouterr().err
    with pytest.raises(kw.InputError, match=r"no row|0 sample"):
        model.drift(X[:0])
