"""Successive halving, the time limit and the progress bar. A made-up clock stands in for the real one."""

import io
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.data.rows.table import read_any_task
from kernwright.fit import portfolio, search, tuning
from kernwright.fit.folds import make_folds
from kernwright.fit.members import Role
from kernwright.fit.settings import Settings
from kernwright.kernels import RBF, Columns
from kernwright.runtime.threads import checkpoint, run_tasks, run_until

ROLES = (Role.MAIN, Role.RIVAL)


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=n)


@pytest.fixture
def rivals(monkeypatch):
    """The default members: a kernel that sees the signal, and one that does not."""
    monkeypatch.setattr(
        portfolio, "kernels", lambda *_: [(Columns(RBF(0.7), [k]), role) for k, role in enumerate(ROLES)]
    )
    monkeypatch.setattr(portfolio, "boosters", lambda _: [])


@pytest.fixture
def clock(monkeypatch, rivals):
    """Each fit takes five seconds, and one more for every ten rows of each fold and pair of members."""
    spent, real, start = [0.0], search.blend, time.monotonic()

    def fit(data, plan, folds):
        spent[0] += 5 + len(data) * len(folds) * len(plan.members) / 20
        return real(data, plan, folds)

    monkeypatch.setattr(search, "blend", fit)
    monkeypatch.setattr(search, "monotonic", lambda: start + spent[0])
    return spent


def test_a_short_limit_gives_a_whole_model_of_a_sample(clock, tmp_path):
    (X, y), (fresh, truth) = table(1600), table(2000, 1)
    model = kw.KernelRegressor(alpha=0.1, time_limit=120).fit(X, y)
    used, scored = len(model.explain(X[:1]).centers), ~np.isnan(model.oof_prediction_)
    assert 60 < clock[0] <= 120 and 400 < used < 1600
    notes = " ".join(model.notes_)
    assert f"one fold, on {used:,} of the 1,600 rows" in notes
    assert f"from {scored.sum()} of the 1,600 rows" in notes
    line = model.ledger_.loc["fused"]
    assert np.sqrt(np.mean((model.oof_prediction_ - y)[scored] ** 2)) == pytest.approx(line.error)
    assert model.score(fresh, truth) == pytest.approx(line["query"], abs=4 * line.query_se)
    model.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(
        kw.load(tmp_path / "m.kw").predict_interval(X[:5]), model.predict_interval(X[:5])
    )


def test_an_ample_limit_gives_the_usual_model(clock):
    X, y = table(1600)
    model = kw.KernelRegressor(alpha=0.1, time_limit=450).fit(X, y)
    assert clock[0] <= 450 and "allowed the usual fit" in " ".join(model.notes_)
    np.testing.assert_array_equal(
        model.predict(X[:9]), kw.KernelRegressor(alpha=0.1).fit(X, y).predict(X[:9])
    )


def test_a_limit_that_is_too_short_stops_the_first_fit_and_says_so(monkeypatch):
    def endless(*_):
        while True:
            checkpoint()
            time.sleep(0.005)

    monkeypatch.setattr(search, "blend", endless)
    with pytest.raises(kw.InputError, match=r"time_limit=0.2 is too short.*Allow more, such as"):
        kw.KernelRegressor(kernel="rbf", time_limit=0.2).fit(*table(1600))


@pytest.mark.filterwarnings("error")
def test_a_vast_limit_is_no_limit(capfd):
    X, y = table(300)
    limited, free = (kw.KernelRegressor(kernel=RBF(1), time_limit=limit).fit(X, y) for limit in (1e300, None))
    np.testing.assert_array_equal(limited.predict(X), free.predict(X))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_keeps_a_rare_class_on_both_sides_at_its_rate(clock, seed):
    X, _ = table(6000, seed)
    y = np.arange(6000) % 500 == 7
    model = kw.KernelClassifier(alpha=0.1, time_limit=50, random_state=seed).fit(X, y)
    assert "one fold, on" in " ".join(model.notes_)
    scored = ~np.isnan(model.oof_prediction_[:, 1])
    assert y[scored].sum() >= 2
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.002, rel=0.5)


@pytest.mark.parametrize("limit", [0, -1, "soon", np.nan])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(kw.InputError, match="time_limit must be a number of seconds"):
        kw.KernelRegressor(time_limit=limit).fit(*table(20))


def test_work_that_passes_its_deadline_is_stopped_on_every_thread():
    def endless():
        while True:
            checkpoint()
            time.sleep(0.005)

    assert run_until(time.monotonic() + 0.05, lambda: run_tasks([endless, endless], threads=2)) is None
    assert run_until(time.monotonic() + 60, lambda: 7) == 7


@pytest.fixture
def halving(rivals):
    return kw.KernelRegressor(alpha=0.1, cv=[(np.arange(100, 600), np.arange(100))])


def test_an_idle_member_is_stopped_and_named_in_the_notes(halving):
    ledger = halving.fit(*table(600)).ledger_
    assert ledger.weight.to_dict() == {"columns": 1, "fused": 1} and ledger["query"]["fused"] > 0.7
    assert any(note.startswith("Stopped") and note.endswith("columns_2.") for note in halving.notes_)
    assert [note.split(":")[0] for note in halving.notes_ if "Solver for" in note] == ["Solver for columns"]


def test_named_kernels_are_never_stopped(halving):
    halving.set_params(kernel=[Columns(RBF(0.7), [0]), Columns(RBF(0.7), [1])])
    assert len(halving.fit(*table(600)).ledger_) == 3


def test_query_labels_have_no_say_in_who_is_stopped(halving):
    X, y = table(600)
    y[:100] = 9 * np.sin(2 * X[:100, 1])  # On the query rows, the other kernel would win.
    assert halving.fit(X, y).ledger_.index.tolist() == ["columns", "fused"]


@pytest.mark.parametrize(
    ("leader", "kept"), [("kernel", {"metric"}), ("noise", {"booster"}), ("vectors", set())]
)
def test_on_a_large_table_the_metric_kernel_goes_on_only_where_kernels_lead(leader, kept, monkeypatch):
    monkeypatch.setattr(search, "EXACT_UP_TO", 1_000)
    monkeypatch.setattr(tuning, "RUNG_ROWS", (100, 400))
    rng = np.random.default_rng(0)
    x, vectors, noise = rng.normal(size=(1600, 3)), rng.normal(size=(1600, 40)), rng.normal(size=1600)
    X = pd.DataFrame(x).assign(v=list(vectors)) if leader == "vectors" else x
    signal = {"kernel": 10 * np.sin(x.sum(1)), "noise": 0.3 * (x[:, 0] > 0), "vectors": vectors.sum(1)}
    model = kw.KernelRegressor().fit(X, signal[leader] + noise)
    assert {"metric", "booster"} & set(model.ledger_.index) == kept


@pytest.mark.parametrize(
    ("rows", "levels", "tried"), [(600, 2, False), (1_600, 2, True), (1_600, 9, False), (6_100, 9, True)]
)
def test_the_metric_kernel_needs_many_rows_and_more_still_for_categories(rows, levels, tried):
    X, y = table(rows)
    frame = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(np.arange(rows) % levels)})
    data = read_any_task(frame, y, "regression", None, None, Settings()).data
    names = [kernel.name for kernel, _ in portfolio.kernels(data, make_folds(data, "auto")[0])]
    assert names[0] == "in_context" and ("metric" in names) == tried


def test_the_default_fits_a_table_past_the_exact_solve():
    (X, y), (fresh, truth) = table(12_500), table(2_000, 1)
    model = kw.KernelRegressor().fit(X, y)
    assert "cholesky" not in set(model.ledger_["solver"])
    assert model.evaluate(fresh, truth)["error"] == pytest.approx(0.3, rel=0.06)
    assert model.ledger_.error["fused"] == pytest.approx(0.3, rel=0.06)


@pytest.mark.parametrize("place", ["terminal", "notebook", "file"])
def test_a_verbose_fit_logs_and_draws_its_bar_where_it_can(monkeypatch, place):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    kw.KernelRegressor(kernel=RBF(1), alpha=0.1, verbose=True).fit(*table(40))
    assert "Learning rbf" in screen.getvalue()
    assert (" left" in screen.getvalue()) == (place != "file")
