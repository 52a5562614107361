"""The period search finds seasons, and stays quiet otherwise."""

import numpy as np
import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.kernels import Data
from kernwright.kernels.spectral.periodogram import find_periods, series_of


def rows(t, y, other):
    features = (Feature("t", "t"), Feature("other", "other"))
    return Data(torch.tensor(np.column_stack([t, other])), torch.tensor(y[:, None]), features)


def wave(t, period):
    return np.sin(2 * np.pi * t / period + 1)


SEASONS = {
    "plain": lambda t, other: wave(t, 12.3),
    "on a steep trend, with a harmonic": lambda t, other: 0.6 * t + wave(t, 12.3) + 0.5 * wave(t, 6.15),
    "sawtooth": lambda t, other: 2 * (t / 12.3 % 1),
    "drowned by another column": lambda t, other: wave(t, 12.3) + 6 * other,
}
NO_SEASONS = {
    "noise": lambda t, rng: rng.normal(size=len(t)),
    "heavy tails": lambda t, rng: rng.standard_cauchy(len(t)),
    "random walk": lambda t, rng: rng.normal(size=len(t)).cumsum(),
    "curve": lambda t, rng: np.exp(t / 20),
    "step": lambda t, rng: (t > rng.uniform(20, 80)) * 1.0,
    "stairs": lambda t, rng: t // 14,
    "bump": lambda t, rng: np.exp(-((t - 40) ** 2) / 10),
    "constant": lambda t, rng: 0 * t,
}


@pytest.mark.parametrize("shape", SEASONS)
@pytest.mark.parametrize("seed", range(3))
def test_a_season_is_found_in_uneven_samples_with_gaps(shape, seed):
    rng = np.random.default_rng(seed)
    t, other = np.r_[rng.uniform(0, 40, 150), rng.uniform(55, 100, 100)], rng.normal(size=250)
    y = SEASONS[shape](t, other) + 0.3 * rng.normal(size=250)
    t[:10] = np.nan
    strongest = find_periods(rows(t, y, other))[0]
    assert strongest.feature == 0
    assert 1 / strongest.frequency == pytest.approx(12.3, rel=0.02)


@pytest.mark.parametrize("shape", NO_SEASONS)
@pytest.mark.parametrize("n", [100, 1500])
def test_no_season_is_invented(shape, n):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        t = np.sort(rng.uniform(0, 100, n))
        assert find_periods(rows(t, NO_SEASONS[shape](t, rng), rng.normal(size=n))) == []


def test_rounded_measurements_are_not_a_season():
    rng = np.random.default_rng(0)
    t, rounded = rng.uniform(0, 100, 2000), rng.random(2000) < 0.4
    y = rounded + 0.3 * rng.normal(size=2000)
    assert find_periods(rows(np.where(rounded, 5 * np.round(t / 5), t), y, rng.normal(size=2000))) == []


def test_the_fast_periodogram_matches_the_plain_sum():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 100, 200)
    [series] = series_of(rows(t, wave(t, 9) + rng.normal(size=200), 0 * t))
    frequencies, power = series.power(series.y)
    plain = np.abs(np.exp(-2j * np.pi * frequencies[:, None] * series.t) @ series.y[:, 0]) ** 2 / 200
    np.testing.assert_allclose(power[:100], plain[:100], atol=0.01 * plain.max())


def test_a_day_is_found_in_ten_years_of_hours():
    days = torch.arange(87_600, dtype=torch.float64)[:, None] / 24
    y = wave(days.numpy(), 1) + np.random.default_rng(0).normal(size=days.shape)
    [peak] = find_periods(Data(days, torch.tensor(y), (Feature("when", "when", role="trend"),)))
    assert peak.frequency == pytest.approx(1, abs=1e-4)
