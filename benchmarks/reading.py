"""Time reading and typing a 500,000-row CSV against `pandas.read_csv`.

    python benchmarks/reading.py [--rows 500000] [--repeats 3]

The tables are generated, so no data folder is needed. `read_table` must take at most three times as
long as pandas, which leaves dates and money as text. The exit status is 1 if it does not.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from kernwright.data.columns.schema import Schema
from kernwright.data.files import read_table

TARGET_RATIO = 3.0


def write_tables(rows: int, folder: Path) -> dict[str, tuple[Path, dict[str, str]]]:
    """Write each table, and give its path and the options that pandas needs to read it."""
    rng = np.random.default_rng(0)
    floats = {f"x{i}": rng.normal(0, 100, rows).round(4) for i in range(8)}
    stamps = np.datetime64("2015-01-01T00:00:00") + rng.integers(0, 3e8, rows).astype("m8[s]")
    towns = np.array([f"town {i}" for i in range(500)])[rng.integers(0, 500, rows)]
    mixed = floats | {"count": rng.poisson(30, rows), "town": towns, "when": stamps}
    european = {name: [str(x).replace(".", ",") for x in floats[name].tolist()] for name in list(floats)[:4]}
    european["day"] = [f"{d[8:10]}.{d[5:7]}.{d[:4]}" for d in stamps.astype(str).tolist()]
    european["town"] = np.char.replace(towns, "town", "Städtchen")
    money = mixed | {"price": [f"${x:,.2f}" for x in rng.lognormal(8, 2, rows).tolist()]}
    tables = {
        "20 whole numbers": ({f"n{i}": rng.integers(0, 4000, rows) for i in range(20)}, {}),
        "numbers, a category, a time": (mixed, {}),
        "the same, and $1,234.50": (money, {}),
        "semicolons, decimal commas, dates": (european, {"sep": ";", "decimal": ","}),
    }
    written = {}
    for number, (name, (columns, options)) in enumerate(tables.items()):
        path = folder / f"{number}.csv"
        quoting = "needed" if "price" in columns else "none"
        style = pyarrow.csv.WriteOptions(delimiter=options.get("sep", ","), quoting_style=quoting)
        pyarrow.csv.write_csv(pa.table(columns), path, style)
        written[name] = path, options
    return written


def best_time(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def to_features(frame: pd.DataFrame) -> np.ndarray:
    return Schema.infer(frame).encode(frame)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| Table | MB | pandas.read_csv | read_table | Ratio | Then to features |\n|---|---|---|---|---|---|"
    )
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for name, (path, options) in write_tables(arguments.rows, Path(folder)).items():
            theirs = best_time(partial(pd.read_csv, path, **options), arguments.repeats)
            ours = best_time(partial(read_table, path), arguments.repeats)
            encoding = best_time(partial(to_features, read_table(path)), arguments.repeats)
            worst = max(worst, ours / theirs)
            size = path.stat().st_size / 1e6
            print(
                f"| {name} | {size:.0f} | {theirs:.2f} s | {ours:.2f} s "
                f"| {ours / theirs:.1f} | {encoding:.2f} s |"
            )
    return int(worst > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
