"""Targets that are written as text, hold codes, could be two tasks, or stand among the columns."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.data.rows.table import TableOptions, read_rows
from kernwright.data.rows.targets import infer_task, read_targets

N = 300
rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.uniform(0, 8, N), "b": rng.normal(size=N)})
READING = (X["a"] + rng.normal(0, 0.3, N)).clip(0.1).rename("co")
FRAUD = pd.Series(np.where(rng.random(N) < 0.12, "fraud", "legit"))
STARS = pd.Series(rng.integers(1, 6, N))
SLIPS = np.arange(N) % 33 == 0


def read(X, y, task="regression", **options):
    return read_rows(X, read_targets(task, y), None, None, TableOptions(**options))


def test_amounts_as_people_write_them_are_a_target():
    targets = read_targets("regression", ["$56.7M", "$537K", "-", "$1,200"])
    np.testing.assert_array_equal(targets.values[:, 0], [567e5, 537e3, np.nan, 1200])
    with pytest.raises(kw.InputError, match="must hold finite numbers"):
        read_targets("regression", ["$5M", "plenty"])


@pytest.mark.parametrize("y", [[0, 1, 2, 3] * 9, [1.0, 2.0, np.nan, 5.0] * 9, list(range(26)) * 9])
def test_whole_numbers_that_could_be_counts_or_classes_need_a_task(y):
    with pytest.raises(kw.InputError, match=r"'claims' holds \d+ whole numbers.*--task.*task="):
        infer_task(pd.Series(y, name="claims"))


@pytest.mark.parametrize("codes", [[-200], [-9], [9999], [-99.9], [97, 98, 99], [-999, 999]])
def test_a_code_in_the_target_is_refused_until_it_is_declared(codes):
    y = READING.copy()
    y[:15] = np.resize(codes, 15)
    with pytest.raises(kw.InputError, match=rf"'co' is {codes[0]}.* in 15 rows.*special_values=\{{'co': \["):
        read(X, y)
    assert read(X, y, special_values={"CO": codes, "b": [7]}).positions.tolist() == list(range(15, N))
    assert len(read(X, y, special_values={"co": []}).positions) == N


def test_a_declared_code_does_not_bend_the_fit():
    y = READING.mask(np.arange(N) % 20 == 0, -200)
    model = kw.KernelRegressor(kernel="linear", cv=2, special_values={"co": [-200]}).fit(X, y)
    assert np.abs(model.predict(X) - X["a"]).max() < 0.2


@pytest.mark.parametrize(
    "y",
    [(READING + 1000).mask(X["b"] > 0, 0), READING.clip(1, 5), np.exp(READING).clip(0, 999), STARS - 2],
    ids=["zeros", "caps", "a cap on a long tail", "a scale from -1"],
)
def test_many_zeros_and_caps_are_ordinary(y):
    assert len(read(X, y).positions) == N


@pytest.mark.parametrize(
    ("leak", "y", "task"),
    [
        (FRAUD.map({"fraud": "blocked", "legit": "paid"}), FRAUD, "classification"),
        ((FRAUD == "fraud") * 7.5, FRAUD, "classification"),
        (FRAUD.map({"fraud": "yes"}), FRAUD, "classification"),
        (STARS * 3 % 5, STARS, "classification"),
        (STARS.map(dict(enumerate("abcde", 1))), STARS, "regression"),
        (READING, READING, "regression"),
    ],
)
def test_a_column_that_recodes_the_target_is_refused_and_a_near_copy_is_warned_of(leak, y, task):
    with pytest.raises(kw.InputError, match=r"'leak' only recodes the target.*--ignore"):
        read(X.assign(leak=leak), y, task)
    assert not read(X.assign(leak=leak), y, task, ignore="leak").warnings
    assert len(read(X.assign(leak=leak).to_numpy(), y, task).positions) == N
    others = np.array([rng.choice(leak[y != label]) for label in y], leak.to_numpy().dtype)
    [warning] = read(X.assign(leak=leak.mask(SLIPS, others)), y, task).warnings
    assert warning.startswith("Column 'leak'")


def test_a_law_is_fitted_and_a_rescaled_target_with_slips_is_warned_of():
    assert len(read(X, 3 * X["a"]).positions) == len(read(X.assign(dose=STARS), 3 * STARS).positions) == N
    [warning] = read(X.assign(cents=(100 * READING).mask(SLIPS, 800 * rng.random(N))), READING).warnings
    assert warning.startswith("Column 'cents'")
