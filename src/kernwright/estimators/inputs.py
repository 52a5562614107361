"""Checking what `fit` is given, and turning it into `Data`."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state
from torch import Tensor

import kernwright
from kernwright.errors import InputError
from kernwright.kernels.data import Data
from kernwright.tables import Schema, giveaway_columns


@dataclass(frozen=True)
class Targets:
    """A user's `y`, checked."""

    values: np.ndarray  # (n, t) float64 with NaN for gaps, or (n,) class codes with -1
    names: tuple[str, ...]
    flat: bool = True
    classes: np.ndarray | None = None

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
    if isinstance(y, pd.DataFrame):
        return y, False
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


def seed_of(random_state: Any) -> int:
    """A seed, drawn without touching NumPy's global state."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    raise InputError(
        f"random_state must be a whole number from 0, a RandomState or None, not {random_state!r}."
    )


def ridge_of(alpha: Any) -> float | None:
    """The ridge that was asked for, or None to learn it."""
    if isinstance(alpha, str) and alpha == "auto":
        return None
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < np.inf:
        raise InputError(f"alpha must be 'auto' or a finite number from 0, not {alpha!r}.")
    return float(alpha)


def read_rows(X: Any, targets: Targets, sample_weight: Any, groups: Any, settings: dict[str, Any]) -> Table:
    """Type the columns, drop the rows that cannot teach anything, and encode the rest."""
    if not isinstance(settings["scale"], bool | np.bool_) and settings["scale"] != "auto":
        raise InputError(f"scale must be 'auto', True or False, not {settings['scale']!r}.")
    schema = Schema.infer(X, **{name: settings[name] for name in ("categorical", "ignore", "time")})
    x, times = schema.encode(X), schema.times(X)
    n = len(x)
    require_rows("y", targets.values, n)
    weight = weights_of(sample_weight, n)
    rows = np.flatnonzero(targets.known & (weight > 0))
    if len(rows) < 2:
        raise InputError(f"A fit needs at least 2 rows with a target, but there is {len(rows)} sample.")
    if not schema.features:
        raise InputError("No column can be used: each is constant, empty, an identifier or ignored.")
    y, labels = targets.tensors(rows)
    if labels is not None and len(labels.unique()) < 2:
        raise InputError("The target has only one class. A classifier needs two or more.")
    data = Data(
        torch.from_numpy(x if len(rows) == n else x[rows]),
        y,
        schema.features,
        labels,
        weight=None if (weight[rows] == 1).all() else torch.from_numpy(weight[rows]),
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
