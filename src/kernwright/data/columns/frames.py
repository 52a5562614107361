"""Taking columns out of whatever table the user passes: pandas, polars, NumPy or lists."""

import datetime
import decimal
import json
import numbers
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from kernwright.data.limits import check_width
from kernwright.data.names import quote
from kernwright.data.parsing.cells import Parsed, Style
from kernwright.data.parsing.dates import from_local
from kernwright.data.parsing.forms import Context, check_unit, parse_columns
from kernwright.errors import InputError

Values = Any  # One column: a NumPy array or a pandas extension array.
# What `read_table` notes in a frame's `attrs`, as JSON, since pandas deep-copies them for every column taken.
STYLES_KEY = "kernwright"  # The fields of each column's `Style` in its file.
WARNED_KEY = "kernwright_warned"  # The columns that it has warned of, for a fitted model.
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")
_SCALARS = (numbers.Real, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, np.generic)
_NUMBER, _BOOLEAN = Style("number"), Style("boolean")


class CellTypeError(InputError, TypeError):
    """A cell holds a container or another object. scikit-learn expects a TypeError here."""


@dataclass(frozen=True)
class Frame:
    """A table's column names and its data, which is a pandas frame, a 2-D array or a sparse matrix."""

    names: tuple[str, ...]
    data: pd.DataFrame | np.ndarray | sparse.csr_array

    @property
    def named(self) -> bool:
        return isinstance(self.data, pd.DataFrame)

    def noted(self, key: str) -> Any:
        """What `read_table` noted under one of its two keys. It is empty for any other table."""
        return json.loads(getattr(self.data, "attrs", {}).get(key, "{}"))

    def styles(self) -> dict[str, Style]:
        """How the columns that `read_table` typed were written, where that was not the plainest way."""
        return {name: Style(**fields) for name, fields in self.noted(STYLES_KEY).items()}

    def __len__(self) -> int:
        return self.data.shape[0]

    def columns(self) -> list[Values]:
        """Every column, without a copy. A sparse matrix is one column, of its rows."""
        if sparse.issparse(self.data):
            return [self.data]
        if isinstance(self.data, np.ndarray):
            return list(self.data.T)
        # Making a Series of each column would take most of a one-row prediction's time, so use
        # pandas' own iterator over the arrays for as long as it has one.
        if arrays := getattr(self.data, "_iter_column_arrays", None):
            return list(arrays())
        return [column_values(series) for _, series in self.data.items()]


def column_values(series: pd.Series) -> Values:
    """A column's cells, without a copy."""
    return series.values if isinstance(series.dtype, np.dtype) else series.array


def as_pandas(X: Any) -> Any:
    """A table with named columns, of any library, as a pandas frame. Anything else stays as it is."""
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "collect_schema") and hasattr(X, "collect"):  # A polars LazyFrame.
        X = X.collect()
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):
        return X.to_pandas()
    if isinstance(X, Mapping) and not hasattr(X, "tocsr"):  # One row, or else columns.
        X = X if any(map(pd.api.types.is_list_like, X.values())) else [X]
    elif isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        X = list(X)
    elif not (isinstance(X, np.ndarray) and X.dtype.names):
        return X
    try:
        return pd.DataFrame(X)
    except ValueError as error:
        raise InputError(f"X is not a table: {error}.") from error


def as_frame(X: Any, *, widest: int = 0) -> Frame:
    """Check that `X` is a table. Arrays are refused in scikit-learn's words, which its checks match."""
    if isinstance(X := as_pandas(X), pd.DataFrame):
        names = tuple(map(str, X.columns.tolist()))
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise InputError(f"Several columns are named {quote(repeated)}. Give each its own name.")
    else:
        X = _as_array(X)
        names = tuple(f"x{position}" for position in range(X.shape[1]))
    if not names:
        raise InputError(f"Found array with 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if len(names) > widest:
        check_width(len(names))
    return Frame(names, X)


def _as_array(X: Any) -> np.ndarray:
    if sparse.issparse(X):  # It has few columns, or the model was fitted on a table.
        check_width(X.shape[-1])
        X = X.toarray()
    if isinstance(X, np.ma.MaskedArray):
        return _as_array(pd.DataFrame(X).to_numpy())
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise InputError("The rows of X have different lengths.") from error
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.asarray(X, dtype=object)
    if array.ndim != 2:
        raise InputError(
            f"Expected 2D array, got {array.ndim}D array instead. Reshape your data to (rows, columns): "
            "array.reshape(-1, 1) for a single feature, or array.reshape(1, -1) for a single sample."
        )
    return array


def as_text(name: str, values: Values) -> pa.Array:
    """Write a column's cells as text, with null for the missing."""
    if isinstance(values.dtype, pd.StringDtype) or pd.api.types.infer_dtype(values) == "string":
        cells = pa.array(values, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        return cells.cast(pa.large_string())
    objects = np.asarray(values, dtype=object)
    texts = [
        None if gap else cell_text(name, cell) for cell, gap in zip(objects, pd.isna(objects), strict=True)
    ]
    return pa.array(texts, pa.large_string())


def cell_text(name: str, cell: object) -> str:
    """Write one cell as text, a whole number without its point."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float | np.floating) and float(cell).is_integer() and abs(float(cell)) < 1e16:
        return str(int(cell))
    if isinstance(cell, (*_SCALARS, pd.Interval, pd.Period)) or type(cell).__str__ is not object.__str__:
        return str(cell)
    raise CellTypeError(
        f"Column {quote(name)} holds a {type(cell).__name__}, but each cell of the argument must be "
        "a string, a date or a number. Flatten the column or ignore it."
    )


def _native(name: str, values: Values) -> Parsed | None:
    """A column whose type already says what it holds; None for text and mixed objects."""
    dtype = values.dtype
    if isinstance(dtype, pd.StringDtype | pd.CategoricalDtype):
        return None
    if isinstance(dtype, pd.PeriodDtype):
        return _native(name, values.to_timestamp())
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {quote(name)}.")
    if dtype.kind in "fiub":
        # A float32 keeps its type, or a special code such as -99.9 would no longer equal it.
        wide = np.float32 if dtype == "Float32" else np.float64
        plain = values if isinstance(values, np.ndarray) else values.to_numpy(wide, na_value=np.nan)
        return Parsed(_BOOLEAN if dtype.kind == "b" else _NUMBER, plain)
    if dtype.kind == "M":
        index = pd.DatetimeIndex(values)
        if index.tz is None:
            return Parsed(Style("date", last_year=None), index.to_numpy().astype("M8[us]"))
        zone = pa.timestamp("us", index.tz).tz  # Arrow can name the zones of every library.
        style = Style("date", "UTC", zone="" if zone == "UTC" else zone, last_year=None)
        return Parsed(style, index.tz_convert(None).to_numpy().astype("M8[us]"))
    if dtype.kind == "m":
        return Parsed(Style("duration"), pd.TimedeltaIndex(values).total_seconds().to_numpy())
    held = pd.api.types.infer_dtype(values)
    if held in (*_NUMERIC_OBJECTS, "boolean"):
        objects = np.asarray(values, dtype=object)
        plain = np.where(pd.isna(objects), np.nan, objects).astype(np.float64)
        return Parsed(_BOOLEAN if held == "boolean" else _NUMBER, plain)
    return _native(name, pd.to_timedelta(values).array) if held == "timedelta" else None


def read_values(
    columns: Mapping[str, Values], styles: Mapping[str, Style], context: Context
) -> dict[str, Parsed]:
    """Read columns of any type as numbers or dates; those that hold words are left out of the result.

    A column named in `styles` must read as that kind.
    """
    found, texts = {}, {}
    for name, values in columns.items():
        parsed, style = _native(name, values), styles.get(name)
        kinds = (parsed and parsed.style.kind, style and style.kind)
        if parsed and (not style or kinds[0] == kinds[1] or set(kinds) == {"number", "boolean"}):
            if style:
                check_unit(name, parsed, style)
            found[name] = parsed
        elif parsed and kinds == ("duration", "clock"):
            found[name] = Parsed(Style("clock"), parsed.values / 3600)
        else:
            texts[name] = as_text(name, values)
    found |= parse_columns(texts, styles, context) if texts else {}
    for name, style in styles.items():
        if style.zone and name in found and not found[name].style.unit:  # Naive times take the training zone.
            found[name] = Parsed(style, from_local(found[name].values, style.zone))
    return found
