"""Taking columns out of whatever table the user passes: pandas, polars, NumPy or lists."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernwright.data.limits import check_width
from kernwright.data.names import quote
from kernwright.data.parsing.cells import Style, Values
from kernwright.errors import InputError

# What `read_table` notes in a frame's `attrs`, as JSON, since pandas deep-copies them for every column taken.
STYLES_KEY = "kernwright"  # The fields of each column's `Style` in its file.
WARNED_KEY = "kernwright_warned"  # The columns that it has warned of, for a fitted model.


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
