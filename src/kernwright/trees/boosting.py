"""Growing a forest for a task, through the worker."""

from typing import Any

import numpy as np

from kernwright.trees import client
from kernwright.trees.bins import Bins
from kernwright.trees.forest import Forest, parse

_FIXED = {
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,  # Left unset, LightGBM picks a layout by timing both.
    "min_data_in_bin": 1,  # The rows arrive binned already.
    "feature_pre_filter": False,
}


def boost(
    x: np.ndarray,  # (n, d)
    y: np.ndarray,  # (n, t) standardized targets, or one-hot classes
    weight: np.ndarray | None,
    *,
    categorical: list[bool],
    classes: bool,
    params: dict[str, Any],
    rounds: int,
    n_valid: int = 0,
    patience: int = 30,
) -> Forest:
    """Boost for at most `rounds`, with the last `n_valid` rows held out for early stopping.

    `params` are LightGBM's. Two classes share one logit, which is output 1.
    """
    grown_on = slice(len(x) - n_valid)
    bins = Bins.fit(x[grown_on], categorical)
    params = {"objective": "l2", **_FIXED, **params}
    targets = list(y.T)
    if classes:
        targets = [y.argmax(1)]
        params |= (
            {"objective": "binary"}
            if y.shape[1] == 2
            else {"objective": "multiclass", "num_class": y.shape[1]}
        )
        params["boost_from_average"] = bool(y[grown_on].any(0).all())  # An absent class would start at log 0.
    if len(x) - n_valid < 20:
        params["bagging_freq"] = 0  # A bag of so few rows can be empty.
    shared = {
        "bins": bins(x),
        "weight": weight,
        "categorical": np.flatnonzero(categorical).tolist(),
        "params": params,
    }
    models = [client.ask(y=t, rounds=rounds, n_valid=n_valid, patience=patience, **shared) for t in targets]
    forest = parse(models, bins, params["num_leaves"])
    if classes and y.shape[1] == 2:
        forest.output[:] = 1
    return forest
