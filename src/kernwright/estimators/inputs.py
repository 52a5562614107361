"""Checking what `fit` is given, and turning it into `Data`."""

import hashlib
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import kernwright
from kernwright.errors import InputError
from kernwright.estimators.settings import seed_of
from kernwright.tables import Schema, absurd_targets, giveaway_columns
from kernwright.tables.data import Data


@dataclass(frozen=True)
class Targets:
    """A user's `y`, checked."""

    values: np.ndarray  # (n, t) float64 with NaN for gaps, or (n,) class codes with -1
    names: tuple[str, ...]
    flat: bool = True
    classes: np.ndarray | None = None
    timed: bool = False  # Whether the two columns are a time and an event.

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


@dataclass(frozen=True)
class Table:
    """A user's table, ready to fit."""

    schema: Schema
    data: Data
    positions: np.ndarray  # Of the rows in use.
    labels: np.ndarray  # Their index.
    notes: list[str]
    warnings: list[str]


def target_frame(y: Any) -> tuple[pd.DataFrame, bool]:
    """`y` as a frame with a name for each column, and whether it came flat."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    if hasattr(y, "tocsr"):
        raise InputError("The target y is sparse, but dense data is required. Use y.toarray().")
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.DataFrame) or (isinstance(y, np.ndarray) and y.dtype.names):
        return pd.DataFrame(y), False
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
    return pd.DataFrame(
        array, columns=names, dtype=object if array.dtype.kind in "OS" else None
    ), array.ndim == 1


def require_rows(name: str, values: Any, n: int) -> None:
    """Refuse `values` unless there is one for each of the `n` rows."""
    if len(values) != n:
        raise InputError(
            f"Found inconsistent numbers of samples: X has {n:,} rows, but {name} has {len(values):,}."
        )


def weights_of(sample_weight: Any, n: int) -> np.ndarray:
    """Checked row weights: ones if none were given."""
    try:
        weight = np.array(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as fault:
        raise InputError(f"The row weights must be numbers: {fault}.") from fault
    if weight.shape not in ((), (n,)):
        raise InputError(f"sample_weight must have one number per row, shape ({n},), not {weight.shape}.")
    weight = np.broadcast_to(weight, n)
    if len(bad := np.flatnonzero(~(np.isfinite(weight) & (weight >= 0)))):
        raise InputError(
            f"A row's weight must be finite and at least 0, but row {bad[0] + 1:,} has {weight[bad[0]]}."
        )
    if n and not weight.any():
        raise InputError(
            "Sample weights must contain at least one non-zero number, but every weight is zero."
        )
    return weight


def _group_codes(groups: Any, n: int) -> np.ndarray:
    values = np.asarray(groups).squeeze()
    if values.shape != (n,):
        raise InputError(f"groups must have one value per row, shape ({n},), not {np.shape(groups)}.")
    codes = pd.factorize(values)[0]
    return np.where(codes < 0, n + np.arange(n), codes)  # A row without a group is a group of its own.


def target_numbers(column: pd.Series) -> np.ndarray:
    """A target column as finite floats, with NaN for gaps."""
    if column.dtype.kind in "cmM":
        what = (
            "Complex data not supported"
            if column.dtype.kind == "c"
            else "Dates and durations are not supported"
        )
        raise InputError(f"{what} in the target {column.name!r}. Convert it to plain numbers.")
    plain = column if column.dtype.kind in "biuf" else pd.to_numeric(column.astype(object), errors="coerce")
    values = plain.to_numpy(np.float64, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(values) & column.notna().to_numpy())):
        cell = column.iloc[bad[0]]
        found = "infinity" if np.isinf(values[bad[0]]) else f"{cell!r} (to predict labels, use a classifier)"
        raise InputError(
            f"The target {column.name!r} must hold finite numbers, but row {bad[0] + 1:,} has {found}."
        )
    return values


def pair_of(eval_set: Any) -> tuple[Any, Any] | None:
    """`eval_set` as (X, y). A list of one pair, as boosting libraries take it, will do."""
    if isinstance(eval_set, list) and len(eval_set) == 1:
        eval_set = eval_set[0]
    if eval_set is not None and not (isinstance(eval_set, tuple | list) and len(eval_set) == 2):
        raise InputError("eval_set must be one pair, (X, y).")
    return None if eval_set is None else (eval_set[0], eval_set[1])


def segments_of(by: Any, X: Any, n: int) -> pd.Series:
    """The column of `X` that `by` names, or the values that it holds."""
    if np.ndim(by) == 0:
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        if by not in frame.columns:
            raise InputError(f"by={by!r} is not a column of the table.")
        by = frame[by]
    require_rows("by", by, n)
    return pd.Series(by)


def labelled(targets: Targets, rows: np.ndarray, weight: np.ndarray, exposure: np.ndarray | None) -> Data:
    """The chosen rows' targets and weights, without features. An exposure turns amounts into rates."""
    (y, labels), weights = targets.tensors(rows), torch.from_numpy(weight[rows])
    if exposure is None:
        return Data(y[:, :0], y, (), labels, None if (weights == 1).all() else weights)
    exposed = torch.from_numpy(exposure[rows])
    return Data(y[:, :0], y / exposed[:, None], (), labels, weights * exposed, exposure=exposed)


def read_rows(X: Any, targets: Targets, sample_weight: Any, groups: Any, settings: dict[str, Any]) -> Table:
    """Type the columns, drop the rows that cannot teach anything, and encode the rest."""
    named = ("categorical", "ignore", "time", "special_values", "exposure")
    schema = Schema.infer(X, **{name: settings.get(name) for name in named})
    x, times = schema.encode(X), schema.times(X)
    n = len(x)
    require_rows("y", targets.values, n)
    weight = weights_of(sample_weight, n)
    rows = np.flatnonzero(targets.known & (weight > 0))
    if len(rows) < 2:
        raise InputError(f"A fit needs at least 2 rows with a target, but there is {len(rows)} sample.")
    if not schema.features:
        raise InputError("No column can be used: each is constant, empty, an identifier or ignored.")
    answers = labelled(targets, rows, weight, schema.exposure(X))
    labels, monotone = answers.labels, schema.directions(settings["monotone"])
    if labels is not None and len(labels.unique()) < 2:
        raise InputError("The target has only one class. A classifier needs two or more.")
    if any(monotone) and (answers.y.shape[1] > 2 or len(targets.names) > 1 + targets.timed):
        raise InputError("monotone needs one direction to mean something: one target, or two classes.")
    data = replace(
        answers,
        x=torch.from_numpy(x if len(rows) == n else x[rows]),
        features=schema.features,
        monotone=monotone if any(monotone) else (),
        gap=float(settings["gap"]),
        groups=None if groups is None else torch.from_numpy(_group_codes(groups, n)[rows]),
        times=None if times is None else torch.from_numpy(times[rows]),
        scale=bool(settings["scale"]),
        seed=seed_of(settings["random_state"]),
    )
    skipped = {"no target": (~targets.known).sum(), "zero weight": (targets.known & (weight == 0)).sum()}
    notes = [
        f"Skipped {count:,} of the {n:,} rows for having {why}." for why, count in skipped.items() if count
    ]
    task = "regression" if labels is None else "classification"
    warnings = giveaway_columns(schema, data.x.numpy(), targets.values[rows], task)
    if labels is None and not targets.timed:
        absurd = absurd_targets(targets.values, targets.names)
        warnings += absurd if settings["loss"] == "squared_error" else []
    index = np.asarray(X.index) if isinstance(X, pd.DataFrame) else np.arange(n)
    return Table(schema, data, rows, index[rows], notes, warnings)


def provenance_of(data: Data) -> dict[str, Any]:
    """Which rows and which libraries made a model."""
    digest = hashlib.sha256()
    for values in (data.x, data.y, data.weights()):
        digest.update(values.contiguous().numpy().data)
    libraries = {name: version(name) for name in ("torch", "numpy", "pandas", "scikit-learn")}
    versions = {"kernwright": kernwright.__version__, **libraries}
    return {"rows": len(data), "data_sha256": digest.hexdigest(), "versions": versions}
