"""Noise-free test functions from the literature on computer experiments (Surjanovic and Bingham, 2013)."""

import numpy as np
import pandas as pd
from protocol import Split

_HARTMANN_A = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_P = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(a, b):
    return (
        (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2
        + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a)
        + 10
    )


def borehole(well, reach, upper, upper_head, lower, lower_head, length, conductivity):
    log = np.log(reach / well)
    resistance = log * (1 + 2 * length * upper / (log * well**2 * conductivity) + upper / lower)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def hartmann(*columns):
    squared = (_HARTMANN_A * (np.stack(columns, 1)[:, None] - _HARTMANN_P) ** 2).sum(2)
    return -np.exp(-squared) @ [1, 1.2, 3, 3.2]


#: Each function, with the lowest and the highest value of each input.
SIMULATORS = {
    "branin": (branin, [-5, 0], [10, 15]),
    "borehole": (
        borehole,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    "hartmann": (hartmann, [0] * 6, [1] * 6),
}


def simulated(name: str, seed: int = 0, rows: int = 1_000) -> Split:
    """So many training rows and as many test rows, drawn uniformly."""
    function, low, high = SIMULATORS[name]
    x = np.random.default_rng(seed).uniform(low, high, (2 * rows, len(low)))
    X, y = pd.DataFrame(x).add_prefix("x"), function(*x.T)
    return Split(name, "regression", X[:rows], y[:rows], X[rows:], y[rows:])
