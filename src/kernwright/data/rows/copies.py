"""Telling true duplicates from rows that coincide by chance because the columns have few values."""

from typing import Any

import numpy as np
import pandas as pd

_FEWEST_SHARE = 0.02  # Of the rows. Fewer copies than this move no score by much.
_BEYOND_CHANCE = 2.0
_DETERMINED = 0.8  # Of the pairs of rows with the same features, the share with the same target.


def copies_in(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """A code for each row, (n,), that its copies share; or None if chance explains the rows that repeat.

    Copies agree in every feature `x` (n, d) and every target `y` (n, t).
    """
    columns, n = [*y.T, *x.T], len(x)
    whole = np.zeros(n, dtype=np.uint64)
    for j, column in enumerate(columns):
        whole += _hashes(column, j)
        if j.bit_count() == 1 and (_group_sizes(whole) > 1).mean() < _FEWEST_SHARE:
            return None  # Most tables are cleared by their first few columns.
    repeated = (_group_sizes(whole) > 1).sum()
    features = sum(_hashes(column, j) for j, column in enumerate(x.T, y.shape[1]))
    if (_group_sizes(whole) - 1).sum() > _DETERMINED * (_group_sizes(features) - 1).sum():
        columns = list(x.T)  # If the features determine the target, its agreement is no more evidence.
    expected = _chance_of_duplicate(columns).sum()
    too_many = repeated > _BEYOND_CHANCE * expected + 4 * np.sqrt(expected) + max(4, _FEWEST_SHARE * n)
    too_few_alone = n - expected > 4 * (n - repeated) + 20
    return pd.factorize(whole)[0] if too_many or too_few_alone else None


def _chance_of_duplicate(columns: list[np.ndarray]) -> np.ndarray:
    """The probability that each row has a duplicate by chance, (n,), by capture-recapture.

    Divide the columns in two. If a rows match this one on the first side alone, b on the second alone and
    c on neither, then about a b / c should match on both. Each column is tried against the rest, and each
    run of leading columns, which keeps a category's indicators together. The highest rate counts.
    """
    whole = sum(_hashes(column, j) for j, column in enumerate(columns))
    same, n = _group_sizes(whole), len(columns[0])
    rate, leading, unrelated = np.zeros(n), np.zeros(n, dtype=np.uint64), np.full(n, n - 1.0)
    for j, column in enumerate(columns):
        own = _hashes(column, j)
        leading += own
        unrelated *= (_group_sizes(own) - 1) / (n - 1)
        for side in (own, leading):
            a, b = _group_sizes(side) - same, _group_sizes(whole - side) - same
            rate = np.maximum(rate, a * b / np.maximum(1, n - a - b - same))
    return -np.expm1(-np.maximum(rate, unrelated))


def _hashes(column: np.ndarray, position: int) -> np.ndarray:
    plain = np.where(np.isnan(column), np.nan, column + 0.0)  # Canonicalize NaN and -0.
    return pd.util.hash_array(pd.util.hash_array(plain) + np.uint64(position))


def _group_sizes(hashes: Any) -> np.ndarray:
    """For each row, how many rows have its hash, itself among them."""
    codes = pd.factorize(hashes)[0]
    return np.bincount(codes)[codes]
