"""Inferring the task from a target's values, and detecting sentinel codes and outliers in them."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import column_values, read_values
from kernwright.data.columns.inference import check_mixed_units
from kernwright.data.names import quote
from kernwright.data.parsing.forms import Context
from kernwright.data.parsing.numbers import FEW_VALUES
from kernwright.errors import InputError

_FEW_CLASSES, _MOST_NUMBERED_CLASSES = 10, 100
_LARGEST_TARGET = 1e100  # Sums of squares must stay finite.
_ENOUGH_ROWS = 20
_MOST_CODES = 3  # At each end of a target's range, such as 97, 98 and 99.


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
        parsed = read_values({name: column_values(known)}, {}, Context(optional=frozenset([name]))).get(name)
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
        if (not low or rest[0] - distinct[low - 1] > below) and (
            not high or distinct[-high] - rest[-1] > above
        ):
            return [*distinct[:low], *distinct[kept.stop :]]
    return []


def outlier_warnings(y: np.ndarray, names: Sequence[str]) -> list[str]:
    """Warn of each target, (n, t) with NaN if missing, in which one row is nearly all the squared error."""
    messages = []
    for name, values in zip(names, y.T, strict=False):
        if not len(rows := np.flatnonzero(~np.isnan(values))):
            continue
        known = values[rows]
        if abs(known[at := np.abs(known).argmax()]) > _LARGEST_TARGET:
            raise InputError(
                f"The target {quote(name)} is {known[at]:g} in row {rows[at] + 1:,}, too large to square. "
                "Correct it, or give the target in larger units."
            )
        squares = (known - np.median(known)) ** 2
        if len(known) >= _ENOUGH_ROWS and squares[at := squares.argmax()] > 0.9 * squares.sum():
            messages.append(
                f"The target {quote(name)} is {known[at]:g} in row {rows[at] + 1:,}, which alone is "
                f"{squares[at] / squares.sum():.0%} of its squared spread and will bend the whole fit. "
                "Correct it, remove the row, or choose a loss such as quantile."
            )
    return messages
