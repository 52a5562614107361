"""A model in use: the time of reasons, of adding rows and of a long prediction; and the cost of many outputs.

    python benchmarks/in_use.py --data FOLDER [reasons] [teach] [predict] [outputs]

`predict` times whichever kernwright is installed, so run it under each release that you compare.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import peers
import protocol
import torch
from protocol import Split

import kernwright as kw

EXPLAINED, PREDICTED = 500, 100_000


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def on_reasons(given: Namespace) -> None:
    import shap  # noqa: F401 (imports are timed for neither side)
    from catboost import Pool

    for name in given.tables or ["telco_churn", "california"]:
        table, threads = protocol.split(given.data, name), torch.get_num_threads()
        rows, peer = table.X_test[:EXPLAINED], peers.fit_catboost(table.task, table.X, table.y, threads)
        ours = timed(protocol.fitted(table).reasons, rows)[1]
        typed, words = peers.for_catboost(rows)
        pool = Pool(typed, cat_features=words)
        theirs = timed(peer.get_feature_importance, pool, type="ShapValues", thread_count=threads)[1]
        each = 1e3 / len(rows)
        print(
            f"{name}: {ours * each:.1f} ms a row; CatBoost {theirs * each:.1f} ms; ratio {ours / theirs:.1f}"
        )


def taught(table: Split) -> dict[str, float]:
    """A model of ten elevenths of the rows takes the rest. The refit has all of them from the start."""
    cut = len(table.y) * 10 // 11
    model = table.estimator().fit(table.X[:cut], table.y[:cut])
    grown, seconds = timed(model.with_rows, table.X[cut:], table.y[cut:])
    refit, refit_seconds = timed(table.estimator().fit, table.X, table.y)
    ratio = table.error(table.predict(grown)) / table.error(table.predict(refit))
    return {"error ÷ the refit's": ratio, "time ÷ the refit's": seconds / refit_seconds}


def on_teach(given: Namespace) -> None:
    names = given.tables or protocol.baselines(given.data)
    lines = {
        name: protocol.once("teach", name, partial(taught, protocol.split(given.data, name)))
        for name in names
    }
    print(pd.DataFrame(lines).T.describe().loc[["count", "50%", "max"]].round(3))


def on_predict(given: Namespace) -> None:
    for name in given.tables or ["california", "adult"]:
        table = protocol.split(given.data, name)
        model, rows = table.estimator().fit(table.X, table.y), table.X_test.sample(PREDICTED, replace=True)
        print(f"{name}: {timed(model.predict, rows)[1]:.1f} s")


def on_outputs(_: Namespace) -> None:
    rng = np.random.default_rng(0)
    for rows, columns in ((320, 8), (500, 20)):
        X = rng.normal(size=(rows, columns))
        y = np.tanh(X @ rng.normal(size=(columns, 50)) / columns**0.5) + 0.3 * rng.normal(size=(rows, 50))
        kw.KernelRegressor().fit(X[:20], y[:20, 0])  # Imports are not timed.
        one = timed(kw.KernelRegressor().fit, X, y[:, 0])[1]
        for count in (3, 10, 24, 50):
            targets = timed(kw.KernelRegressor().fit, X, y[:, :count])[1]
            classes = timed(kw.KernelClassifier().fit, X, y[:, :count].argmax(1))[1]
            print(f"{rows} × {columns}: {count} targets {targets / one:.1f}×, classes {classes / one:.1f}×")


PARTS = {"reasons": on_reasons, "teach": on_teach, "predict": on_predict, "outputs": on_outputs}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given)


if __name__ == "__main__":
    main()
