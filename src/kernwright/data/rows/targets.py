"""A user's `y`: its task, and its checks as the targets of a regression, a classifier or a survival model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import DataConversionWarning
from torch import Tensor

from kernwright.data.columns.frames import as_pandas, column_values
from kernwright.data.columns.inference import check_mixed_units
from kernwright.data.columns.options import special_codes
from kernwright.data.limits import MAX_CLASSES
from kernwright.data.names import match_names, quote
from kernwright.data.parsing.cells import Style
from kernwright.data.parsing.forms import Context, read_values
from kernwright.data.parsing.numbers import FEW_VALUES
from kernwright.errors import InputError, warn

_FEW_CLASSES, _MOST_NUMBERED_CLASSES = 10, 100
_LARGEST_TARGET = 1e100  # Sums of squares must stay finite.
_ENOUGH_ROWS = 20
_MOST_CODES = 3  # At each end of a target's range, such as 97, 98 and 99.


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
    frame, flat = target_frame(y)
    if task == "classification":
        return _labels(frame, flat, classes)
    return _times_and_events(frame) if task == "survival" else _amounts(frame, flat, names)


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


def class_codes(labels: pd.Series, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the `classes`, or -1."""
    return pd.Index(classes, tupleize_cols=False).get_indexer(pd.Index(labels, tupleize_cols=False))


def infer_task(y: Any) -> Literal["regression", "classification"]:
    """Words, booleans and two whole numbers are classes, and other numbers are amounts.

    Whole numbers that could be either are refused: up to ten that repeat, or up to a hundred that count
    up from 0 or 1 with five rows or more for each.
    """
    frame, _ = target_frame(y)
    if frame.shape[1] > 1:
        return "regression"
    known = frame.iloc[:, 0].dropna().infer_objects()
    name, counts = str(known.name or "target"), known.value_counts()
    if known.dtype.kind == "O" and known.dtype != "category" and len(counts) > FEW_VALUES:
        parsed = read_values({name: column_values(known)}, {}, Context(optional=[name])).get(name)
        if parsed and parsed.style.kind == "number" and (parsed.style.unit or parsed.style.scaled):
            return "regression"
        check_mixed_units(name, counts.index.tolist(), len(known), "--task classification (task= in Python)")
    if known.dtype.kind not in "fiu":
        return "classification"
    values = np.sort(counts.index.to_numpy(np.float64))
    if len(values) < 2 or (values != values.round()).any():
        return "regression"
    few = len(values) <= min(_FEW_CLASSES, len(known) / 2)
    numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= _MOST_NUMBERED_CLASSES
    if len(values) > 2 and (few or (numbered and counts.min() >= 5)):
        raise InputError(
            f"The target {quote(name)} holds {len(values)} whole numbers, from {values[0]:.0f} to "
            f"{values[-1]:.0f}, which could be amounts or classes. Say which with --task regression or "
            "--task classification (task= in Python)."
        )
    return "classification" if few else "regression"


def refuse_sentinels(values: np.ndarray, name: str) -> None:
    """Refuse a target, (n,) with NaN if missing, that holds a code for "no reading", like -200 or 9999."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if codes := _sentinels(distinct, counts):
        shown, rest = ",".join(f"{code:.15g}" for code in codes), distinct[~np.isin(distinct, codes)]
        raise InputError(
            f"The target {quote(name)} is {shown.replace(',', ' or ')} in {np.isin(values, codes).sum():,} "
            f"rows, and otherwise from {rest[0]:g} to {rest[-1]:g}. If that is a code for no reading, leave "
            f"those cells empty, or declare it with special_values={{{name!r}: [{shown}]}} "
            f"(--special-values {name}={shown}). If it is a real amount, declare no codes: "
            f"special_values={{{name!r}: []}} (--special-values {name}=)."
        )


def outlier_warnings(values: np.ndarray, name: str) -> list[str]:
    """Warn of a target, (n,) with NaN if missing, in which one row is nearly all the squared error."""
    if abs(values[at := np.nanargmax(np.abs(values))]) > _LARGEST_TARGET:
        raise InputError(
            f"The target {quote(name)} is {values[at]:g} in row {at + 1:,}, too large to square. "
            "Correct it, or give the target in larger units."
        )
    squares = (values - np.nanmedian(values)) ** 2
    at, total = np.nanargmax(squares), np.nansum(squares)
    if np.isfinite(values).sum() < _ENOUGH_ROWS or squares[at] <= 0.9 * total:
        return []
    return [
        f"The target {quote(name)} is {values[at]:g} in row {at + 1:,}, which alone is "
        f"{squares[at] / total:.0%} of its squared spread and will bend the whole fit. "
        "Correct it, remove the row, or choose a loss such as quantile."
    ]


def _amounts(frame: pd.DataFrame, flat: bool, names: Sequence[str]) -> Targets:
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


def _labels(frame: pd.DataFrame, flat: bool, classes: np.ndarray | None) -> Targets:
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


def _times_and_events(frame: pd.DataFrame) -> Targets:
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


def _sentinels(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """The repeated values at either end that a wide gap separates from the rest. A cap has no such gap.

    The gap must be twice the range of the rest. Below amounts that are never negative, half of their
    standard deviation will do. Zero is never a code.
    """
    nines = distinct % 1 != 0  # Such as -99.9 or -999.25.
    nines &= np.isin(np.trunc(np.abs(distinct)), 10.0 ** np.arange(1, 10) - 1)
    coded = (counts >= 3) & (distinct != 0) & ((distinct % 1 == 0) | nines)
    most_low, most_high = (int(end[:_MOST_CODES].cumprod().sum()) for end in (coded, coded[::-1]))
    for low, high in sorted(product(range(most_low + 1), range(most_high + 1)), key=sum)[:0:-1]:
        kept = slice(low, len(distinct) - high)
        if len(rest := distinct[kept]) < 5:
            continue
        above = below = 2 * np.ptp(rest)
        if low and distinct[low - 1] < 0 <= rest[0]:
            below = max(np.sqrt(np.cov(rest, fweights=counts[kept])) / 2, 5 * np.median(np.diff(rest)))
        low_apart = not low or rest[0] - distinct[low - 1] > below
        high_apart = not high or distinct[-high] - rest[-1] > above
        if low_apart and high_apart:
            return [*distinct[:low], *distinct[kept.stop :]]
    return []
