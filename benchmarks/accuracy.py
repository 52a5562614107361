"""The default model on the 39-table suite, against CatBoost, tuned LightGBM and an earlier release.

    python benchmarks/accuracy.py --data FOLDER                     # the peers' errors from baselines.json
    python benchmarks/accuracy.py --data FOLDER --more              # with the 40 tables of FOLDER/more
    python benchmarks/accuracy.py --data FOLDER --rerun catboost    # CatBoost is rerun and timed
    python benchmarks/accuracy.py --data FOLDER --against 0.3.0     # after a run with that release installed
    python benchmarks/accuracy.py --data FOLDER --development       # training rows alone, to choose defaults
    python benchmarks/accuracy.py --data FOLDER --rows 256          # fewer training rows
    python benchmarks/accuracy.py --data FOLDER --kernel NAME       # one kernel alone
    python benchmarks/accuracy.py --data FOLDER --noise             # targets of pure noise

Times are wall time from the frame to the predictions, for both sides on the same threads.
"""

import sys
import time
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import protocol
import torch
from protocol import Split

import kernwright as kw

NOISE_EVERY = 5  # Every fifth table of the suite lends its columns to a shuffled target.
PEERS = {"catboost": "error ÷ CatBoost", "lightgbm_tuned": "error ÷ tuned LightGBM"}
PREDICTED = 10_000  # Rows, in the timing of a prediction.


def ours(table: Split, keep_at: Path | None = None, kernel: Any = "auto") -> dict[str, float]:
    """The model's test error, what its ledger expected, and its cost."""
    model = table.estimator(kernel=kernel)
    with protocol.measured() as cost:
        predicted = table.predict(model.fit(table.X, table.y))
    if keep_at:
        model.save(keep_at)
    ledger, many, start = (
        model.ledger_,
        table.X_test.sample(PREDICTED, replace=True, random_state=0),
        time.perf_counter(),
    )
    model.predict(many)
    cost["predicting"] = time.perf_counter() - start
    expected = {"expected": ledger.loc["fused", "error"], "best_query": ledger["query"].max()}
    return {"error": table.error(predicted), **expected, **cost}


def noise(table: Split) -> dict[str, float]:
    """With every target shuffled: the best query score, and the test error over a constant prediction's."""
    rng = np.random.default_rng(0)
    table = replace(table, y=rng.permutation(table.y), y_test=rng.permutation(table.y_test))
    constant = table.y.mean() if table.task == "regression" else np.bincount(table.y) / len(table.y)
    figures = ours(table)
    trivial = table.error(np.broadcast_to(constant, (len(table.y_test), *np.shape(constant))))
    return {"best_query": figures["best_query"], "ratio": figures["error"] / trivial}


def recorded(given: Namespace, folder: Path, name: str) -> dict[str, float]:
    """The peers' errors that the data folder holds for this split."""
    known = {} if given.permutation or given.development else protocol.baselines(folder)[name]
    suffix = "" if given.rows == protocol.TRAIN_CAP else f"_{given.rows}"
    return {peer: known[peer + suffix] for peer in PEERS if known.get(peer + suffix)}


def compare(given: Namespace, name: str, rerun: list[str]) -> dict[str, float]:
    """One table's line of figures."""
    folder = protocol.every_table(given.data)[name]
    table = protocol.split(
        folder, name, given.permutation, development=given.development, train_cap=given.rows
    )
    once = partial(
        protocol.once, f"accuracy-{given.permutation}-{given.rows}" + "-development" * given.development
    )
    usual = given.rows == protocol.TRAIN_CAP and given.kernel == "auto" and not given.development
    keep_at = protocol.model_path(name, given.permutation) if usual else None
    line = once(f"{name} {kw.__version__} {given.kernel}", partial(ours, table, keep_at, given.kernel))
    errors, threads = recorded(given, folder, name), torch.get_num_threads()
    if given.against:
        missing = partial(sys.exit, f"Run this first with version {given.against} installed.")
        old = once(f"{name} {given.against} {given.kernel}", missing)
        line |= {f"{key} ÷ release": line[key] / old[key] for key in ("error", "seconds", "predicting")}
    if "catboost" in rerun:
        peer = once(f"{name} catboost", partial(peers.catboost, table, threads))
        errors["catboost"], line["time ÷ CatBoost"] = peer["error"], line["seconds"] / peer["seconds"]
    if "lightgbm" in rerun:
        search = partial(peers.apart, peers.lightgbm, table, peers.random_settings(20), threads)
        errors["lightgbm_tuned"] = once(f"{name} lightgbm", search)["error"]
    for key, label in PEERS.items():
        if key in errors:
            line[label] = line["error"] / errors[key]
    line["ledger ÷ test"] = line.pop("expected") / line["error"]
    return line


def summarize(lines: pd.DataFrame) -> None:
    print(lines.drop(columns="best_query").to_string(float_format="{:.4g}".format))
    for label in (label for label in lines if "÷" in label):
        ratios = lines[label].dropna()
        print(
            f"{label}: geometric mean {protocol.geometric_mean(ratios):.3f}, "
            f"median {ratios.median():.3f}, {(ratios < 1).sum()} under 1 of {len(ratios)}, "
            f"worst {ratios.max():.3f} ({ratios.idxmax()})"
        )
    print(f"Peak memory: {lines['peak_gb'].max():.2f} GB; threads: {torch.get_num_threads()}")


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("--permutation", type=int, default=0)
    parser.add_argument("--rerun", nargs="+", choices=["catboost", "lightgbm"], help="peers to run now")
    parser.add_argument("--rows", type=int, default=protocol.TRAIN_CAP, help="the most training rows")
    parser.add_argument("--kernel", default="auto")
    parser.add_argument("--more", action="store_true")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--against", metavar="VERSION")
    parser.add_argument("--noise", action="store_true")
    given = parser.parse_args()
    kw.KernelRegressor(kernel="rbf").fit(np.eye(8), np.arange(8.0))  # Imports are timed for neither side.
    suite = list((protocol.every_table if given.more else protocol.baselines)(given.data))
    if given.noise:
        lines = {
            name: protocol.once("noise", name, partial(noise, protocol.split(given.data, name)))
            for name in given.tables or suite[::NOISE_EVERY]
        }
        print(pd.DataFrame(lines).T.to_string(float_format="{:.4f}".format))
        return
    rerun = given.rerun or (["catboost"] if given.permutation else [])
    lines = {name: compare(given, name, rerun) for name in given.tables or suite}
    summarize(pd.DataFrame(lines).T)


if __name__ == "__main__":
    main()
