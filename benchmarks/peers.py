"""The boosters that the benchmarks compare with. Each runs in a fresh process, on the threads it is given."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from protocol import Split


def apart(work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call `work` in a new process, where no other library's threads or memory can disturb it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments, **options).result()


def is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column)


def for_catboost(X: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The frame with its words as text and its numbers as floats, and the names of the word columns."""
    words = [name for name in X if not is_number(X[name])]
    typed = {
        name: X[name].astype(object).fillna("?").astype(str) if name in words else X[name].astype(float)
        for name in X
    }
    return pd.DataFrame(typed), words


def fit_catboost(task: str, X: pd.DataFrame, y: np.ndarray, threads: int) -> Any:
    """CatBoost with its defaults. It predicts from `for_catboost(X)[0]`."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    typed, words = for_catboost(X)
    kind = CatBoostRegressor if task == "regression" else CatBoostClassifier
    return kind(verbose=0, thread_count=threads, cat_features=words, allow_writing_files=False).fit(typed, y)


def catboost(table: Split, threads: int) -> dict[str, float]:
    """Default CatBoost's test error, and its seconds from the frame to the predictions."""
    import catboost  # noqa: F401  The import is not timed.

    start = time.perf_counter()
    model = fit_catboost(table.task, table.X, table.y, threads)
    predict = model.predict if table.task == "regression" else model.predict_proba
    predicted = predict(for_catboost(table.X_test)[0], thread_count=threads)
    return {"error": table.error(predicted), "seconds": time.perf_counter() - start}


def for_lightgbm(X: pd.DataFrame, X_test: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both frames with the training rows' categories, and names that LightGBM accepts."""
    train, test = {}, {}
    for j, name in enumerate(X):
        levels = None if is_number(X[name]) else pd.Index(X[name].dropna().astype(str).unique())
        for typed, column in ((train, X[name]), (test, X_test[name])):
            typed[f"f{j}"] = (
                column.to_numpy(float, na_value=np.nan)
                if levels is None
                else pd.Categorical.from_codes(levels.get_indexer(column.astype(str)), levels)
            )
    return pd.DataFrame(train), pd.DataFrame(test)


def objective(table: Split) -> dict[str, Any]:
    """LightGBM's name for the table's task."""
    if table.task == "regression":
        return {"objective": "l2"}
    classes = int(table.y.max()) + 1
    return {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}


def as_probabilities(table: Split, predicted: np.ndarray) -> np.ndarray:
    """LightGBM's predictions as `Split.error` takes them."""
    return (
        np.c_[1 - predicted, predicted] if table.task != "regression" and predicted.ndim == 1 else predicted
    )


def random_settings(trials: int) -> list[dict[str, Any]]:
    """The random search that "tuned LightGBM" means."""
    rng = np.random.default_rng(0)

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    return [
        {
            "learning_rate": log_uniform(0.02, 0.12),
            "num_leaves": int(log_uniform(4, 96)),
            "min_data_in_leaf": int(log_uniform(2, 60)),
            "feature_fraction": rng.uniform(0.4, 1),
            "bagging_fraction": rng.uniform(0.6, 1),
            "bagging_freq": 1,
            "lambda_l2": log_uniform(1e-3, 10),
            "extra_trees": bool(rng.random() < 0.3),
        }
        for _ in range(trials)
    ]


def stopped_lightgbm(
    X: pd.DataFrame,
    y: np.ndarray,
    candidates: list[dict[str, Any]],
    shared: dict[str, Any],
    weight: np.ndarray | None = None,
) -> Any:
    """Stop each candidate early on the last fifth of the rows, then refit the best on all of them."""
    import lightgbm as lgb

    cut, tried = int(0.8 * len(X)), []
    for settings in candidates:
        params = {"verbose": -1, "feature_pre_filter": False, **shared, **settings}
        fit, watch = (
            lgb.Dataset(X[rows], y[rows], weight=None if weight is None else weight[rows])
            for rows in (slice(cut), slice(cut, None))
        )
        stop = lgb.early_stopping(40, verbose=False)
        model = lgb.train(params, fit, 1500, valid_sets=[watch.set_reference(fit)], callbacks=[stop])
        tried.append((next(iter(model.best_score["valid_0"].values())), model.best_iteration, params))
    _, rounds, params = min(tried, key=lambda trial: trial[0])
    return lgb.train(params, lgb.Dataset(X, y, weight=weight), int(rounds * 1.15))


def lightgbm(table: Split, candidates: list[dict[str, Any]], threads: int) -> dict[str, float]:
    """The test error of `stopped_lightgbm`, and its seconds from the frame to the predictions."""
    start = time.perf_counter()
    X, X_test = for_lightgbm(table.X, table.X_test)
    model = stopped_lightgbm(X, table.y, candidates, {**objective(table), "num_threads": threads})
    predicted = as_probabilities(table, model.predict(X_test, num_threads=threads))
    return {"error": table.error(predicted), "seconds": time.perf_counter() - start}
