"""Warnings for a new table that parses, but differs suspiciously from the training table."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import Values
from kernwright.data.columns.kinds import CategoryColumn, Column
from kernwright.data.names import quote
from kernwright.errors import warn

_ENOUGH_ROWS = 20  # With fewer, a column can be empty by chance.
_MANY_LEVELS = 20  # With more, as of towns or customers, new ones are ordinary.


def warn_of_surprise(
    name: str, cells: Values, column: Column, unit: str, place: Callable[[int], str]
) -> bool:
    """Warn if a used column is empty, holds new categories, or may be a hundredfold off. Say if it did."""
    if message := _surprise(cells, column, unit, place):
        warn(f"Column {quote(name)} {message}")
    return bool(message)


def _surprise(cells: Values, column: Column, unit: str, place: Callable[[int], str]) -> str:
    if len(cells) >= _ENOUGH_ROWS and pd.isna(cells[:_ENOUGH_ROWS]).all() and pd.isna(cells).all():
        return "" if column.often_missing else "has no value in any row, so the predictions do without it."
    if (
        isinstance(column, CategoryColumn)
        and len(column.labels) <= _MANY_LEVELS
        and len(rows := column.unseen(cells)) > column.usual_new * len(cells)
    ):
        count = "1 row" if len(rows) == 1 else f"{len(rows):,} of the {len(cells):,} rows"
        first = f"{quote(cells[rows[0]], 30)} on {place(int(rows[0]))}"
        return f"has a category that the model never saw in {count}, first {first}."
    # A spreadsheet shows 12% and stores 0.12, so one table saved in two ways differs a hundredfold.
    learned = column.style.unit if column.style else ""
    if unit == "%" and not learned:
        return "has percent signs, but in training it had none. 12% is read as 12, not as 0.12."
    if learned == "%" and not unit and 0 < np.nanmax(np.abs(np.asarray(cells, float)), initial=0) < 1:
        return "had percent signs in training, and now looks like fractions. 0.12 is read as 0.12%."
    return ""
