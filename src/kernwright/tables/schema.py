"""The fitted record of a table's columns: the one way from a user's table to numbers, and back."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernwright.errors import InputError
from kernwright.tables.columns import Column, Feature, column_from_json, days_since_1970
from kernwright.tables.frames import Frame, Values, as_frame, read_values
from kernwright.tables.inference import infer_values, infer_words
from kernwright.tables.names import find_column, listing, match_names, name_order, nearest, quote
from kernwright.tables.parsing import Context, Style

Selection = str | int | Iterable[str | int] | None
_BLOCK_CELLS = 2**17  # Rows are filled a megabyte at a time, so that the strided writes stay in cache.


@dataclass(frozen=True)
class Schema:
    """What each column of a training table holds, and how it becomes features.

    Make one with `Schema.infer`. It is immutable, so several threads may share it.

    Examples
    --------
    >>> table = pd.DataFrame({"size": ["1,5", "2,25", "?"], "colour": ["red", "Blue", "blue "]})
    >>> Schema.infer(table).encode(table).tolist()
    [[1.0, 1.5], [0.0, 2.25], [0.0, nan]]
    """

    fitted: tuple[Column, ...]
    named: bool = True
    time: str | None = None

    @classmethod
    def infer(
        cls, X: Any, *, categorical: Selection = None, ignore: Selection = None, time: str | int | None = None
    ) -> "Schema":
        """Learn the columns of a frame, an array or a list of rows. Options take names or positions."""
        frame = as_frame(X)
        if not len(frame):
            shape = frame.data.shape
            raise InputError(
                f"Found array with 0 sample(s) (shape={shape}) while a minimum of 1 is required."
            )
        categories, ignored = _select(frame, categorical, "categorical"), _select(frame, ignore, "ignore")
        time_name = next(iter(_select(frame, time, "time")), None)
        cells = dict(zip(frame.names, frame.columns(), strict=True))
        as_given = categories | ignored | {name for name in cells if isinstance(cells[name], pd.Categorical)}
        candidates = {name: cells[name] for name in cells if name not in as_given or name == time_name}
        parsed = read_values(candidates, {}, Context())
        if time_name is not None and time_name not in parsed:
            raise InputError(f"The time column {quote(time_name)} must hold dates or numbers.")
        written = json.loads(frame.styles)
        columns = []
        for name, values in cells.items():
            style = None
            if found := parsed.get(name):
                unit, convention = written.get(name, (found.unit, found.convention))
                style = Style(found.kind, found.unit or unit, convention)
            if name in ignored:
                column = Column(name=name, kind="ignored", note="left out, as asked", style=style)
            elif found and style and name not in categories:
                _refuse_infinity(name, found.values)
                column = infer_values(name, values, found, style, is_time=name == time_name)
            elif name == time_name:
                raise InputError(f"The column {quote(name)} cannot be both the time and a category.")
            else:
                column = infer_words(name, values, categorical=name in categories)
            columns.append(column)
        return cls(tuple(columns), frame.named, time_name)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The input columns' names, in the user's order."""
        return tuple(column.name for column in self.fitted)

    @cached_property
    def _used(self) -> tuple[Column, ...]:
        """The columns that give features, in an order that does not depend on the user's."""
        used = [column for column in self.fitted if column.features()]
        return tuple(sorted(used, key=lambda column: name_order(column.name)))

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The encoded columns, sorted by the name of the column that they came from."""
        return tuple(feature for column in self._used for feature in column.features())

    def styles_in(self, names: Sequence[str]) -> dict[str, Style | None]:
        """Those of a new table's columns that are used, each with its style, or None for labels and text."""
        positions = self._locate(self._used, names, named=True)
        return {names[positions[column.name]]: column.style for column in self._used}

    def encode(self, X: Any) -> np.ndarray:
        """Turn a table into float64 features, (n, len(features)).

        Numbers are unscaled. A category is its code, 0 for the commonest in training and -1 if unseen.
        A missing value is NaN.
        """
        frame = as_frame(X)
        cells = self._read(frame, self._used)
        parts = [part for column in self._used for part in column.encode(cells[column.name])]
        encoded = np.empty((len(frame), len(parts)))
        step = _BLOCK_CELLS // (len(parts) + 1) + 256
        for start in range(0, len(frame), step):
            block = encoded[start : start + step]
            for position, part in enumerate(parts):
                block[:, position] = part[start : start + step]
            if np.isinf(block).any():
                position = int(np.isinf(block).any(axis=0).argmax())
                _refuse_infinity(self.features[position].column, parts[position].astype(np.float64))
        return encoded

    def decode(self, values: np.ndarray) -> pd.DataFrame:
        """Turn encoded rows back into the user's columns. Those that gave no feature are absent."""
        values = np.asarray(values, dtype=np.float64)
        if values.ndim != 2 or values.shape[1] != len(self.features):
            raise InputError(f"Expected rows of {len(self.features)} features, got shape {values.shape}.")
        cells, start = {}, 0
        for column in self._used:
            end = start + len(column.features())
            cells[column.name], start = column.decode(values[:, start:end]), end
        ordered = {name: cells[name] for name in self.columns if name in cells}
        return pd.DataFrame(ordered, index=pd.RangeIndex(len(values)))

    def describe(self) -> pd.DataFrame:
        """What was done with each column: its `kind` and a `note`."""
        rows = [(column.kind, column.note) for column in self.fitted]
        return pd.DataFrame(rows, columns=["kind", "note"], index=pd.Index(self.columns, name="column"))

    def times(self, X: Any) -> np.ndarray | None:
        """The time column as floats that order the rows (days, for dates), or None without one."""
        if self.time is None:
            return None
        values = self._read(as_frame(X), [self.fitted[self.columns.index(self.time)]])[self.time]
        times = days_since_1970(values) if values.dtype.kind == "M" else values.astype(np.float64)
        if len(gaps := np.flatnonzero(~np.isfinite(times))):
            raise InputError(
                f"The time column {quote(self.time)} has no value in {len(gaps):,} rows, first in row "
                f"{gaps[0] + 1:,}, so they cannot be put in order. Fill them in or remove them."
            )
        return times

    def to_json(self) -> dict[str, Any]:
        """The schema as strict JSON."""
        return {
            "columns": [column.to_json() for column in self.fitted],
            "named": self.named,
            "time": self.time,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Schema":
        """Rebuild what `to_json` wrote."""
        try:
            schema = cls(tuple(map(column_from_json, record["columns"])), record["named"], record["time"])
            if len(set(schema.columns)) < len(schema.columns) or schema.time not in (None, *schema.columns):
                raise ValueError("its column names do not add up")
            # Encoding a row of gaps runs every stored setting, so that a bad one fails now.
            schema.encode(np.full((1, len(schema.columns)), np.nan))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The stored description of the columns is damaged: {error}") from error
        return schema

    def _locate(self, wanted: Sequence[Column], names: Sequence[str], *, named: bool) -> dict[str, int]:
        # A model fitted on an array calls its columns x0, x1…, and a frame may use those names.
        if not (named and (self.named or set(self.columns) <= set(names))):
            if len(names) != len(self.columns):
                raise InputError(
                    f"X has {len(names)} features, but kernwright is expecting {len(self.columns)} "
                    "features as input."
                )
            return {name: position for position, name in enumerate(self.columns)}
        positions = match_names(self.columns, names)
        if absent := [column.name for column in wanted if column.name not in positions]:
            taken = set(positions.values())
            near = nearest(absent[0], [name for position, name in enumerate(names) if position not in taken])
            hint = f"Is it the one called {quote(near)}?" if near else f"It has {listing(names)}."
            noun = "column" if len(absent) == 1 else "columns"
            raise InputError(f"The model needs the {noun} {listing(absent)}, which the table lacks. {hint}")
        return positions

    def _read(self, frame: Frame, wanted: Sequence[Column]) -> dict[str, Values]:
        """The wanted columns' cells, parsed where they have a style."""
        positions, everything = self._locate(wanted, frame.names, named=frame.named), frame.columns()
        cells = {column.name: everything[positions[column.name]] for column in wanted}
        styles = {column.name: column.style for column in wanted if column.style}
        parsed = read_values({name: cells[name] for name in styles}, styles, Context())
        return cells | {name: found.values for name, found in parsed.items()}


def _select(frame: Frame, selection: Selection, purpose: str) -> set[str]:
    """The names that an option picks. A whole number is a column's name if one has it, else a position."""
    if selection is None:
        return set()
    items = (
        list(selection) if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]
    )
    picked = set()
    for item in items:
        if isinstance(item, bool | np.bool_):
            raise InputError(f"{purpose} takes column names or positions, not a mask of booleans.")
        if isinstance(item, int | np.integer) and str(item) not in frame.names:
            if not -len(frame.names) <= item < len(frame.names):
                raise InputError(
                    f"{purpose} names position {item}, but there are {len(frame.names)} columns."
                )
            picked.add(frame.names[item])
        else:
            picked.add(frame.names[find_column(str(item), frame.names, purpose)])
    return picked


def _refuse_infinity(name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and len(rows := np.flatnonzero(np.isinf(values))):
        raise InputError(
            f"Column {quote(name)} holds infinity, first in row {rows[0] + 1:,}. "
            "Replace it with a finite number, or leave it missing."
        )
