"""Tables of a few hundred rows and many columns: accuracy, and how the time grows with the columns.

    python benchmarks/wide.py --data FOLDER/wide [tables] [growth] [catboost]

The peers' errors are read from the folder's baselines.json. `catboost` times it on 150 × 3,000.
"""

from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
import peers
import protocol
import torch
from accuracy import ours
from protocol import Split

ROWS, COLUMNS = 150, (375, 750, 1_500, 3_000, 6_000, 20_000)


def made_up(columns: int) -> Split:
    """Columns that share ten causes, of which the target follows three."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(2 * ROWS, 10))
    X = pd.DataFrame(causes @ rng.normal(size=(10, columns)) + 3 * rng.normal(size=(2 * ROWS, columns)))
    y = causes[:, 0] + np.sin(2 * causes[:, 1]) + causes[:, 2] ** 2 / 2 + 0.3 * rng.normal(size=2 * ROWS)
    return Split(
        "made up", "regression", X[:ROWS].add_prefix("x"), y[:ROWS], X[ROWS:].add_prefix("x"), y[ROWS:]
    )


def timed(columns: int) -> dict[str, float]:
    return protocol.once("wide", f"{columns} columns", partial(ours, made_up(columns)))


def on_tables(given: Namespace) -> None:
    lines = {}
    for name, known in protocol.baselines(given.data).items():
        tables = enumerate(protocol.folds(given.data, name))
        found = pd.DataFrame(
            [protocol.once("wide", f"{name} {k}", partial(ours, table)) for k, table in tables]
        )
        lines[name] = {"error": found["error"].mean(), "seconds": found["seconds"].mean(), **known}
    frame = pd.DataFrame(lines).T
    frame["÷ the better peer"] = frame["error"] / frame[["linear", "catboost"]].min(axis=1)
    print(frame.to_string(float_format="{:.4g}".format))
    print(f"Geometric mean: {protocol.geometric_mean(frame['÷ the better peer']):.3f}")


def on_growth(_: Namespace) -> None:
    print(
        pd.DataFrame({columns: timed(columns) for columns in COLUMNS}).T.to_string(
            float_format="{:.3g}".format
        )
    )


def on_catboost(_: Namespace) -> None:
    peer = protocol.once("wide", "catboost", partial(peers.catboost, made_up(3_000), torch.get_num_threads()))
    print(f"CatBoost: {peer}; our time ÷ its time: {timed(3_000)['seconds'] / peer['seconds']:.2f}")


PARTS = {"tables": on_tables, "growth": on_growth, "catboost": on_catboost}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given)


if __name__ == "__main__":
    main()
