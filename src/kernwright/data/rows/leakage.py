"""What makes held-out scores too good: columns that give the target away, and rows that are copies."""

from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.columns.schema import Schema
from kernwright.data.names import quote
from kernwright.errors import InputError

_LEAST_ROWS, _MOST_ROWS = 30, 2_000
_SUSPICIOUS = {"regression": 0.995, "classification": 0.99}
_NEAR_COPY = 0.9  # The agreement with the target from which a column is suspect.
_FEW_AMOUNTS = 12  # Whole numbers with no more values than this, such as stars, may be recoded as words.
_LEAVE_OUT = "leave it out with --ignore (ignore= in Python)."
_FEWEST_SHARE = 0.02  # Of the rows. Fewer copies than this move no score by much.
_BEYOND_CHANCE = 2.0
_DETERMINED = 0.8  # Of the pairs of rows with the same features, the share with the same target.


def giveaway_columns(schema: Schema, values: np.ndarray, y: np.ndarray, task: str) -> list[str]:
    """Refuse a named column that only recodes the target, and warn of each that all but determines it.

    A recoding is a copy of the target, or has one value for each of its classes. A number that is some
    other function of a numeric target may be a real law, such as y = 3x, so it only gets the warning.

    With the rows sorted by one feature, the score is 1 − (how much neighbours' targets differ) / (how much
    any two rows' do), much like Chatterjee's ξ (2021). It estimates the variance that the best function of
    that feature explains, and a category with a level per row cannot inflate it. A numeric target is ranked,
    so that one outlier decides nothing. O(d m log m) on a sample of m ≤ 2,000 rows.

    Parameters
    ----------
    values : (n, len(schema.features)), from `schema.encode`
    y : (n,) or (n, t) numbers for "regression"; (n,) labels or codes for "classification"
    """
    # With one column, the user is fitting a curve and has nothing to leave out.
    if len(values) < _LEAST_ROWS or len(schema.columns) < 2:
        return []
    # The shuffle matters even without sampling: in a table sorted by target, ties would look perfect.
    rows = np.random.default_rng(0).choice(len(values), min(len(values), _MOST_ROWS), replace=False)
    sample = np.ascontiguousarray(values[rows].T)
    order = np.argsort(sample, axis=1, kind="stable")
    ordered = np.take_along_axis(sample, order, axis=1)
    tied = (ordered[:, 1:] == ordered[:, :-1]) | np.isnan(ordered[:, :-1])
    is_category = np.array([feature.levels > 0 for feature in schema.features], dtype=bool)
    findings: dict[str, str] = {}
    for whole in np.asarray(y).reshape(len(values), -1).T:
        target = whole[rows]
        perfect = _explained_share(order, tied, is_category, target, task) >= _SUSPICIOUS[task]
        agreement = _agreement(sample, tied, is_category, target, task)
        copied = _copied_share(sample, target) * ~is_category if task == "regression" else 0 * agreement
        for j in np.flatnonzero(perfect | (agreement >= _NEAR_COPY) | (copied > 0)):
            feature, column = schema.features[j], values[:, j]
            if feature.role in ("trend", "cycle") and not np.isnan(column).any():
                # A smooth series is a function of its date. Only a date with missing values can leak.
                continue
            named = schema.named and not feature.column.isdigit() and feature.role == "value"
            if named and agreement[j] == 1 and _one_to_one(column, whole):
                raise InputError(
                    f"Column {quote(feature.column)} only recodes the target, so a model would score "
                    f"perfectly now and fail wherever the target is unknown. Remove it, or {_LEAVE_OUT}"
                )
            if perfect[j]:
                findings[feature.column] = "alone predicts the target almost perfectly"
            elif copied[j]:
                findings.setdefault(feature.column, f"equals the target in {copied[j]:.0%} of rows")
            else:
                findings.setdefault(feature.column, "alone predicts the target in all but a few rows")
    return [
        f"Column {quote(name)} {finding}. If it is not known at the time of prediction, the scores are "
        f"too good: {_LEAVE_OUT}"
        for name, finding in findings.items()
    ]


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


def _one_to_one(column: np.ndarray, y: np.ndarray) -> bool:
    pairs = pd.DataFrame({"column": column, "y": y}).drop_duplicates()
    return pairs["column"].is_unique and pairs["y"].is_unique


def _copied_share(sample: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The share of rows where each feature equals the target, as a part of a sum does; 0 if by chance."""
    same = sample == y
    shares = same.mean(axis=1)
    for j in np.flatnonzero(shares):
        shares[j] *= shares[j] >= 0.1 and len(np.unique(y[same[j]])) >= 50
    return shares


def _agreement(
    sample: np.ndarray, tied: np.ndarray, is_category: np.ndarray, y: np.ndarray, task: str
) -> np.ndarray:
    """How nearly each feature recodes the target, (d,), from 0 to 1."""
    codes, classes = pd.factorize(y)
    counts, agreement = np.bincount(codes), np.zeros(len(sample))
    if len(y) - counts.max() < 5:
        return agreement
    by_class = tied.mean(axis=1) > 0.5
    if task == "regression":
        same = np.isclose(sample, y, rtol=1e-6, atol=0) & ~is_category[:, None]
        agreement = np.minimum(same.mean(axis=1), same[:, codes != counts.argmax()].mean(axis=1))
        by_class &= is_category & (len(classes) <= _FEW_AMOUNTS) & (classes % 1 == 0).all()
    for j in np.flatnonzero(by_class):
        # Each class must have a commonest value of its own, which nearly all of its rows hold.
        cells, levels = pd.factorize(sample[j], use_na_sentinel=False)
        table = np.bincount(codes * len(levels) + cells, minlength=len(counts) * len(levels))
        table = table.reshape(len(counts), -1)
        if len(set(table.argmax(axis=1))) == len(counts):
            usual = table.max(axis=1)
            agreement[j] = min(usual.sum() / len(y), (usual / counts).mean())
    return agreement


def _explained_share(
    order: np.ndarray, tied: np.ndarray, is_category: np.ndarray, y: np.ndarray, task: str
) -> np.ndarray:
    codes = pd.factorize(y)[0]
    counts = np.bincount(codes + 1)
    # A handful of odd rows can sit at one end of some column by chance.
    if len(y) - counts.max() < 10:
        return np.zeros(len(order))
    pairs = tied | ~is_category[:, None]
    if task == "regression":
        ranks = pd.Series(y, dtype=np.float64).rank().to_numpy()
        differences = np.diff(ranks[order], axis=1) ** 2
        typical, expected = 2 * ranks.var(), 0.0
        # If nearly all neighbours are neighbours in the target too, the rest are typos in a recoding.
        in_step = ((differences > 0) & (differences <= 4) & ~tied).mean(axis=1) >= 0.8
        differences[in_step & (len(y) >= 100)] = 0
    else:
        differences = np.diff(codes[order], axis=1) != 0
        typical = 1 - ((counts / len(y)) ** 2).sum()
        # Even a perfect number changes class between neighbours once per class.
        expected = min(float(np.count_nonzero(counts)) - 1, len(y) / 10)
    total = (differences * pairs).sum(axis=1) - np.where(is_category, 0, expected)
    compared = pairs.sum(axis=1)
    return np.where(compared >= len(y) / 2, 1 - total / np.maximum(compared, 1) / typical, 0.0)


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
