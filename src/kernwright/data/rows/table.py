"""A user's table, weights and groups, checked and turned into `Data`."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from kernwright.data.columns.frames import as_pandas
from kernwright.data.columns.schema import Schema
from kernwright.data.names import match_names
from kernwright.data.rows.anonymity import without_rare_levels
from kernwright.data.rows.data import Data, Task
from kernwright.data.rows.leakage import giveaway_columns
from kernwright.data.rows.targets import Targets, infer_task, outlier_warnings, read_targets, refuse_sentinels
from kernwright.errors import InputError, one_warning


@dataclass(kw_only=True, eq=False, repr=False)
class TableOptions:
    """The settings that say how a table is read. `KernelEstimator` documents them."""

    scale: bool = True
    categorical: Any = None
    ignore: Any = None
    time: str | int | None = None
    gap: float = 0
    monotone: Any = None
    special_values: Any = None
    keep_rows: bool = True
    random_state: Any = 0


@dataclass(frozen=True)
class TrainingTable:
    """A user's table, ready to fit."""

    schema: Schema
    targets: Targets
    data: Data
    positions: np.ndarray  # Of the rows in use.
    labels: np.ndarray  # Their index.
    notes: list[str]
    warnings: list[str]
    ignored: dict[str, np.ndarray] = field(default_factory=dict)  # The cells of columns that were left out.

    def places(self, rows: torch.Tensor) -> torch.Tensor:
        """Where these rows of the user's table stand in `data`. Those that were skipped drop out."""
        found = pd.Index(self.positions).get_indexer(rows.numpy())
        return torch.from_numpy(found[found >= 0])


def read_any_task(
    X: Any, y: Any, task: str, sample_weight: Any, groups: Any, options: TableOptions
) -> TrainingTable:
    """`read_rows` for a `task` that the user names, or leaves to the target with "auto"."""
    if task not in ("auto", "regression", "classification"):
        raise InputError(f"task must be 'auto', 'regression' or 'classification', not {task!r}.")
    targets = read_targets(infer_task(y) if task == "auto" else task, y)
    return read_rows(X, targets, sample_weight, groups, options)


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


def labelled(targets: Targets, rows: np.ndarray, weight: np.ndarray, exposure: np.ndarray | None) -> Data:
    """The chosen rows' targets and weights, without features. An exposure turns amounts into rates."""
    y, labels = targets.tensors(rows)
    weights = torch.from_numpy(weight[rows])
    if exposure is None:
        return Data(y[:, :0], y, (), labels, None if (weights == 1).all() else weights)
    exposed = torch.from_numpy(exposure[rows])
    return Data(y[:, :0], y / exposed[:, None], (), labels, weights * exposed, exposure=exposed)


@one_warning()
def read_rows(
    X: Any,
    targets: Targets,
    sample_weight: Any,
    groups: Any,
    options: TableOptions,
    *,
    exposure: str | int | None = None,
    payloads: bool = True,
    robust: bool = False,
) -> TrainingTable:
    """Type the columns, drop the rows without a target or a weight, and encode the rest.

    Without `payloads`, texts and vectors are left out. `robust` skips the checks for outlying targets.
    """
    X = as_pandas(X)  # Once, since a lazy frame may give its rows in another order each time.
    codes = options.special_values
    targets, declared = targets.without_codes(codes), targets.declared_in(codes)
    all_real = {at for key, at in declared.items() if not np.size(codes[key])}  # Declared to have no codes.
    if declared:  # The schema takes only the keys that name a column.
        columns = match_names(list(declared), [*map(str, getattr(X, "columns", ()))])
        codes = {key: it for key, it in codes.items() if key in columns or key not in declared}
    roles: dict[str, Any] = {
        "categorical": options.categorical,
        "ignore": options.ignore,
        "time": options.time,
    }
    schema = Schema.infer(X, **roles, special_values=codes, exposure=exposure)
    if not payloads:
        schema = schema.replacing(column.without_payload() for column in schema.fitted)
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
    labels, monotone = answers.labels, schema.directions(options.monotone)
    if labels is not None and len(labels.unique()) < 2:
        raise InputError("The target has only one class. A classifier needs two or more.")
    if any(monotone) and (answers.y.shape[1] > 2 or len(targets.names) > 1 + targets.timed):
        raise InputError("monotone needs one direction to mean something: one target, or two classes.")
    data = replace(
        answers,
        x=torch.from_numpy(x if len(rows) == n else x[rows]),
        features=schema.features,
        groups=None if groups is None else torch.from_numpy(_group_codes(groups, n)[rows]),
        times=None if times is None else torch.from_numpy(times[rows]),
        task=Task(
            scale=bool(options.scale),
            seed=seed_of(options.random_state),
            monotone=monotone if any(monotone) else (),
            gap=float(options.gap),
        ),
    ).holding_texts()
    skipped = {"no target": (~targets.known).sum(), "zero weight": (targets.known & (weight == 0)).sum()}
    notes = [
        f"Skipped {count:,} of the {n:,} rows for having {why}." for why, count in skipped.items() if count
    ]
    task = "regression" if labels is None else "classification"
    warnings = giveaway_columns(schema, data.x.numpy(), targets.values[rows], task)
    if labels is None and not targets.timed:
        for at, name in enumerate(targets.names):
            outliers = outlier_warnings(targets.values[:, at], name)
            warnings += [] if robust else outliers
            if not robust and at not in all_real:
                refuse_sentinels(targets.values[rows, at], name)
    if not options.keep_rows:
        schema, data = without_rare_levels(schema, data)
    index = np.asarray(X.index) if isinstance(X, pd.DataFrame) else np.arange(n)
    return TrainingTable(schema, targets, data, rows, index[rows], notes, warnings, _ignored(X, schema, rows))


def _ignored(X: Any, schema: Schema, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that the user left out. One may be the id of an entity."""
    if not (names := [column.name for column in schema.fitted if column.kind == "ignored"]):
        return {}
    frame = schema.frame(X)
    cells = dict(zip(frame.names, frame.columns(), strict=True))
    return {name: np.asarray(pd.Series(cells[name]).astype("string"))[rows] for name in names}


def seed_of(random_state: Any) -> int:
    """A seed, drawn without touching NumPy's global state."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    raise InputError(
        f"random_state must be a whole number from 0, a RandomState or None, not {random_state!r}."
    )
