"""The next experiments, from Python and from the command line."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist

import kernwright as kw
from kernwright.cli.app import main
from kernwright.suggest.experiments import Goal

AXIS = np.linspace(0, 1, 41)
GRID = pd.DataFrame(itertools.product(AXIS, AXIS), columns=["heat", "acid"]).rename(lambda k: f"run {k}")
DONE = GRID.sample(20, random_state=0)
FIGURES = ["prediction", "std", "chance_to_beat"]


def height(X):
    return (10 * np.exp(-((X.heat - 0.7) ** 2 + (X.acid - 0.3) ** 2) / 0.15)).rename("yield")


def fit(X, y=None):
    return kw.KernelRegressor(kernel="smooth", cv=3).fit(X, height(X) if y is None else y)


@pytest.fixture(scope="module")
def model():
    return kw.KernelRegressor().fit(DONE, height(DONE))


def test_a_batch_is_new_rows_under_their_own_index_with_the_models_figures(model):
    found = model.suggest(GRID)
    assert list(found.columns) == ["heat", "acid", *FIGURES] and found.index.is_unique and len(found) == 5
    assert found[["heat", "acid"]].equals(GRID.loc[found.index]) and not found.index.isin(DONE.index).any()
    expected = (*model.predict(found, return_std=True), model.predict_chance(found, above=height(DONE).max()))
    np.testing.assert_allclose(found[FIGURES].T, expected, atol=1e-9)
    assert height(found).max() > height(DONE).max()


def test_a_batch_is_not_five_copies_of_one_idea(model):
    greedy = GRID.iloc[np.argsort(-model.predict(GRID))[:5]]
    assert pdist(model.suggest(GRID)[["heat", "acid"]]).mean() > 2 * pdist(greedy).mean()


def test_pending_runs_count_as_chosen(model):
    whole = model.suggest(GRID[::3], 4)
    assert model.suggest(GRID[::3], 2, pending=whole[:2]).index.equals(whole.index[2:])


@pytest.mark.parametrize(("goal", "wanted"), [("min", height(GRID).min()), (6, 6)])
def test_other_goals(model, goal, wanted):
    assert (height(model.suggest(GRID, goal=goal)) - wanted).abs().min() < 0.2


@pytest.mark.parametrize("goal", [Goal(), Goal(-1.0), Goal(value=0.5)], ids=repr)
def test_expected_improvement_is_the_mean_gain_of_many_draws(goal):
    mean, std = torch.tensor([[-2, 0, 0.5, 3], [1, 0.3, 2, 2]], dtype=torch.float64)
    draws = mean + std * torch.special.ndtri(
        (torch.arange(200_000.0, dtype=torch.float64)[:, None] + 0.5) / 2e5
    )
    expected = (goal.utility(draws) + 0.4).clamp(min=0).mean(0)
    torch.testing.assert_close(goal.log_improvement(mean, std**2, -0.4).exp(), expected, rtol=2e-3, atol=0)


def test_a_campaign_over_ranges_and_choices_finds_the_peak_from_no_rows():
    space = {"heat": (0, 1), "acid": (0, 1), "solvent": ["water", "ethanol"]}
    runs = kw.KernelRegressor().suggest(space, 6)
    assert runs["prediction"].isna().all() and pdist(runs[["heat", "acid"]]).min() > 0.2
    for _ in range(5):
        y = height(runs) + 3 * (runs.solvent == "ethanol")
        runs = pd.concat([runs, fit(runs[list(space)], y).suggest(space, 4)], ignore_index=True)
    assert height(runs[runs.solvent == "ethanol"]).max() > 9.9 and runs.heat.between(0, 1).all()


def test_from_two_rows_it_tries_new_levels_and_a_column_that_never_varied():
    grid = pd.DataFrame(
        itertools.product([20, 50, 80], "abcdef", [1, 5]), columns=["heat", "ligand", "hours"]
    )
    done = grid[(grid.hours == 1) & (grid.heat + grid.ligand.map(ord)).isin([117, 178])]
    model = kw.KernelRegressor().fit(done, [1.0, 2.0])
    found = model.suggest(grid, 4)
    assert found.ligand.nunique() >= 3 and (found.hours == 5).any()
    with pytest.warns(kw.KernwrightWarning, match="Only 34 of the candidates are left"):
        assert set(grid.index) - set(model.suggest(grid, 36).index) == set(done.index)


def test_equal_outcomes_spread_the_runs_out():
    assert pdist(fit(DONE[:4], np.zeros(4)).suggest(GRID)[["heat", "acid"]]).min() > 0.25


def test_limits_on_another_target_weigh_in():
    model = fit(DONE, pd.concat([height(DONE), (10 * DONE.heat).rename("cost")], axis=1))
    found = model.suggest(GRID, limits={"cost": (None, 4.1)})
    assert found.heat.max() <= 0.45 and found.heat.iloc[0] > 0.3 and found.chance_within_limits.iloc[0] > 0.5
    with pytest.raises(kw.InputError, match="any chance of meeting the limits"):
        model.suggest(GRID, limits={"cost": (None, -1)})
    with pytest.raises(kw.InputError, match="several targets"):
        model.suggest(GRID)


def test_finished_runs_return_only_if_asked(model):
    with pytest.raises(kw.InputError, match="No candidate is left"):
        model.suggest(DONE + 1e-13)
    assert model.suggest(DONE, 2, repeats=True).index.isin(DONE.index).all()


def test_an_array_of_candidates_is_indexed_by_position():
    found = fit(DONE.to_numpy(), height(DONE)).suggest(GRID.to_numpy(), 2)
    np.testing.assert_array_equal(found[[0, 1]], GRID.iloc[found.index])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidates": GRID[["heat"]]}, "needs the column 'acid'"),
        ({"candidates": GRID[:0]}, "no candidates"),
        ({"candidates": {"heat": (1, 0), "acid": [1]}}, "must be finite and rise"),
        ({"goal": "best"}, "goal must be"),
        ({"n": 0}, "whole number"),
        ({"limits": {"yield": (5, 1)}}, "impossible"),
        ({"limits": {"heat": (0, 1)}}, "is a target"),
    ],
)
def test_bad_requests_are_named(model, arguments, message):
    with pytest.raises(kw.InputError, match=message):
        model.suggest(**{"candidates": GRID} | arguments)


@pytest.mark.parametrize("finished", [0, 1, 12])
def test_the_command_takes_rows_without_a_result_as_pending(finished, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = GRID[::100].rename_axis("name")
    grid.to_csv("grid.csv")
    results = grid.assign(**{"yield": height(grid[:finished])})[: finished and 14]
    results.to_csv("results.csv", index=False)
    assert main(["suggest", "results.csv", "--target", "yield", "--candidates", "grid.csv", "-n", "3"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="name")
    assert list(found.columns) == ["heat", "acid", *FIGURES] and len(found) == 3
    assert not found.index.isin(results.index).any() and found.prediction.notna().all() == (finished > 1)


def test_the_command_takes_ranges_and_limits(tmp_path, capsys):
    DONE.assign(out=height(DONE), cost=10 * DONE.heat).to_csv(tmp_path / "r.csv", index=False)
    options = "--target out --vary heat=0:1 --vary acid=0.2,0.3 --limit cost=:4 -n 2"
    assert main(["suggest", str(tmp_path / "r.csv"), *options.split()]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert found.heat[0] < 0.45 and found.acid.isin([0.2, 0.3]).all() and "chance_within_limits" in found
