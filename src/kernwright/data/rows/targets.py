"""What a target column asks for, and whether one of its values is absurd."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from kernwright.data.names import quote
from kernwright.errors import InputError

_MOST_NUMBERED_CLASSES = 10
_LARGEST_TARGET = 1e100  # Sums of squares must stay finite.
_ENOUGH_ROWS = 20


def infer_task(y: Any) -> Literal["regression", "classification"]:
    """Words, booleans, and two to ten whole numbers that repeat are classes; other numbers are not."""
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return "regression"
    series = y if isinstance(y, pd.Series) else pd.Series(np.asarray(y).ravel())
    known = series.dropna().infer_objects()
    if known.dtype.kind not in "fiu":
        return "classification"
    values = known.unique().astype(np.float64)
    few = 2 <= len(values) <= min(_MOST_NUMBERED_CLASSES, len(known) / 2)
    return "classification" if few and (values == np.round(values)).all() else "regression"


def absurd_targets(y: np.ndarray, names: Sequence[str]) -> list[str]:
    """Warn of each target, (n, t) with NaN for gaps, in which one row is nearly all the squared error."""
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
