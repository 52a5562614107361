"""Finding columns that give the target away."""

import numpy as np
import pandas as pd

from kernwright.data.columns.schema import Schema
from kernwright.data.names import quote

_MOST_ROWS = 2_000
_LEAST_ROWS = 30
_SUSPICIOUS = {"regression": 0.995, "classification": 0.99}


def giveaway_columns(schema: Schema, values: np.ndarray, y: np.ndarray, task: str) -> list[str]:
    """Warn of each column that alone all but determines the target, or often equals it.

    With the rows sorted by one feature, the score is 1 − (how much neighbours' targets differ) /
    (how much any two rows' do). It estimates the share of the target that the best function of that
    feature explains, and a category with a level per row cannot inflate it. A number is measured by
    its rank, so that one outlier decides nothing. O(d m log m) on a sample of m ≤ 2,000 rows.

    Parameters
    ----------
    values : (n, len(schema.features)), from `schema.encode`
    y : (n,) or (n, t) numbers for "regression"; (n,) labels or codes for "classification"
    """
    # With one column, the user is fitting a curve and has nothing to leave out.
    if len(values) < _LEAST_ROWS or task not in _SUSPICIOUS or len(schema.columns) < 2:
        return []
    # The shuffle matters even without sampling: in a table sorted by target, ties would look perfect.
    rows = np.random.default_rng(0).choice(len(values), min(len(values), _MOST_ROWS), replace=False)
    sample = np.ascontiguousarray(values[rows].T)
    order = np.argsort(sample, axis=1, kind="stable")
    findings: dict[str, str] = {}
    for target in np.asarray(y)[rows].reshape(len(rows), -1).T:
        scores = _explained(schema, sample, order, target, task)
        for feature, column, score in zip(schema.features, sample, scores, strict=True):
            if feature.role in ("trend", "cycle") and not np.isnan(column).any():
                continue  # A smooth series follows its own date. Only a date with gaps can tell.
            if score >= _SUSPICIOUS[task]:
                findings[feature.column] = "alone predicts the target almost perfectly"
            elif task == "regression" and not feature.levels and (share := _copied_share(column, target)):
                findings.setdefault(feature.column, f"equals the target in {share:.0%} of rows")
    return [
        f"Column {quote(name)} {finding}. If it is not known at the time of prediction, the scores are "
        "too good: leave it out with --ignore (ignore= in Python)."
        for name, finding in findings.items()
    ]


def _copied_share(column: np.ndarray, y: np.ndarray) -> float:
    """The share of rows where a column equals the target, as a part of a sum does; 0 if it may be chance."""
    same = column == y
    return float(same.mean()) if same.mean() >= 0.1 and len(np.unique(column[same])) >= 50 else 0.0


def _explained(schema: Schema, sample: np.ndarray, order: np.ndarray, y: np.ndarray, task: str) -> np.ndarray:
    codes = pd.factorize(y)[0]
    counts = np.bincount(codes + 1)
    # A handful of odd rows can sit at one end of some column by chance.
    if len(y) - counts.max() < 10:
        return np.zeros(len(sample))
    ordered = np.take_along_axis(sample, order, axis=1)
    is_category = np.array([feature.levels > 0 for feature in schema.features], dtype=bool)
    tied = (ordered[:, 1:] == ordered[:, :-1]) | np.isnan(ordered[:, :-1])
    pairs = tied | ~is_category[:, None]
    if task == "regression":
        ranks = pd.Series(y, dtype=np.float64).rank().to_numpy()
        differences, typical, expected = np.diff(ranks[order], axis=1) ** 2, 2 * ranks.var(), 0.0
    else:
        differences = np.diff(codes[order], axis=1) != 0
        typical = 1 - ((counts / len(y)) ** 2).sum()
        # Even a perfect number changes class between neighbours once per class.
        expected = min(float(np.count_nonzero(counts)) - 1, len(y) / 10)
    total = (differences * pairs).sum(axis=1) - np.where(is_category, 0, expected)
    compared = pairs.sum(axis=1)
    return np.where(compared >= len(y) / 2, 1 - total / np.maximum(compared, 1) / typical, 0.0)
