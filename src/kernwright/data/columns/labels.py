"""Class labels and row labels as strict JSON, and back with their types."""

import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.limits import MAX_CELL_BYTES
from kernwright.data.names import quote
from kernwright.errors import InputError


def _stamp_to_json(stamp: datetime.datetime) -> list[str | None]:
    return [stamp.isoformat(), getattr(stamp.tzinfo, "key", None)]


def _stamp_from_json(record: list[str]) -> pd.Timestamp:
    stamp = pd.Timestamp(record[0])
    return stamp.tz_convert(record[1]) if record[1] else stamp


# Subclasses come before their bases, since the first match is taken.
_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "numpy": (np.generic, lambda x: labels_to_json(np.array([x])), lambda x: labels_from_json(x)[0]),
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "tuple": (tuple, lambda x: [*map(_to_json, x)], lambda x: tuple(map(_from_json, x))),
    "na": (type(pd.NA), lambda x: None, lambda x: pd.NA),
    "nat": (type(pd.NaT), lambda x: None, lambda x: pd.NaT),
    "timestamp": (pd.Timestamp, _stamp_to_json, _stamp_from_json),
    "datetime": (datetime.datetime, _stamp_to_json, lambda x: _stamp_from_json(x).to_pydatetime()),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "span": (pd.Timedelta, lambda x: _to_json(x.to_numpy()), lambda x: pd.Timedelta(_from_json(x))),
    "timedelta": (
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda x: datetime.timedelta(*x),
    ),
    "period": (pd.Period, lambda x: [x.ordinal, x.freqstr], lambda x: pd.Period(ordinal=x[0], freq=x[1])),
    "interval": (
        pd.Interval,
        lambda x: _to_json((x.left, x.right, x.closed)),
        lambda x: pd.Interval(*_from_json(x)),
    ),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


def _to_json(label: Any) -> Any:
    if label is None or type(label) in (str, int, bool) or (type(label) is float and math.isfinite(label)):
        return label
    for tag, (kind, write, _) in _TYPES.items():
        if isinstance(label, kind):
            return {tag: write(label)}
    raise InputError(
        f"The label {quote(label)} is a {type(label).__name__}, which cannot be saved. "
        "Use text, numbers, dates or tuples of them."
    )


def _from_json(record: Any) -> Any:
    if isinstance(record, list):
        raise ValueError("a label cannot be a list")
    if not isinstance(record, dict):
        return record
    [(tag, content)] = record.items()
    return _TYPES[tag][2](content)


def labels_to_json(values: np.ndarray | pd.Index) -> dict[str, Any]:
    """Write labels, (n,), so that `labels_from_json` gives back `np.asarray(values)` exactly."""
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biufmMOSU" or array.dtype.char == "g":
        raise InputError(f"Labels of type {array.dtype} and shape {array.shape} cannot be saved.")
    items = (array.astype(np.int64) if array.dtype.kind in "mM" else array).tolist()
    return {
        "dtype": array.dtype.str,
        "values": items if array.dtype.kind in "biumMU" else [*map(_to_json, items)],
    }


def labels_from_json(record: dict[str, Any]) -> np.ndarray:
    """Rebuild what `labels_to_json` wrote."""
    try:
        dtype, items = np.dtype(record["dtype"]), record["values"]
        if dtype.kind not in "biufmMOSU" or dtype.itemsize > MAX_CELL_BYTES or not isinstance(items, list):
            raise ValueError(f"impossible type {dtype}")
        if dtype.kind == "O":
            return np.fromiter(map(_from_json, items), dtype=object, count=len(items))
        if dtype.kind in "mM":
            return np.fromiter(items, np.int64).astype(dtype)
        return np.array([*map(_from_json, items)], dtype=dtype).reshape(len(items))
    except (ArithmeticError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The stored labels are damaged: {error}") from error
