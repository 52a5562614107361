"""compress and keep_rows=False."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist

import kernwright as kw
from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.anonymity import microaggregated
from kernwright.edit.summary import summarized
from kernwright.kernels import RBF, Data, Leaf
from kernwright.kernels.labels import fingerprints
from kernwright.solvers import Cells, Centers, ConjugateGradient, Nystrom
from kernwright.solvers.distillation import restated
from kernwright.solvers.kmeans import group_means

SPLIT = [(np.arange(200), np.arange(200, 300))]


def rows(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"income": rng.lognormal(10, 0.5, n), "age": rng.uniform(20, 70, n)})
    X["kind"] = rng.choice(["owner", "renter"], n)
    y = np.log(X.income) + np.sin(X.age / 8) + (X.kind == "owner") + 0.1 * rng.normal(size=n)
    return X, y


X, y = rows(300, 0)
X.loc[7, ["income", "age"]] = 987654.321, 104.25  # The largest of both columns, so limits would spell it out.
X_new, y_new = rows(1000, 1)


@pytest.fixture(scope="module")
def teacher():
    return kw.KernelRegressor(kernel=["metric", Leaf(30)], cv=SPLIT).fit(X, y)


@pytest.fixture(scope="module")
def small(teacher):
    return teacher.compress(12)


@pytest.fixture(scope="module")
def bare():
    return kw.KernelRegressor(cv=SPLIT, keep_rows=False).fit(X, y)


def traces(model, folder, values):
    """Which of the `values` stand in the model's file: in an array of either precision, or in its text."""
    model.save(folder / "m.kw")
    arrays = load_file(folder / "m.kw")
    text = arrays.pop("model.json").tobytes().decode()
    found = np.array([repr(value)[:12] in text and len(repr(value)) > 5 for value in values.tolist()])
    for array in arrays.values():
        if array.dtype.kind == "f":
            found |= np.isin(values.astype(array.dtype), array)
    return values[found]


@pytest.mark.parametrize("which", ["small", "bare"])
def test_the_file_holds_no_cell_label_or_hash_of_a_row(which, request, teacher, tmp_path):
    model, cells = request.getfixturevalue(which), np.r_[X.income, X.age, y]
    assert len(traces(teacher, tmp_path, cells)) == len(cells)
    assert traces(model, tmp_path, cells).tolist() == []
    hashes = fingerprints(teacher.model_.training.data).numpy()
    arrays = load_file(tmp_path / "m.kw").values()
    assert not any(np.isin(array, hashes).any() for array in arrays if array.dtype == np.int64)


@pytest.mark.parametrize("which", ["small", "bare"])
def test_a_loaded_copy_predicts_explains_and_covers(which, request, tmp_path):
    model = request.getfixturevalue(which)
    model.save(tmp_path / "m.kw")
    loaded = kw.load(tmp_path / "m.kw")
    np.testing.assert_allclose(loaded.predict(X_new), model.predict(X_new), rtol=1e-12)
    assert loaded.score(X_new, y_new) > 0.95
    low, high = loaded.predict_interval(X_new, coverage=0.9).T
    assert 0.84 < ((low <= y_new) & (y_new <= high)).mean() < 0.99
    told = loaded.explain(X_new[:3])
    total = np.ravel(told.base) + np.ravel(told.contributions.sum(1))
    np.testing.assert_allclose(total, loaded.predict(X_new[:3]), rtol=1e-7)


def test_compress_gives_a_new_small_model(teacher, small, tmp_path):
    assert teacher.model_.training is not None and small.model_.training is None
    assert list(small.centers_.columns) == list(X.columns) and len(small.centers_) == 12
    assert set(small.centers_.kind) == {"owner", "renter"} and small.centers_.age.between(20, 105).all()
    assert np.corrcoef(small.predict(X_new), teacher.predict(X_new))[0, 1] > 0.995
    assert list(small.ledger_.index) == ["metric", "fused"]
    for name, model in (("large", teacher), ("small", small)):
        model.save(tmp_path / name)
    assert (tmp_path / "small").stat().st_size < (tmp_path / "large").stat().st_size * 0.8


def test_a_student_of_memorized_noise_earns_nothing():
    noise = np.random.default_rng(0).normal(size=(100, 5))
    model = kw.KernelRegressor(kernel=RBF(0.5), alpha=1e-3, cv=2).fit(noise[:, 1:], noise[:, 0]).compress(100)
    assert model.score(noise[:, 1:], noise[:, 0]) > 0.15
    assert model.ledger_.loc["fused", "query"] < 0.05


def test_query_labels_do_not_reach_the_students_held_out_record(monkeypatch):
    records = []

    def spy(model, seen):
        records.append(model.kept.held_out.raw)
        return summarized(model, seen)

    monkeypatch.setattr("kernwright.edit.summary.summarized", spy)
    for target in (y, y.where(y.index < 200, -y)):
        kw.KernelRegressor(kernel=RBF(1.5), alpha=0.1, cv=SPLIT).fit(X, target).compress(6)
    torch.testing.assert_close(*records)


def test_classes_from_trees_alone():
    cuts = y.quantile([1 / 3, 2 / 3])
    model = kw.KernelClassifier(kernel=Leaf(30), cv=SPLIT).fit(X, np.digitize(y, cuts)).compress(10)
    assert model.score(X_new, np.digitize(y_new, cuts)) > 0.82


@pytest.mark.parametrize("route", ["compress", "keep_rows"])
def test_counts_keep_their_total(route):
    counts = np.random.default_rng(0).poisson(np.exp(y - 10))
    settings = {"kernel": RBF(2.0), "alpha": 1.0, "loss": "poisson", "cv": SPLIT}
    model = kw.KernelRegressor(**settings, keep_rows=route == "compress").fit(X, counts)
    model = model.compress(10) if route == "compress" else model
    assert model.predict(X).sum() == pytest.approx(counts.sum(), rel=0.02)
    assert np.corrcoef(np.log(model.predict(X_new)), y_new)[0, 1] > 0.8


@pytest.mark.parametrize("route", ["compress", "keep_rows"])
def test_survival_keeps_its_curves_and_no_row_s_time(route, tmp_path):
    rng = np.random.default_rng(0)
    outcome = pd.DataFrame({"days": rng.exponential(np.exp(10 - y)), "died": rng.random(300) < 0.8})
    full = kw.KernelSurvival(kernel=RBF(2.0), alpha=1.0, cv=SPLIT).fit(X, outcome)
    model = full.compress(10) if route == "compress" else kw.KernelSurvival(**full.get_params(deep=False))
    model = model if route == "compress" else model.set_params(keep_rows=False).fit(X, outcome)
    curves = (m.predict_survival_function(X_new, [0.2, 0.5, 1.5]).to_numpy() for m in (model, full))
    assert np.abs(np.subtract(*curves)).mean() < 0.04
    assert traces(model, tmp_path, outcome.days.to_numpy()).tolist() == []


def test_compress_refuses_by_cause(teacher, small):
    with pytest.raises(kw.InputError, match="n_centers must be a whole number"):
        teacher.compress(0)
    with pytest.raises(kw.InputError, match="keeps no training rows"):
        small.compress(4)
    with pytest.raises(kw.InputError, match="monotone"):
        kw.KernelRegressor(kernel="additive", monotone={"income": 1}, cv=SPLIT).fit(X, y).compress(4)
    tight = kw.KernelRegressor(kernel=RBF(1.0), alpha=0.1, cv=SPLIT, max_memory="5MB").fit(X, y)
    tight.set_params(max_memory="100kB")
    with pytest.raises(kw.InputError, match=r"60 centers needs .*, but 100"):
        tight.compress(300)
    assert not hasattr(tight, "centers_")


@pytest.mark.parametrize("solver", [Nystrom(100), Cells(100), Centers(300, max_epochs=3)], ids=repr)
def test_no_center_lies_on_a_row(solver):
    model = kw.KernelRegressor(kernel=RBF(1.0), solver=solver, alpha=0.1, cv=SPLIT, keep_rows=False).fit(X, y)
    [machine] = model.model_.machines
    bank = machine.solution.expansion
    distances = cdist(bank.kernel.embed_all(model.model_.encode(X)), bank.centers)
    assert distances.min() > 1e-4
    assert distances[7].min() > 1  # The outlier, to which k-means would give a center of its own.


def test_a_table_of_categories_shows_no_rare_row_as_a_center():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcd"), (300, 4)), columns=list("wxyz"))
    target = (table.w == "a") + rng.normal(size=300)
    model = kw.KernelRegressor(kernel=RBF(1.5), alpha=1.0, cv=SPLIT, keep_rows=False).fit(table, target)
    copies = table.value_counts().rename("copies").reset_index()
    assert (model.centers_.dropna().merge(copies).copies >= 5).all()


@pytest.mark.parametrize("targets", [1, 2])
def test_a_leaf_solve_becomes_trees_exactly(targets, make_data, prepared):
    data, new = make_data(200, targets=targets), make_data(50, seed=1).x
    kernel, solver = prepared(Leaf(10, min_rows=15), data), ConjugateGradient()
    on_rows = solver.solve(kernel, data, 0.5)
    torch.testing.assert_close(restated(on_rows, data).expansion(new), on_rows.expansion(new))


def test_microaggregation_keeps_common_values_and_codes():
    x = torch.tensor([[0, 0, 0, 0, 0, 1, 2, 3, 6, 40], list(range(10))], dtype=torch.float64).T
    found = microaggregated(Data(x, x, (Feature("a", "a"), Feature("b", "b", levels=10)))).x
    np.testing.assert_allclose(found.T, [[0] * 5 + [10.4] * 5, range(10)])


def test_each_center_is_a_mean_of_five_rows_of_its_own():
    shares = group_means(torch.eye(18, dtype=torch.float64).repeat(2, 1), torch.Generator().manual_seed(0))
    assert (shares > 0).sum(1).tolist() == [5, 5, 5] and (shares > 0).sum(0).max() == 1


def test_no_mean_on_a_grid_is_a_row():
    ages = torch.arange(10.0, 40, dtype=torch.float64)[:, None]
    assert not torch.isin(group_means(ages, torch.Generator().manual_seed(0)), ages).any()


def test_fewer_than_five_rows_are_refused():
    with pytest.raises(kw.InputError, match="at least 5 different rows, but there are 3"):
        kw.KernelRegressor(kernel=RBF(1.0), alpha=0.1, keep_rows=False).fit(X[:3], y[:3])


@pytest.mark.parametrize("route", ["keep_rows", "compress", "without"])
def test_the_file_names_no_address_of_one_row(route, tmp_path):
    people = [f"person{k}@home.example" for k in range(20)]
    table = X.assign(email=[f"team{k % 20}@corp.example" for k in range(280)] + people)
    model = kw.KernelRegressor(kernel=RBF(2.0), alpha=0.3, cv=3, keep_rows=route != "keep_rows").fit(table, y)
    model = model.compress(8) if route == "compress" else model
    (model.without(rows=range(280, 300)) if route == "without" else model).save(tmp_path / "m.kw")
    content = (tmp_path / "m.kw").read_bytes()
    assert b"team7@corp.example" in content and b"home.example" not in content
    answers = kw.load(tmp_path / "m.kw").predict(table.loc[[0] * 20].assign(email=people))
    assert np.ptp(answers) < 1e-9


@pytest.mark.parametrize("which", ["small", "bare"])
def test_about_one_ordinary_row_in_a_hundred_is_declined(which, request):
    assert request.getfixturevalue(which).abstain(X_new).mean() < 0.025


def test_rows_that_many_share_stay_centers():
    table = pd.DataFrame({"grade": list("abc") * 100})
    model = kw.KernelRegressor(kernel=RBF(1.0), alpha=0.01, cv=SPLIT, keep_rows=False).fit(
        table, [1, 5, 2] * 100
    )
    np.testing.assert_allclose(model.predict(table[:3]), [1, 5, 2], atol=0.01)
    assert sorted(model.centers_.grade) == ["a", "b", "c"]
