"""What a target's values show: the task, sentinel codes, outliers, and leakage into a column."""

from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import column_values, read_values
from kernwright.data.columns.inference import check_mixed_units
from kernwright.data.columns.schema import Schema
from kernwright.data.names import quote
from kernwright.data.parsing.forms import Context
from kernwright.data.parsing.numbers import FEW_VALUES
from kernwright.errors import InputError

_FEW_CLASSES, _MOST_NUMBERED_CLASSES = 10, 100
_LARGEST_TARGET = 1e100  # Sums of squares must stay finite.
_ENOUGH_ROWS = 20
_MOST_CODES = 3  # At each end of a target's range, such as 97, 98 and 99.
_LEAST_ROWS, _MOST_ROWS = 30, 2_000  # Of the search for leakage.
_SUSPICIOUS = {"regression": 0.995, "classification": 0.99}
_NEAR_COPY = 0.9  # The agreement with the target from which a column is suspect.
_FEW_AMOUNTS = 12  # Whole numbers with no more values than this, such as stars, may be recoded as words.
_LEAVE_OUT = "leave it out with --ignore (ignore= in Python)."


def infer_task(y: Any) -> Literal["regression", "classification"]:
    """Words, booleans and two whole numbers are classes, and other numbers are amounts.

    Whole numbers that could be either are refused: up to ten that repeat, or up to a hundred that count
    up from 0 or 1 with five rows or more for each.
    """
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return "regression"
    column = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y
    known = (column if isinstance(column, pd.Series) else pd.Series(np.ravel(y))).dropna().infer_objects()
    name, counts = str(known.name or "target"), known.value_counts()
    if known.dtype.kind == "O" and known.dtype != "category" and len(counts) > FEW_VALUES:
        parsed = read_values({name: column_values(known)}, {}, Context(optional=[name])).get(name)
        if parsed and parsed.style.kind == "number" and (parsed.style.unit or parsed.style.scaled):
            return "regression"
        check_mixed_units(name, counts.index.tolist(), len(known), "--task classification (task= in Python)")
    if known.dtype.kind not in "fiu":
        return "classification"
    values = np.sort(counts.index.to_numpy(np.float64))
    if len(values) < 2 or (values != values.round()).any():
        return "regression"
    few = len(values) <= min(_FEW_CLASSES, len(known) / 2)
    numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= _MOST_NUMBERED_CLASSES
    if len(values) > 2 and (few or (numbered and counts.min() >= 5)):
        raise InputError(
            f"The target {quote(name)} holds {len(values)} whole numbers, from {values[0]:.0f} to "
            f"{values[-1]:.0f}, which could be amounts or classes. Say which with --task regression or "
            "--task classification (task= in Python)."
        )
    return "classification" if few else "regression"


def refuse_sentinels(values: np.ndarray, name: str) -> None:
    """Refuse a target, (n,) with NaN if missing, that holds a code for "no reading", like -200 or 9999."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if codes := _sentinels(distinct, counts):
        shown, rest = ",".join(f"{code:.15g}" for code in codes), distinct[~np.isin(distinct, codes)]
        raise InputError(
            f"The target {quote(name)} is {shown.replace(',', ' or ')} in {np.isin(values, codes).sum():,} "
            f"rows, and otherwise from {rest[0]:g} to {rest[-1]:g}. If that is a code for no reading, leave "
            f"those cells empty, or declare it with special_values={{{name!r}: [{shown}]}} "
            f"(--special-values {name}={shown}). If it is a real amount, declare no codes: "
            f"special_values={{{name!r}: []}} (--special-values {name}=)."
        )


def _sentinels(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """The repeated values at either end that a wide gap separates from the rest. A cap has no such gap.

    The gap must be twice the range of the rest. Below amounts that are never negative, half of their
    standard deviation will do. Zero is never a code.
    """
    nines = distinct % 1 != 0  # Such as -99.9 or -999.25.
    nines &= np.isin(np.trunc(np.abs(distinct)), 10.0 ** np.arange(1, 10) - 1)
    coded = (counts >= 3) & (distinct != 0) & ((distinct % 1 == 0) | nines)
    most_low, most_high = (int(end[:_MOST_CODES].cumprod().sum()) for end in (coded, coded[::-1]))
    for low, high in sorted(product(range(most_low + 1), range(most_high + 1)), key=sum)[:0:-1]:
        kept = slice(low, len(distinct) - high)
        if len(rest := distinct[kept]) < 5:
            continue
        above = below = 2 * np.ptp(rest)
        if low and distinct[low - 1] < 0 <= rest[0]:
            below = max(np.sqrt(np.cov(rest, fweights=counts[kept])) / 2, 5 * np.median(np.diff(rest)))
        low_apart = not low or rest[0] - distinct[low - 1] > below
        high_apart = not high or distinct[-high] - rest[-1] > above
        if low_apart and high_apart:
            return [*distinct[:low], *distinct[kept.stop :]]
    return []


def outlier_warnings(values: np.ndarray, name: str) -> list[str]:
    """Warn of a target, (n,) with NaN if missing, in which one row is nearly all the squared error."""
    if abs(values[at := np.nanargmax(np.abs(values))]) > _LARGEST_TARGET:
        raise InputError(
            f"The target {quote(name)} is {values[at]:g} in row {at + 1:,}, too large to square. "
            "Correct it, or give the target in larger units."
        )
    squares = (values - np.nanmedian(values)) ** 2
    at, total = np.nanargmax(squares), np.nansum(squares)
    if np.isfinite(values).sum() < _ENOUGH_ROWS or squares[at] <= 0.9 * total:
        return []
    return [
        f"The target {quote(name)} is {values[at]:g} in row {at + 1:,}, which alone is "
        f"{squares[at] / total:.0%} of its squared spread and will bend the whole fit. "
        "Correct it, remove the row, or choose a loss such as quantile."
    ]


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
