"""A user's `y`, checked as the targets of a regression, a classification or a survival model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import DataConversionWarning
from torch import Tensor

from kernwright.data.columns.frames import as_pandas, column_values, read_values
from kernwright.data.columns.options import special_codes
from kernwright.data.limits import MAX_CLASSES
from kernwright.data.names import match_names
from kernwright.data.parsing.forms import Context, Style
from kernwright.errors import InputError, warn


@dataclass(frozen=True)
class Targets:
    """A user's `y`, checked."""

    values: np.ndarray  # (n, t) float64 with NaN if missing, or (n,) class codes with -1
    names: tuple[str, ...]
    flat: bool = True
    classes: np.ndarray | None = None
    timed: bool = False  # Whether the two columns are a time and an event.

    def declared_in(self, special_values: Any) -> dict[Any, int]:
        """The keys of `special_values` that name a numeric target, each with that target's position."""
        if self.classes is not None or not isinstance(special_values, Mapping):
            return {}
        return match_names([key for key in special_values if isinstance(key, str)], self.names)

    def without_codes(self, special_values: Any) -> "Targets":
        """These targets, with NaN wherever one holds a code that `special_values` declares for it."""
        values = self.values.copy()
        for key, at in self.declared_in(special_values).items():
            for code in special_codes([key], {key: special_values[key]}).get(key, ()):
                values[np.isin(values[:, at], [code, float(np.float32(code))]), at] = np.nan
        return replace(self, values=values)

    @property
    def known(self) -> np.ndarray:
        """Which rows have a target."""
        return self.values >= 0 if self.classes is not None else ~np.isnan(self.values).any(1)

    def tensors(self, rows: np.ndarray) -> tuple[Tensor, Tensor | None]:
        """`Data`'s y and labels for the chosen rows."""
        values = torch.from_numpy(self.values[rows])
        if self.classes is None:
            return values, None
        return torch.eye(len(self.classes), dtype=torch.float64)[values], values


def read_targets(task: str, y: Any, names: Sequence[str] = (), classes: np.ndarray | None = None) -> Targets:
    """Check `y` as a new target, or against the `names` and `classes` of a fitted model's."""
    if task == "classification":
        return _labels(y, classes)
    return _times_and_events(y) if task == "survival" else _amounts(y, names)


def target_frame(y: Any) -> tuple[pd.DataFrame, bool]:
    """`y` as a frame with a name for each column, and whether it came flat."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    if hasattr(y, "tocsr"):
        raise InputError("The target y is sparse, but dense data is required. Use y.toarray().")
    if isinstance(y := as_pandas(y), pd.DataFrame):
        return y, False
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.Series | pd.Index | pd.Categorical):
        return pd.Series(y).to_frame(getattr(y, "name", None) or "target"), True
    array = np.asarray(y)
    if array.dtype.kind in "US" and isinstance(y, list | tuple):
        array = np.asarray(y, dtype=object)  # NumPy would turn a number or a NaN among words into text.
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"y must have one value, or one row of values, per row of X; its shape is {array.shape}."
        )
    names = ["target"] if array.size == len(array) else [f"target{j}" for j in range(array.shape[1])]
    dtype = object if array.dtype.kind in "OS" else None
    return pd.DataFrame(array, columns=names, dtype=dtype), array.ndim == 1


def _amounts(y: Any, names: Sequence[str]) -> Targets:
    frame, flat = target_frame(y)
    if names and set(map(str, frame.columns)) == set(names):
        frame = frame.rename(columns=str)[list(names)]
    if names and frame.shape[1] != len(names):
        raise InputError(f"The model predicts {len(names)} target(s), but y has {frame.shape[1]}.")
    values = np.column_stack([_finite_numbers(column) for _, column in frame.items()])
    return Targets(values, tuple(map(str, frame.columns)), flat)


def _finite_numbers(column: pd.Series) -> np.ndarray:
    """A target column as finite floats, with NaN if missing."""
    if column.dtype.kind in "cmM":
        what = "Complex data" if column.dtype.kind == "c" else "Dates and durations are"
        raise InputError(f"{what} not supported in the target {column.name!r}. Convert it to plain numbers.")
    plain = column if column.dtype.kind in "biuf" else pd.to_numeric(column.astype(object), errors="coerce")
    values, name = plain.to_numpy(np.float64, na_value=np.nan), str(column.name)
    if (np.isnan(values) & column.notna()).any():  # Amounts as people write them, such as $1.2M.
        context = Context(optional=[name])
        if parsed := read_values({name: column_values(column)}, {name: Style("number")}, context).get(name):
            return _finite_numbers(pd.Series(parsed.values, name=name))
    if len(bad := np.flatnonzero(~np.isfinite(values) & column.notna().to_numpy())):
        cell = column.iloc[bad[0]]
        found = "infinity" if np.isinf(values[bad[0]]) else f"{cell!r} (to predict labels, use a classifier)"
        raise InputError(
            f"The target {column.name!r} must hold finite numbers, but row {bad[0] + 1:,} has {found}."
        )
    return values


def _labels(y: Any, classes: np.ndarray | None) -> Targets:
    frame, flat = target_frame(y)
    if frame.shape[1] != 1:
        raise InputError(
            f"A classifier takes one target: y should be a 1d array, not {frame.shape[1]} columns."
        )
    if not flat:
        message = "A column-vector y was passed when a 1d array was expected. Pass y with shape (n,)."
        warn(message, DataConversionWarning)
    column = frame.iloc[:, 0]
    classes = _classes_in(column) if classes is None else classes
    codes = class_codes(column, classes)
    if len(new := np.flatnonzero((codes < 0) & column.notna().to_numpy())):
        raise InputError(
            f"Row {new[0] + 1:,} has the class {column.iloc[new[0]]!r}, which the model never saw. "
            f"It knows {classes[:10].tolist()}{' and more' if len(classes) > 10 else ''}."
        )
    return Targets(codes.astype(np.int64), (str(column.name),), classes=classes)


def class_codes(labels: pd.Series, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the `classes`, or -1."""
    return pd.Index(classes, tupleize_cols=False).get_indexer(pd.Index(labels, tupleize_cols=False))


def _classes_in(column: pd.Series) -> np.ndarray:
    found = pd.Series(np.asarray(column.dropna().unique()))
    if found.dtype.kind == "c":
        raise InputError(f"Complex data not supported in the target {column.name!r}.")
    if found.dtype.kind == "f" and np.isinf(found).any():
        raise InputError(f"The target {column.name!r} holds infinity, which is not a class.")
    if found.dtype.kind == "f" and (found % 1).any() and len(found) > max(2, min(20, len(column) / 2)):
        raise InputError(
            f"Unknown label type: the target {column.name!r} is continuous. Use a regressor for it."
        )
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"The target {column.name!r} has {len(found):,} classes; the limit is {MAX_CLASSES:,}."
        )
    found = found.infer_objects()
    try:
        return found.sort_values().to_numpy()
    except TypeError:  # Labels of several types have no order of their own.
        return found.sort_values(key=lambda labels: labels.map(repr)).to_numpy()


def _times_and_events(y: Any) -> Targets:
    frame, _ = target_frame(y)
    if frame.shape[1] != 2:
        raise InputError(f"Survival needs two columns in y, the time and the event, not {frame.shape[1]}.")
    values = np.column_stack([_finite_numbers(column) for _, column in frame.items()])
    flags = (np.isin(values, (0, 1)) | np.isnan(values)).all(0)
    swapped = flags[0] and (not flags[1] or frame.dtypes.iloc[0].kind == "b")
    order = [1, 0] if swapped else [0, 1]
    values = values[:, order]
    time, event = map(str, frame.columns[order])
    if not flags[order[1]]:
        raise InputError(
            f"The event {event!r} must be 1 or true where it was seen and 0 or false where it was not."
        )
    if len(early := np.flatnonzero(values[:, 0] < 0)):
        raise InputError(f"The time {time!r} cannot be negative, as it is in row {early[0] + 1:,}.")
    return Targets(values, (time, event), timed=True)
