"""A cluster of one-core nodes on this machine: its accuracy, its driver's memory, and its gain from a node.

    python benchmarks/cluster.py --data FOLDER [alone] [covertype] [memory] [one] [two]

Each fit runs in a process of its own, and is timed from the files to the model, on a cluster that has just
started: the workers' imports count, and Ray's own start does not.
"""

import os
import resource
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import protocol
from scale import covertype

import kernwright as kw
from kernwright.cluster.session import loopback

MEMORY_ROWS, FILE_ROWS = 5_000_000, 100_000


@contextmanager
def nodes(count: int) -> Iterator[Path]:
    """Be connected to a new cluster on loopback. Yields a folder for its files."""
    from ray.cluster_utils import Cluster

    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Or Ray would leave one in the home folder.
    with ExitStack() as stack:
        options = stack.enter_context(loopback()) | {"object_store_memory": 3 * 10**9}
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        os.environ["RAY_TMPDIR"] = folder
        cluster = Cluster()
        stack.callback(cluster.shutdown)
        cluster.add_node(no_monitor=True, **options)
        for _ in range(count - 1):
            cluster.add_node(**options)
        stack.enter_context(kw.cluster.connect(cluster.address))
        (parts := Path(folder, "parts")).mkdir()
        yield parts


def friedman(n: int, seed: int) -> pd.DataFrame:
    """Friedman's first problem: five columns that matter, five that do not, and noise of size 1."""
    rng = np.random.default_rng(seed)
    x = rng.random((10, n))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4] + rng.normal(size=n)
    return pd.DataFrame(x.T).add_prefix("x").assign(y=y)


def timed(model: Any, parts: Path) -> dict[str, float]:
    start = time.perf_counter()
    model.fit_dataset(parts, "y")
    return {"seconds": time.perf_counter() - start, "query_error": model.ledger_.loc["fused", "error"]}


def covertype_alone(folder: Path) -> dict[str, float]:
    table = covertype(folder)
    model = kw.KernelClassifier(kernel="metric", solver="cells").fit(table.X, table.y)
    return {"accuracy": model.score(table.X_test, table.y_test)}


def covertype_spread(folder: Path) -> dict[str, float]:
    table, model = covertype(folder), kw.KernelClassifier()
    with nodes(2) as parts:
        for start in range(0, len(table.y), FILE_ROWS):
            rows = slice(start, start + FILE_ROWS)
            table.X.iloc[rows].assign(y=table.y[rows]).to_parquet(parts / f"{start:09}.parquet")
        figures = timed(model, parts)
    scores = model.evaluate(table.X_test, table.y_test)
    return figures | {"accuracy": scores["accuracy"], "test_error": scores["error"]}


def generated(rows: int, count: int, **settings: Any) -> dict[str, float]:
    model, test = kw.KernelRegressor(n_jobs=1, verbose=True, **settings), friedman(2_000, 0)
    with nodes(count) as parts:
        for k in range(rows // FILE_ROWS):
            friedman(FILE_ROWS, k + 1).to_parquet(parts / f"{k:04}.parquet")
        figures = timed(model, parts)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "m.kw"))
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        error = kw.load(path).evaluate(test, test.y)["error"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return figures | {"test_error": error, "model_gb": size / 1e9, "driver_gb": peak / 1e9}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--files", type=int, default=7, help="Of 100,000 rows each, for one and two.")
    given = parser.parse_args()
    parts = {
        "alone": partial(covertype_alone, given.data),
        "covertype": partial(covertype_spread, given.data),
        "memory": partial(generated, MEMORY_ROWS, 2, solver=kw.solvers.Cells(256, overlap=1)),
        "one": partial(generated, given.files * FILE_ROWS, 1),
        "two": partial(generated, given.files * FILE_ROWS, 2),
    }
    found = {}
    for part in given.parts or parts:
        key = f"{part}, {given.files} files" if part in ("one", "two") else part
        found[part] = protocol.once("cluster", key, partial(peers.apart, parts[part]))
        print(
            f"{part}: " + ", ".join(f"{name} {value:.5g}" for name, value in found[part].items()), flush=True
        )
    if {"one", "two"} <= found.keys():
        print(f"two workers' time ÷ one's: {found['two']['seconds'] / found['one']['seconds']:.2f}")


if __name__ == "__main__":
    main()
