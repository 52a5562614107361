"""The learned kernels against their formulas, written out row by row."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.kernels import Additive, Data, Metric

KNOTS = {0: [0, 1, 3, 7], 1: [-2, 0, 5]}  # Numbers with so few values have a knot at each.
LEVELS = 3


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = np.column_stack([*(rng.choice(knots, 60) for knots in KNOTS.values()), rng.integers(LEVELS, size=60)])
    x = torch.tensor(x, dtype=torch.float64)
    x[0, 1] = torch.nan
    return Data(x, x[:, :1], (Feature("a", "a"), Feature("b", "b"), Feature("c", "c", levels=LEVELS)))


# Between knots, past both ends, with a gap, and with an unseen level.
NEW = torch.tensor([[0.5, 1, 0], [2, -1, 1], [9, -4, 2], [-1, math.nan, 1], [3, 5, -1]], dtype=torch.float64)


def moved(kernel, rows):
    """The prepared kernel, with every parameter away from its start."""
    kernel.prepare(rows)
    generator = torch.Generator().manual_seed(1)
    for parameter in kernel.parameters():
        parameter.data += 0.4 * torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
    return kernel.requires_grad_(False)


def pieces(row, rows):
    """(feature, value) of each ramp, then of each level's flag, then of the gap's."""
    ramps = []
    for j, knots in KNOTS.items():
        value = float(rows.x[:, j].nanmedian() if row[j].isnan() else row[j])
        ramps += [(j, min(1, max(0, (value - a) / (b - a)))) for a, b in pairwise(knots)]
    return [*ramps, *((2, float(row[2] == level)) for level in range(LEVELS)), (1, float(row[1].isnan()))]


def weighted(kernel, row, rows, power):
    """Each piece, times its three gains and a power of its height."""
    heights = [*kernel.ramps_.height.tolist(), *[1] * (LEVELS + 1)]
    logs = kernel.log_scale_ + kernel.log_warp_
    return np.array(
        [
            value * heights[r] ** power * math.exp(logs[r] + kernel.log_relevance_[j]) / math.sqrt(3)
            for r, (j, value) in enumerate(pieces(row, rows))
        ]
    )


def assert_block(kernel, formula):
    z = kernel.embed_all(NEW)
    np.testing.assert_allclose(kernel.block(z, z), [[formula(a, b) for b in NEW] for a in NEW], atol=1e-9)


def radial(kernel, embed):
    power = 0.7 + 1.3 / (1 + math.exp(-kernel.power_))
    return lambda a, b: math.exp(-(np.linalg.norm(embed(a) - embed(b)) ** power))


def test_metric_mixes_a_warp_of_each_number(rows):
    kernel = moved(Metric(), rows)

    def embed(row):
        w = 0.3 * weighted(kernel, row, rows, 1)
        u = np.array([w[:3].sum(), w[3:5].sum(), *w[5:]])
        return u @ (np.eye(len(u)) + 0.5 * kernel.mix_.numpy() / math.sqrt(len(u)))

    assert_block(kernel, radial(kernel, embed))


def test_additive_is_a_product_of_centred_ramps_and_trends(rows):
    kernel = moved(Additive(), rows)
    kernel.gain_ = torch.linspace(0.5, 2, len(kernel.gain_), dtype=torch.float64)
    height = kernel.ramps_.height.numpy()

    def terms(row):
        values = np.array([value for _, value in pieces(row, rows)])
        trends = [values[:3] @ height[:3], values[3:5] @ height[3:]]
        return np.r_[values[:5] * np.sqrt(height), values[5:], trends]

    centre, gain = np.mean([terms(row) for row in rows.x], 0), kernel.gain_.numpy()
    assert_block(kernel, lambda a, b: ((terms(a) - centre) * gain) @ ((terms(b) - centre) * gain))
