"""Reading a command's table: its columns by name, its target, and its rows for a fitted model."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernwright.cli.options.groups import split_commas
from kernwright.data.columns.frames import as_text, column_values
from kernwright.data.columns.schema import Schema
from kernwright.data.files.layout import Page
from kernwright.data.files.reading import type_page, type_page_like
from kernwright.data.names import find_column, match_names, quote
from kernwright.data.parsing.forms import Style, parse_booleans
from kernwright.data.series.history import time_pattern
from kernwright.errors import InputError, warn


def find_columns(values: Sequence[str] | None, names: list[str], option: str) -> list[str]:
    """Those of a table's `names` that a repeatable, comma-separated option gives."""
    whole = [value for value in values or () if match_names([value], names)]
    return list(
        dict.fromkeys(names[find_column(name, names, option)] for name in split_commas(values, whole))
    )


class InputTable:
    """A table that has been found in its file but not yet typed."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.names: list[str] = list(page.frame.columns)

    def find(self, name: str, option: str) -> str:
        """The table's own spelling of the column that an option names."""
        return self.names[find_column(name, self.names, option)]

    def column(self, name: str | None, option: str) -> str | None:
        """The same for an option that may not have been given."""
        return None if name is None else self.find(name, option)

    def columns(self, values: Sequence[str] | None, option: str) -> list[str]:
        """The same for a repeatable, comma-separated option."""
        return find_columns(values, self.names, option)

    def as_written(self, names: list[str]) -> pd.DataFrame:
        """Columns to copy into an output. A gap does not turn an id such as 17 into 17.0."""
        kept = self.page.frame[names]
        floats = kept.select_dtypes(np.float64)
        whole = (((floats % 1 == 0) & (floats.abs() < 2**53)) | floats.isna()).all()
        return kept.astype(dict.fromkeys(floats.columns[whole], "Int64"))

    def holds_periods(self, name: str) -> bool:
        """Whether a column's cells name periods by more than digits, as 2020-01 and Q1 2020 do."""
        cells = self.page.frame[name]
        digits = cells.dropna().astype(str).str.fullmatch(r"[1-9]\d*").all()
        return not digits and bool(time_pattern(name, column_values(cells)))

    def weights(self, column: pd.Series) -> np.ndarray:
        """A typed column as row weights."""
        return self.require(column, column >= 0, "a weight of 0 or more").to_numpy(np.float64)

    def typed(
        self, *, text: Collection[str] = (), optional: Collection[str] = (), numbers: Collection[str] = ()
    ) -> pd.DataFrame:
        """Type the columns for fitting. `text` ones stay as written, as do unclear `optional` ones."""
        styles = dict.fromkeys(numbers, Style("number"))
        frame = type_page(self.page, text=text, styles=styles, optional=optional)
        self._refuse_infinity(frame, [name for name in self.names if name not in optional])
        return frame

    def typed_like(
        self, schema: Schema, *, text: Collection[str] = (), numbers: Collection[str] = ()
    ) -> pd.DataFrame:
        """Type the columns as a model read them in training."""
        frame = type_page_like(self.page, schema, text=text, numbers=numbers)
        self._refuse_infinity(frame, [*schema.needed_in(self.names), *numbers])
        return frame

    def with_target(self, frame: pd.DataFrame, targets: list[str], event: str | None) -> tuple[Any, Any]:
        """The rows that have a target, under their own index, and that target. The rest are counted.

        An `event` column joins the target as 1 or 0. Any other cell in it is refused.
        """
        if event is not None:
            column = self.page.frame[event]
            parsed = parse_booleans(as_text(event, column_values(column)))
            self.require(column, ~column.index.to_series().isin(parsed.strays), "0 or 1, or yes or no,")
            frame[event], targets = pd.Series(parsed.values), [*targets, event]
        gaps = frame[targets].isna().any(axis=1).to_numpy()
        if gaps.all():
            raise InputError(f"No row has a value for the target {' and '.join(map(quote, targets))}.")
        if count := int(gaps.sum()):
            first = self.page.place(int(gaps.argmax()))
            warn(f"Skipped {count:,} {'row' if count == 1 else 'rows'} without a target, first on {first}.")
            frame = frame[~gaps]
        return frame, frame[targets if len(targets) > 1 else targets[0]]

    def require(self, column: pd.Series, good: pd.Series, what: str) -> pd.Series:
        """Refuse a column, naming the line, unless every row is `good`."""
        if not good.fillna(False).all():
            row = int(column.index[~good.to_numpy(bool, na_value=False)][0])
            place, cell = self.page.place(row), self.page.frame[column.name].iloc[row]
            found = "is empty" if pd.isna(cell) else f"has {quote(cell)}"
            raise InputError(f"Column {quote(column.name)} needs {what} in every row, but {place} {found}.")
        return column

    def _refuse_infinity(self, frame: pd.DataFrame, names: Sequence[str]) -> None:
        for name in names:
            if frame[name].dtype.kind == "f" and (infinite := np.isinf(frame[name])).any():
                raise InputError(
                    f"Column {quote(name)} holds infinity on {self.page.place(int(infinite.idxmax()))}. "
                    "Replace it with a finite number, or leave the cell empty."
                )
