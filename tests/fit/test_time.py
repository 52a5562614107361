"""The time limit, the race and the progress bar. A made-up clock stands in for the real one."""

import io
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

import kernwright as kw
from kernwright.fit import defaults, loop, pacing, race
from kernwright.fit.candidate import Proposal
from kernwright.kernels import RBF, Columns
from kernwright.runtime import progress
from kernwright.runtime.threads import checkpoint, run_tasks, run_until


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=n)


@pytest.fixture
def rivals(monkeypatch):
    """The default kernels: one that sees the signal, and one that does not."""
    kernels = {"sighted": Columns(RBF(0.7), [0]), "blind": Columns(RBF(0.7), [1])}
    proposals = [Proposal(kernel, {name: None}) for name, kernel in kernels.items()]
    monkeypatch.setattr(defaults, "proposals", lambda *_: proposals)


@pytest.fixture
def clock(monkeypatch, rivals):
    """Each fit takes five seconds, and one more for every ten rows of each fold and pair of candidates."""
    spent, real, start = [0.0], loop.fit, time.monotonic()

    def fit(data, plan, folds):
        spent[0] += 5 + len(data) * len(folds) * len(plan.candidates) / 20
        return real(data, plan, folds)

    monkeypatch.setattr(loop, "fit", fit)
    monkeypatch.setattr(pacing, "monotonic", lambda: start + spent[0])
    return spent


def test_a_short_limit_gives_a_whole_model_of_a_sample(clock, tmp_path):
    (X, y), (fresh, truth) = table(1600), table(2000, 1)
    model = kw.KernelRegressor(alpha=0.1, time_limit=120).fit(X, y)
    used, scored = len(model.explain(X[:1]).centers), ~np.isnan(model.oof_prediction_)
    assert 60 < clock[0] <= 120 and 400 < used < 1600
    notes = " ".join(model.notes_)
    assert f"a fit on {used:,} of the 1,600 rows" in notes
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


def test_a_generous_limit_buys_more_kernels_but_keeps_the_users_own(clock):
    X, y = table(150)
    assert "sighted_2" in kw.KernelRegressor(alpha=0.1, cv=2, time_limit=1000).fit(X, y).ledger_.index
    named = kw.KernelRegressor(kernel=RBF(1), alpha=0.1, cv=2, time_limit=2000).fit(X, y)
    assert named.ledger_.index.tolist() == ["rbf", "fused"]


@pytest.mark.parametrize("settings", [{}, {"keep_rows": False}, {"fusion": "kernels"}, {"loss": "huber"}])
def test_time_to_spare_adds_the_polished_kernel(monkeypatch, settings):
    monkeypatch.setattr(pacing, "_next", lambda last, _, data, efforts: efforts[1] if last.size < 3 else None)
    X, y = table(150)
    model = kw.KernelRegressor(cv=[(np.arange(50, 150), np.arange(50))], time_limit=1e4, **settings).fit(X, y)
    assert {"in_context", "polished"} <= set(model.ledger_.index)
    assert not any(name.endswith("_2") for name in model.ledger_.index)
    assert model.score(*table(500, 1)) > 0.7


def test_a_limit_that_is_too_short_says_what_it_needs(clock):
    with pytest.raises(kw.InputError, match=r"time_limit=3 is too short.*Allow at least 3\d s"):
        kw.KernelRegressor(alpha=0.1, time_limit=3).fit(*table(1600))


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
def raced(monkeypatch, rivals):
    for name, value in {"_RACED_FROM": 300, "_FEWEST_ROWS": 150, "_JUDGES": 100}.items():
        monkeypatch.setattr(race, name, value)
    return kw.KernelRegressor(alpha=0.1, cv=[(np.arange(100, 600), np.arange(100))])


def test_the_loser_of_a_race_keeps_a_line_that_says_so(raced):
    ledger = raced.fit(*table(600)).ledger_
    assert ledger.weight.to_dict() == {"sighted": 1, "blind": 0, "fused": 1}
    assert ledger.note["blind"] == "stopped after 150 rows; scored on 100 other support rows"
    assert ledger["query"]["blind"] < 0.1 and ledger["query"]["fused"] > 0.7


@pytest.mark.parametrize(("sharp", "stopped"), [(True, "rbf"), (False, "booster")])
def test_a_race_stops_a_kernel_that_adds_nothing_to_trees_and_trees_far_behind(
    raced, monkeypatch, sharp, stopped
):
    rivals = [
        Proposal(RBF(1), {"rbf": None}),
        Proposal(kw.kernels.Leaf(), {"booster": kw.solvers.Boosting()}),
    ]
    monkeypatch.setattr("kernwright.fit.defaults.proposals", lambda *_: rivals)
    X, _ = table(600)
    y = np.sign(X[:, 0]) if sharp else np.sin(X[:, 0] + X[:, 1])
    notes = raced.fit(X, y).ledger_.note
    assert list(notes.index[notes.str.startswith("stopped")]) == [stopped]


def test_query_labels_have_no_say_in_a_race(raced):
    X, y = table(600)
    line = raced.fit(X, y).ledger_.loc["blind"]
    y[:100] = np.sin(2 * X[:100, 1])  # On the query rows, the loser would now win.
    assert raced.fit(X, y).ledger_.loc["blind"].tolist() == pytest.approx(line.tolist())


def test_the_bar_gives_the_time_left(monkeypatch):
    monkeypatch.setattr(progress, "monotonic", lambda: 30.0)
    count = progress.Progress(total=4, started=0.0)
    assert count.bar().endswith("] 0:30 so far")
    count.advance()
    assert count.bar() == "[######------------------] about 1:30 left"
    count.deadline = 60.0
    assert count.bar() == "[############------------] at most 0:30 left"


def test_a_verbose_fit_draws_its_bar_in_a_terminal_and_in_a_notebook(monkeypatch):
    screen, shown = io.StringIO(), []
    terminal = Console(file=screen, force_terminal=True, force_interactive=True, _environ={"TERM": "xterm"})
    monkeypatch.setattr(progress, "Console", lambda **_: terminal)
    model = kw.KernelRegressor(kernel=RBF(1), alpha=0.1, verbose=True).fit(*table(40))
    assert " left" in screen.getvalue()

    def display(bundle, **_):
        shown.append(bundle["text/plain"])
        return SimpleNamespace(update=display)

    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress, "Console", lambda **_: SimpleNamespace(is_jupyter=True))
    model.fit(*table(40))
    assert shown[0].startswith("[---") and shown[-1] == ""
