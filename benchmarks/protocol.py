"""What the benchmarks share: the tables, their split, the error, a record of results, and fitted models."""

import argparse
import json
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.model_selection import KFold, StratifiedKFold

import kernwright as kw

RESULTS = Path(__file__).parent / "results"
TRAIN_CAP, TEST_CAP = 4_000, 10_000


@dataclass(frozen=True)
class Split:
    """One table's training and test rows. Classes are codes from 0."""

    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray

    def error(self, predicted: np.ndarray) -> float:
        """The test error of predictions or of class probabilities: RMSE or log loss."""
        if self.task == "regression":
            return float(np.sqrt(np.mean((self.y_test - predicted) ** 2)))
        return float(-np.log(predicted[np.arange(len(predicted)), self.y_test].clip(1e-15, 1)).mean())

    def estimator(self, **settings: Any) -> Any:
        """Our unfitted estimator for the task."""
        return (kw.KernelRegressor if self.task == "regression" else kw.KernelClassifier)(**settings)

    def predict(self, model: Any) -> np.ndarray:
        """What `error` takes, from any fitted scikit-learn estimator."""
        return (model.predict if self.task == "regression" else model.predict_proba)(self.X_test)


def parser(doc: str | None) -> argparse.ArgumentParser:
    """A benchmark's command line, with the options that all have."""
    made = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--data", type=Path, required=True, help="the folder of tables, with manifest.json")
    made.add_argument("--tables", nargs="+", help="only these tables")
    warnings.simplefilter("ignore", kw.KernwrightWarning)
    return made


def manifest(folder: Path) -> dict[str, dict[str, Any]]:
    """Each table's file, task and target, by name."""
    return {entry["name"]: entry for entry in json.loads((folder / "manifest.json").read_text())}


def baselines(folder: Path) -> dict[str, dict[str, float]]:
    """The suite: for each of its tables, the peers' errors on permutation 0."""
    return json.loads((folder / "baselines.json").read_text())


def every_table(folder: Path) -> dict[str, Path]:
    """The suite and the tables of `folder`/more, each with its folder."""
    return {name: own for own in (folder, folder / "more") for name in baselines(own)}


def load(folder: Path, name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A whole table, and its entry in the manifest."""
    entry = manifest(folder)[name]
    return pd.read_parquet(folder / entry["file"]), entry


def positions(
    n: int, permutation: int = 0, train_cap: int | None = TRAIN_CAP, test_cap: int | None = TEST_CAP
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test rows: the first 80% of a permutation and its last 20%, each capped."""
    order, cut = np.random.default_rng(permutation).permutation(n), int(0.8 * n)
    return order[:cut][:train_cap], order[cut:][:test_cap]


def split(
    folder: Path, name: str, permutation: int = 0, *, development: bool = False, **caps: int | None
) -> Split:
    """A table with one target, divided by `positions`. Test rows of unseen classes are dropped.

    For `development`, both parts come from permutation 0's training rows, which no published figure scores.
    """
    frame, entry = load(folder, name)
    frame = frame[frame[entry["target"]].notna()]
    train, test = positions(len(frame), permutation, **caps)
    if development:
        inside, _ = positions(len(frame), train_cap=None)
        train, test = (inside[part] for part in positions(len(inside), permutation, **caps))
    X, target = frame.drop(columns=entry["target"]), frame[entry["target"]]
    y = target.to_numpy(float) if entry["task"] == "regression" else pd.factorize(target, sort=True)[0]
    if entry["task"] != "regression":
        seen = np.unique(y[train])
        test, y = test[np.isin(y[test], seen)], np.searchsorted(seen, y)
    X_train, X_test = (X.iloc[rows].reset_index(drop=True) for rows in (train, test))
    return Split(name, entry["task"], X_train, y[train], X_test, y[test])


def folds(folder: Path, name: str, without: Sequence[str] = ()) -> list[Split]:
    """Every row of a table, in three folds that are shuffled with seed 0, and stratified for classes."""
    frame, entry = load(folder, name)
    frame = frame[frame[entry["target"]].notna()]
    X, target = frame.drop(columns=[entry["target"], *without]), frame[entry["target"]]
    numeric = entry["task"] == "regression"
    y = target.to_numpy(float) if numeric else pd.factorize(target, sort=True)[0]
    splitter = (KFold if numeric else StratifiedKFold)(3, shuffle=True, random_state=0)
    return [
        Split(name, entry["task"], X.iloc[train], y[train], X.iloc[test], y[test])
        for train, test in splitter.split(X, y)
    ]


def geometric_mean(ratios: Any) -> Any:
    return np.exp(np.log(ratios).mean())


def model_path(name: str, permutation: int = 0) -> Path:
    """Where a table's default model is kept. Delete the results folder after changing the library."""
    folder = RESULTS / f"models-{kw.__version__}-{permutation}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.kw"


def fitted(table: Split) -> Any:
    """The default model of a table's permutation 0, fitted only if no benchmark has kept it."""
    if not model_path(table.name).exists():
        table.estimator().fit(table.X, table.y).save(model_path(table.name))
    return kw.load(model_path(table.name))


def once(log: str, key: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The figures that `work` returns. They are kept in results/LOG.jsonl, so a stopped run resumes."""
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{log}.jsonl").open("a+") as file:
        file.seek(0)
        known = {line.pop("key"): line for line in map(json.loads, file)}
        if key not in known:
            known[key] = work()
            print(json.dumps({"key": key, **known[key]}), file=file)
    return known[key]


@contextmanager
def measured() -> Iterator[dict[str, float]]:
    """Fills its dict with the block's wall `seconds`, and the `peak_gb` of this process and its children."""
    figures, done, me = {"peak_gb": 0.0}, threading.Event(), psutil.Process()

    def watch() -> None:
        children, tick = [], 0
        while not done.wait(0.05):
            children = children if tick % 10 else me.children(recursive=True)
            tick += 1
            held = 0
            for process in (me, *children):
                with suppress(psutil.Error):
                    held += process.memory_info().rss
            figures["peak_gb"] = max(figures["peak_gb"], held / 1e9)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    start = time.perf_counter()
    try:
        yield figures
    finally:
        figures["seconds"] = time.perf_counter() - start
        done.set()
        watcher.join()
