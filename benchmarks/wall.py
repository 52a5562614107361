"""Time the exact solve and the cells as rows grow, for the playground's measured curves.

python benchmarks/wall.py --out src/kernwright/report/static/timings.json
"""

import argparse
import json
import time
from pathlib import Path

import torch

from kernwright.data.columns.kinds import Feature
from kernwright.kernels import RBF, Data
from kernwright.runtime.threads import run_tasks
from kernwright.solvers import Cells, Cholesky

COLUMNS = 8
CURVES = {
    "exact": (Cholesky(), [100, 250, 500, 1_000, 2_000, 4_000, 8_000, 16_000]),
    "cells": (Cells(1024), [4_000, 16_000, 48_000, 128_000]),
}


def seconds_to_solve(solver, rows):
    """The best of up to five solves, stopping once a second is spent."""
    x = torch.randn(rows, COLUMNS, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    data = Data(x, x.sum(1, keepdim=True).sin(), tuple(Feature(f"x{j}", f"x{j}") for j in range(COLUMNS)))
    kernel = RBF(COLUMNS**0.5).double()
    kernel.prepare(data)
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        run_tasks([lambda: solver.solve(kernel, data, 1.0)], threads=torch.get_num_threads())
        times.append(time.perf_counter() - start)
    print(f"{solver.name:10} {rows:9,} rows {min(times):9.4f} s", flush=True)
    return float(f"{min(times):.3g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    timings = {"machine": f"{torch.get_num_threads()} CPU cores", "columns": COLUMNS}
    for name, (solver, sizes) in CURVES.items():
        timings[name] = {"rows": sizes, "seconds": [seconds_to_solve(solver, rows) for rows in sizes]}
    out.write_text(json.dumps(timings) + "\n")


if __name__ == "__main__":
    main()
