"""Fit on 800 rows, predict 1.5 million, and measure the memory that the prediction adds.

    python benchmarks/long_prediction.py [--rows 1500000]

The table is generated. The exit status is 1 if the prediction adds more than a tenth of what the whole
kernel matrix would take in float64.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import psutil

import kernwright as kw

TRAINING_ROWS = 800


def make_table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 7)), columns=list("abcdefg"))
    X["kind"] = pd.Categorical.from_codes(rng.integers(0, 3, rows), ["x", "y", "z"])
    return X, (
        np.sin(2 * X["a"]) + X["b"] * X["c"] + (X["kind"] == "x") + rng.normal(0, 0.2, rows)
    ).to_numpy()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_500_000)
    rows = parser.parse_args().rows
    model = kw.KernelRegressor().fit(*make_table(TRAINING_ROWS, 0))
    X, y = make_table(rows, 1)
    process = psutil.Process()
    peak = before = process.memory_info().rss
    start = time.process_time()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(model.predict, X)
        while not wait([job], timeout=0.01).done:
            peak = max(peak, process.memory_info().rss)
    seconds, whole = time.process_time() - start, 8 * rows * TRAINING_ROWS
    print(f"{rows:,} rows in {seconds:.0f} s of CPU time, with RMSE {np.std(job.result() - y):.3f}")
    print(f"Peak memory rose by {(peak - before) / 1e6:,.0f} MB; the kernel matrix is {whole / 1e6:,.0f} MB")
    return int(peak - before > whole / 10)


if __name__ == "__main__":
    sys.exit(main())
