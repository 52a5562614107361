"""Large tables: the default model against LightGBM, in the same run and on the same threads.

    python benchmarks/scale.py --data FOLDER [covertype] [tables] [growth] [latency]

Each fit runs in a process of its own, so that its peak memory is its own.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
import protocol
import torch
from protocol import Split
from sklearn.model_selection import train_test_split

WHOLE_TABLES = ["protein", "diamonds", "adult", "flights", "fremtpl2"]
LARGE_BOOSTER = {"num_leaves": 255, "learning_rate": 0.1}
STOPPED_BOOSTERS = [{"num_leaves": 31, "learning_rate": 0.1}, LARGE_BOOSTER]


def covertype(folder: Path, rows: int | None = None) -> Split:
    """The article's split: class 2 against the rest, less 50,000 test rows and 20,000 validation rows."""
    frame, entry = protocol.load(folder, "covertype")
    X, y = frame.drop(columns=entry["target"]), (frame[entry["target"]].astype(int) == 2).to_numpy(int)
    rest, test = train_test_split(np.arange(len(y)), test_size=50_000, random_state=0)
    train = train_test_split(rest, test_size=20_000, random_state=0)[0][:rows]
    return Split("covertype", "binary", X.iloc[train], y[train], X.iloc[test], y[test])


def figures(table: Split, predicted: np.ndarray) -> dict[str, float]:
    if table.task == "regression":
        return {"error": table.error(predicted)}
    return {"error": table.error(predicted), "accuracy": float(np.mean(predicted.argmax(1) == table.y_test))}


def ours(make: Any, **settings: Any) -> dict[str, float]:
    table = make()
    model = table.estimator(**settings)
    with protocol.measured() as cost:
        predicted = table.predict(model.fit(table.X, table.y))
    return figures(table, predicted) | cost


def thousand_trees(make: Any, threads: int) -> dict[str, float]:
    import lightgbm as lgb

    table = make()
    params = {**peers.objective(table), **LARGE_BOOSTER, "num_threads": threads, "verbose": -1}
    with protocol.measured() as cost:
        X, X_test = peers.for_lightgbm(table.X, table.X_test)
        predicted = lgb.train(params, lgb.Dataset(X, table.y), 1000).predict(X_test, num_threads=threads)
    return figures(table, peers.as_probabilities(table, predicted)) | cost


def run(key: str, work: Any, *arguments: Any, **options: Any) -> dict[str, float]:
    found = protocol.once("scale", key, partial(peers.apart, work, *arguments, **options))
    print(f"{key}: " + ", ".join(f"{name} {value:.5g}" for name, value in found.items()), flush=True)
    return found


def on_covertype(folder: Path, _: list[str] | None) -> None:
    make = partial(covertype, folder)
    theirs = run("covertype, LightGBM", thousand_trees, make, torch.get_num_threads())
    for name, settings in (("default", {}), ("metric and cells", {"kernel": "metric", "solver": "cells"})):
        seconds = run(f"covertype, {name}", ours, make, **settings)["seconds"]
        print(f"  time ÷ LightGBM's: {seconds / theirs['seconds']:.2f}")


def on_tables(folder: Path, names: list[str] | None) -> None:
    for name in names or WHOLE_TABLES:
        make = partial(protocol.split, folder, name, train_cap=None, test_cap=None)
        theirs = run(f"{name}, LightGBM", peers.lightgbm, make(), STOPPED_BOOSTERS, torch.get_num_threads())
        print(f"  error ÷ LightGBM's: {run(f'{name}, default', ours, make)['error'] / theirs['error']:.4f}")


def on_growth(folder: Path, _: list[str] | None) -> None:
    small = run("covertype, 50,000 rows", ours, partial(covertype, folder, 50_000))
    large = run("covertype, default", ours, partial(covertype, folder))
    times, memory = (large[name] / small[name] for name in ("seconds", "peak_gb"))
    print(f"  10.2 times the rows: {times:.1f} times the time, {memory:.1f} times the memory")


def on_latency(folder: Path, names: list[str] | None) -> None:
    for name in names or ["california", "adult"]:
        table = protocol.split(folder, name)
        model = table.estimator().fit(table.X, table.y)
        peer = peers.fit_catboost(table.task, table.X, table.y, torch.get_num_threads())
        times = []
        for fitted, frame in ((model, table.X_test), (peer, peers.for_catboost(table.X_test)[0])):
            each = []
            for row in range(200):
                one = replace(table, X_test=frame.iloc[[row]])
                start = time.perf_counter()
                one.predict(fitted)
                each.append(time.perf_counter() - start)
            times.append(np.median(each) * 1e3)
        print(
            f"{name}, one row: {times[0]:.2f} ms; CatBoost {times[1]:.2f} ms; ratio {times[0] / times[1]:.1f}"
        )


PARTS = {"covertype": on_covertype, "tables": on_tables, "growth": on_growth, "latency": on_latency}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given.data, given.tables)


if __name__ == "__main__":
    main()
