"""The fitted record of a table's columns: the one way from a user's table to numbers, and back."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from kernwright.data.columns.frames import WARNED_KEY, Frame, as_frame
from kernwright.data.columns.inference import infer_special, infer_values, infer_words
from kernwright.data.columns.kinds import CategoryColumn, Column, DateColumn, Feature, NumberColumn
from kernwright.data.columns.options import Selection, by_column, select, select_one, special_codes
from kernwright.data.columns.payloads import SparseColumn, VectorColumn, holding
from kernwright.data.columns.texts import SpelledColumn, TextColumn
from kernwright.data.names import listing, match_names, name_order, nearest, quote
from kernwright.data.parsing.cells import Style, Values
from kernwright.data.parsing.dates import days_since_1970
from kernwright.data.parsing.forms import Context, read_values
from kernwright.errors import InputError, one_warning

_PLAIN_KINDS = (Column, NumberColumn, DateColumn, CategoryColumn)
_KINDS = {kind.tag: kind for kind in (*_PLAIN_KINDS, TextColumn, SpelledColumn, VectorColumn, SparseColumn)}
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
        cls,
        X: Any,
        *,
        categorical: Selection = None,
        ignore: Selection = None,
        time: str | int | None = None,
        special_values: Mapping[Any, Any] | None = None,
        exposure: str | int | None = None,
    ) -> "Schema":
        """Learn the columns of a frame, an array or a list of rows. Options take names or positions."""
        if matrix := SparseColumn.infer(X):
            if any(option is not None for option in (categorical, ignore, time, special_values, exposure)):
                raise InputError("A sparse matrix's columns cannot be given roles. Pass a frame for that.")
            return cls((matrix,), named=False)
        frame = as_frame(X)
        names, shape = frame.names, frame.data.shape
        if not len(frame):
            raise InputError(f"Found array with 0 sample(s) ({shape=}) while a minimum of 1 is required.")
        categories, ignored = select(names, categorical, "categorical"), select(names, ignore, "ignore")
        time, exposure = select_one(names, time, "time"), select_one(names, exposure, "exposure")
        special = special_codes(names, special_values)
        _check_roles(time=[time], exposure=[exposure], special_values=special, categorical=categories)
        numbers = {name: Style("number") for name in names if name in special or name == exposure}

        cells = dict(zip(names, frame.columns(), strict=True))
        vectors, to_parse = {}, {}
        for name, values in cells.items():
            if name in numbers or name == time:
                to_parse[name] = values
            elif name in categories or name in ignored or isinstance(values, pd.Categorical):
                continue
            elif vector := VectorColumn.infer(name, values):
                vectors[name] = vector
            else:
                to_parse[name] = values
        parsed, written = read_values(to_parse, numbers, Context()), frame.styles()
        if time is not None and time not in parsed:
            raise InputError(f"The time column {quote(time)} must hold dates or numbers.")

        def infer_column(name: str) -> Column:
            style = parsed[name].style if name in parsed else None
            if style and name in written and written[name].kind == style.kind:  # `read_table` typed it.
                style = replace(written[name], zone=style.zone, unit=style.unit or written[name].unit)
            if name == exposure:
                return Column(name=name, kind="exposure", note="multiplies the prediction", style=style)
            if name in ignored:
                return Column(name=name, kind="ignored", note="left out, as asked", style=style)
            if style is None:
                return vectors.get(name) or infer_words(name, cells[name], categorical=name in categories)
            if name in special:
                return infer_special(name, parsed[name].values, style, special[name])
            _refuse_infinity(name, parsed[name].values)
            return infer_values(name, cells[name], parsed[name].values, style, is_time=name == time)

        return cls(tuple(map(infer_column, names)), frame.named, time)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The input columns' names, in the user's order."""
        return tuple(column.name for column in self.fitted)

    @property
    def width(self) -> int:
        """The number of input columns, with each of a sparse matrix's."""
        return self._sparse.width if self._sparse else len(self.fitted)

    @property
    def _sparse(self) -> SparseColumn | None:
        return self.fitted[0] if isinstance(self.fitted[0], SparseColumn) else None

    @cached_property
    def used(self) -> tuple[Column, ...]:
        """The columns that give features, in an order that does not depend on the user's."""
        used = [column for column in self.fitted if column.features()]
        return tuple(sorted(used, key=lambda column: name_order(column.name)))

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The encoded columns, sorted by the name of the column that they came from."""
        return tuple(feature for column in self.used for feature in column.features())

    @cached_property
    def exposure_column(self) -> str | None:
        """The name of the column that `exposure` reads, if there is one."""
        return next((column.name for column in self.fitted if column.kind == "exposure"), None)

    @property
    def needed(self) -> list[Column]:
        """The columns that a prediction needs, in the user's order."""
        return [column for column in self.fitted if column.features() or column.kind == "exposure"]

    def column(self, name: str) -> Column:
        """What was fitted for an input column."""
        return self.fitted[self.columns.index(name)]

    def replacing(self, columns: Iterable[Column]) -> "Schema":
        """This schema, with each of the `columns` in the place of its namesake."""
        new = {column.name: column for column in columns}
        return replace(self, fitted=tuple(new.get(column.name, column) for column in self.fitted))

    def ordered_by(self, name: str) -> "Schema":
        """This schema, with that column of dates or numbers as its time."""
        column = self.column(name)
        column = replace(column, role="trend") if isinstance(column, NumberColumn) else column
        return replace(self.replacing([column]), time=name)

    def directions(self, monotone: Mapping[Any, Any] | None) -> tuple[int, ...]:
        """For each feature, 1 if predictions may only rise with it, -1 if only fall, and else 0.

        Only a column's number is constrained, never the indicators of its special codes.
        """
        signs = {}
        for name, sign in by_column(self.columns, monotone, "monotone", "{'age': 1, 'debt': -1}").items():
            if not isinstance(sign, Real) or sign not in (-1, 0, 1):
                raise InputError(
                    f"monotone takes 1 (rising), -1 (falling) or 0, but {quote(name)} has {quote(sign)}."
                )
            column = self.column(name)
            # A prediction is flat in a column that never varied, which is monotone both ways.
            usable = isinstance(column, NumberColumn) or column.kind in ("ordered", "constant", "empty")
            if sign and not usable:
                raise InputError(
                    f"monotone needs a column of numbers, but {quote(name)} is not used as one "
                    f"({column.kind}: {column.note})."
                )
            signs[name] = int(float(sign))
        return tuple(0 if it.role == "special" else signs.get(it.column, 0) for it in self.features)

    def needed_in(self, names: Sequence[str]) -> dict[str, Column]:
        """Those of a new table's columns that a prediction needs, each with what was fitted for it."""
        positions = self._locate(self.needed, names, named=True)
        return {names[positions[column.name]]: column for column in self.needed}

    def frame(self, X: Any) -> Frame:
        """A new table, taken as the training table was."""
        return self._sparse.frame(X) if self._sparse else as_frame(X)

    def encode(self, X: Any, *, new: bool = False) -> np.ndarray:
        """Turn a table into float64 features, (n, len(features)).

        Numbers are unscaled. A category is its code, 0 for the commonest in training and -1 if unseen.
        A missing value is NaN. A text, a vector or a sparse row is the key of its payload, which the result
        holds. A `new` table gets one warning, of all the ways in which it is unlike the training table.
        """
        frame = self.frame(X)
        with one_warning():
            cells = self._read(frame, self.used, new=new and not self._sparse)
        parts = [part for column in self.used for part in column.encode(cells[column.name])]
        encoded = np.empty((len(frame), len(parts)))
        step = _BLOCK_CELLS // (len(parts) + 1) + 256
        for start in range(0, len(frame), step):
            block = encoded[start : start + step]
            for position, part in enumerate(parts):
                block[:, position] = part[start : start + step]
            if np.isinf(block).any():
                position = int(np.isinf(block).any(axis=0).argmax())
                _refuse_infinity(self.features[position].column, parts[position].astype(np.float64))
        return holding(encoded, self.features)

    def counts(self, encoded: np.ndarray) -> np.ndarray:
        """For each level, word and placeholder date that the schema names, how many of the rows hold it."""
        return np.concatenate([[], *(column.counts(block) for column, block in self._blocks(encoded))])

    def withholding(self, marked: np.ndarray, encoded: np.ndarray, *, trim: bool = False) -> "Schema":
        """This schema without the names that are `marked`, in the order of `counts`.

        They then read as unseen values, and the `encoded` rows are recoded so in place.
        """
        changed = []
        for column, block in self._blocks(encoded):
            own, marked = np.split(marked, [len(column.counts(block[:0]))])
            changed += [column.withholding(own, block, trim=trim)] if own.any() else []
        return self.replacing(changed)

    def _blocks(self, encoded: np.ndarray) -> Iterator[tuple[Column, np.ndarray]]:
        """Each column in use, with a view of its features."""
        ends = np.cumsum([len(column.features()) for column in self.used])
        return zip(self.used, np.split(encoded, ends, axis=1), strict=False)

    def with_levels(self, X: Any, only: Collection[str] | None = None) -> "Schema":
        """This schema, with the new levels of `X` after each category's own. `only` names those to grow."""
        columns = self.used if only is None else map(self.column, only)
        growing = [it for it in columns if isinstance(it, CategoryColumn) and not it.ordered]
        cells = self._read(as_frame(X), growing) if growing else {}
        return self.replacing(column.with_levels(cells[column.name]) for column in growing)

    def decode(self, values: np.ndarray) -> pd.DataFrame:
        """Turn encoded rows back into the user's columns. Those that gave no feature are absent."""
        values = np.asarray(values, dtype=np.float64)
        cells = {column.name: column.decode(block) for column, block in self._blocks(values)}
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
        values = self._read(as_frame(X), [self.column(self.time)])[self.time]
        times = days_since_1970(values) if values.dtype.kind == "M" else values.astype(np.float64)
        if len(gaps := np.flatnonzero(~np.isfinite(times))):
            raise InputError(
                f"The time column {quote(self.time)} has no value in {len(gaps):,} rows, first in row "
                f"{gaps[0] + 1:,}, so they cannot be put in order. Fill them in or remove them."
            )
        return times

    def exposure(self, X: Any) -> np.ndarray | None:
        """The exposure column as positive floats, (n,), or None without one."""
        if (name := self.exposure_column) is None:
            return None
        values = self._read(as_frame(X), [self.column(name)])[name].astype(np.float64)
        if len(bad := np.flatnonzero(~(np.isfinite(values) & (values > 0)))):
            held = "no value" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
            others = f", and {len(bad) - 1:,} more rows are wrong too" if len(bad) > 1 else ""
            raise InputError(
                f"The exposure column {quote(name)} must be finite and above 0, but row {bad[0] + 1:,} has "
                f"{held}{others}. Correct or remove such rows."
            )
        return values

    def to_json(self) -> dict[str, Any]:
        """The schema as strict JSON."""
        columns = [asdict(column) | {"tag": column.tag} for column in self.fitted]
        return {"columns": columns, "named": self.named, "time": self.time}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Schema":
        """Rebuild what `to_json` wrote."""
        try:
            schema = cls(tuple(map(_column_from_json, record["columns"])), record["named"], record["time"])
            if len(set(schema.columns)) < len(schema.columns) or schema.time not in (None, *schema.columns):
                raise ValueError("its column names do not add up")
            # Encoding an all-missing row runs every stored setting, so that a bad one fails now.
            shape = (1, schema.width)
            schema.encode(csr_array(shape) if schema._sparse else np.full(shape, np.nan))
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

    def _read(self, frame: Frame, wanted: Sequence[Column], *, new: bool = False) -> dict[str, Values]:
        """The wanted columns' cells, parsed where they have a style."""
        positions, everything = self._locate(wanted, frame.names, named=frame.named), frame.columns()
        cells = {column.name: everything[positions[column.name]] for column in wanted}
        styles = {column.name: column.style for column in wanted if column.style}
        parsed = read_values({name: cells[name] for name in styles}, styles, Context())
        cells |= {name: found.values for name, found in parsed.items()}
        if new:
            written, warned = frame.styles(), frame.noted(WARNED_KEY)
            for column in (column for column in wanted if column.name not in warned):
                name, found = frame.names[positions[column.name]], parsed.get(column.name)
                style = found.style if found and found.style.unit else written.get(name)
                column.warn_of_surprise(name, cells[column.name], style, Context().place)
        return cells


def _column_from_json(record: dict[str, Any]) -> Column:
    """Rebuild one of the columns that `Schema.to_json` wrote."""
    fields: dict[str, Any] = {key: tuple(it) if isinstance(it, list) else it for key, it in record.items()}
    kind, style = _KINDS[fields.pop("tag")], fields.pop("style")
    return kind(**fields, style=style and Style(**style))


def _check_roles(**roles: Collection[str | None]) -> None:
    """Refuse a column that is asked to be two things."""
    for (first, some), (second, others) in combinations(roles.items(), 2):
        if both := [name for name in some if name is not None and name in others]:
            raise InputError(f"The column {quote(min(both))} cannot be in both {first} and {second}.")


def _refuse_infinity(name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        raise InputError(
            f"Column {quote(name)} holds infinity, first in row {infinite.argmax() + 1:,}. "
            "Replace it with a finite number, or leave it missing."
        )
