"""Warning of a new table that reads without fault, but not as the training table did."""

import warnings
from collections.abc import Callable, Mapping

import pandas as pd

from kernwright.errors import KernwrightWarning
from kernwright.tables.columns import CategoryColumn, Column
from kernwright.tables.frames import column_values
from kernwright.tables.names import quote

_ENOUGH_ROWS = 20  # With fewer, a column can be empty by chance.


def warn_of_surprises(
    frame: pd.DataFrame, used: Mapping[str, Column], units: Mapping[str, str], place: Callable[[int], str]
) -> None:
    """Warn of each used column that is empty, holds new categories, or may be a hundredfold off."""
    for name, column in used.items():
        if message := _surprise(frame[name], column, units.get(name, ""), place):
            warnings.warn(f"Column {quote(name)} {message}", KernwrightWarning, stacklevel=2)


def _surprise(cells: pd.Series, column: Column, unit: str, place: Callable[[int], str]) -> str:
    if len(cells) >= _ENOUGH_ROWS and cells.isna().all():
        return "has no value in any row, so the predictions do without it."
    if isinstance(column, CategoryColumn) and len(rows := column.unseen(column_values(cells))):
        count = "1 row" if len(rows) == 1 else f"{len(rows):,} of the {len(cells):,} rows"
        first = f"{quote(cells.iloc[rows[0]], 30)} on {place(int(rows[0]))}"
        return f"has a category that the model never saw in {count}, first {first}."
    # A spreadsheet shows 12% and stores 0.12, so one table saved in two ways differs a hundredfold.
    learned = column.style.unit if column.style else ""
    if unit == "%" and not learned:
        return "has percent signs, but in training it had none. 12% is read as 12, not as 0.12."
    if learned == "%" and not unit and 0 < cells.astype(float).abs().max() < 1:
        return "had percent signs in training, and now looks like fractions. 0.12 is read as 0.12%."
    return ""
