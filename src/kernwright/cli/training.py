"""Splitting a table into inputs, target, weights and groups, as the fitting options ask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernwright.cli.inputs import InputTable
from kernwright.errors import InputError
from kernwright.tables import MAX_CLASSES, infer_task
from kernwright.tables.levels import tidy_labels
from kernwright.tables.names import listing, quote


@dataclass(frozen=True)
class Training:
    """What an estimator needs from a table. The index counts the file's data rows from 0."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    task: str
    skipped: int = 0
    ignore: list[str] | None = None
    categorical: list[str] | None = None
    time: str | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def describe(self) -> str:
        """One line on what is about to be fitted."""
        names = listing([self.y.name] if isinstance(self.y, pd.Series) else list(self.y.columns))
        what = (
            f"{names} as a number" if self.task == "regression" else f"{self.y.nunique()} classes of {names}"
        )
        numbered = self.task == "classification" and self.y.dtype.kind in "if" and self.y.nunique() > 2
        hint = " (--task regression takes them as amounts)" if numbered else ""
        return f"Predicting {what}{hint}, from {len(self.X):,} rows and {self.X.shape[1]:,} columns."


def prepare(
    table: InputTable,
    *,
    target: Sequence[str],
    task: str | None = None,
    ignore: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
) -> Training:
    """Resolve the options' column names, type the table, and skip the rows without a target."""
    targets = table.columns(target, "--target")
    ignored, categories = table.columns(ignore, "--ignore"), table.columns(categorical, "--categorical")
    weight, group = table.column(weight, "--weight"), table.column(group, "--group")
    time = table.column(time, "--time")
    weights = [weight] if weight else []
    _check_roles(targets, {"--ignore": ignored, "--weight": weights, "--group": [group], "--time": [time]})
    if set(targets) & set(categories):
        task = task or "classification"
    if len(targets) > 1:
        if task == "classification":
            raise InputError("Classification takes one --target. Fit a model for each.")
        task = "regression"
    # A group is an input only if the user also gives it a role as one.
    aside = {*targets, *weights, *([group] if group and group not in (*categories, time) else [])}
    if len(aside) == len(table.names):
        raise InputError(f"The table has no column to learn from, only {listing(table.names)}.")
    labels = targets if task == "classification" else []
    frame = table.typed(
        text=set(categories) - {*targets, *weights},
        optional={*ignored, *labels, *(aside - {*targets, *weights})} - {time, *weights},
        numbers=[*weights, *(targets if task == "regression" else [])],
    )
    frame[targets[0]] = tidy_labels(frame[targets[0]])
    kept = table.with_target(frame, targets)
    y = kept[targets] if len(targets) > 1 else kept[targets[0]]
    if time is not None:
        table.require(kept[time], kept[time].notna(), "a time")
    return Training(
        X=kept.drop(columns=list(aside)),
        y=y if len(targets) > 1 else _checked_target(y, task or infer_task(y)),
        task=str(task or infer_task(y)),
        skipped=len(frame) - len(kept),
        ignore=[name for name in ignored if name not in aside] or None,
        categorical=[name for name in categories if name not in aside] or None,
        time=time,
        weights=None if weight is None else _weights(table, kept[weight]),
        groups=None if group is None else _groups(table, kept[group]),
    )


def _check_roles(targets: Sequence[str], others: dict[str, Sequence[str | None]]) -> None:
    if not targets:
        raise InputError("--target needs a column's name.")
    for option, names in others.items():
        if clash := [name for name in targets if name in names]:
            raise InputError(f"The target {quote(clash[0])} cannot also be given to {option}.")


def _checked_target(y: pd.Series, task: str) -> pd.Series:
    if y.dtype.kind in "mM":
        raise InputError(
            f"The target {quote(y.name)} holds dates or times. Turn it into a number, such as days."
        )
    if task == "regression":
        return y
    classes = y.nunique()
    if classes > MAX_CLASSES or (classes == len(y) > 20):
        raise InputError(
            f"The target {quote(y.name)} has {classes:,} different values in {len(y):,} rows, too many for "
            f"classes (the limit is {MAX_CLASSES:,}, and some must repeat). If they are amounts, pass "
            "--task regression."
        )
    if y.dtype.kind == "f" and (y == y.round()).all() and y.abs().max() < 2**53:
        return y.astype(np.int64)  # A gap had made whole numbers floats.
    return y.astype(bool) if y.dtype.kind == "b" else y


def _weights(table: InputTable, column: pd.Series) -> np.ndarray:
    return table.require(column, column >= 0, "a weight of 0 or more").to_numpy(np.float64)


def _groups(table: InputTable, column: pd.Series) -> np.ndarray:
    column = tidy_labels(column)
    return pd.factorize(table.require(column, column.notna(), "a group"))[0]
