"""Choosing experiments from the published pools in FOLDER/pools, beside BoTorch's batch method and chance.

    python benchmarks/campaigns.py --data FOLDER

A campaign starts from 10 random rows, and takes up to 8 batches of 5. It needs botorch.
"""

import time
from collections.abc import Callable
from functools import partial

import gaussian_processes as gps
import numpy as np
import pandas as pd
import protocol
import torch
from simulators import simulated

import kernwright as kw

CAMPAIGNS, FIRST, BATCH, ROUNDS = 10, 10, 5, 8
Chooser = Callable[[np.ndarray], np.ndarray]


def choosers(X: pd.DataFrame, y: np.ndarray, seed: int) -> dict[str, Chooser]:
    """Each method, as a function from the positions of the finished rows to those of the next."""
    cube, random = gps.unit_cube(gps.standardized(X)), np.random.default_rng(seed)
    torch.manual_seed(seed)
    return {
        "ours": lambda done: (
            kw.KernelRegressor().fit(X.iloc[done], y[done]).suggest(X, BATCH).index.to_numpy()
        ),
        "botorch": lambda done: gps.botorch_batch(cube, done, y[done], BATCH),
        "random": lambda done: random.choice(np.setdiff1d(np.arange(len(y)), done), BATCH, replace=False),
    }


def campaign(X: pd.DataFrame, y: np.ndarray, method: str, seed: int) -> dict[str, float]:
    """The share of the best 5% that it finds, and its mean regret in standard deviations of the pool."""
    choose, done, bests = (
        choosers(X, y, seed)[method],
        np.random.default_rng(seed).permutation(len(y))[:FIRST],
        [],
    )
    for _ in range(min(ROUNDS, len(y) // (3 * BATCH))):
        done = np.r_[done, choose(done)]
        bests.append(y[done].max())
    top = y >= np.quantile(y, 0.95)
    return {"found": top[done].sum() / top.sum(), "regret": (y.max() - np.mean(bests)) / y.std()}


def seconds(method: str, rows: int) -> dict[str, float]:
    """The least of three times for a fit and a batch from 2,000 candidates of six columns."""
    table, times = simulated("hartmann", rows=2_000), []
    for _ in range(3):
        start = time.perf_counter()
        choosers(table.X, -table.y, 0)[method](np.arange(rows))
        times.append(time.perf_counter() - start)
    return {"seconds": min(times)}


def main() -> None:
    given = protocol.parser(__doc__).parse_args()
    folder, lines = given.data / "pools", []
    for name in given.tables or protocol.manifest(folder):
        X, entry = protocol.load(folder, name)
        y = X.pop(entry["target"]).to_numpy(float) * (1 if entry["goal"] == "max" else -1)
        for method in ("ours", "botorch", "random"):
            for seed in range(CAMPAIGNS):
                work = partial(campaign, X.reset_index(drop=True), y, method, seed)
                lines.append(
                    {
                        "pool": name,
                        "method": method,
                        **protocol.once(f"campaigns-{method}", f"{name} {seed}", work),
                    }
                )
    found = pd.DataFrame(lines).pivot_table(index="pool", columns="method")
    print(found.to_string(float_format="{:.3f}".format))
    ratios = found["found", "ours"] / found["found", "botorch"]
    print(
        f"Found ÷ BoTorch: geometric mean {protocol.geometric_mean(ratios):.2f}, median {ratios.median():.2f}"
    )
    for rows in (20, 50):
        ours, theirs = (seconds(method, rows)["seconds"] for method in ("ours", "botorch"))
        print(f"{rows} rows: {ours:.2f} s against BoTorch's {theirs:.2f} s, a ratio of {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
