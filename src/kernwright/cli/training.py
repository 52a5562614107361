"""Splitting a table into inputs, target, weights and groups, as the fitting options ask."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kernwright.cli.inputs import InputTable
from kernwright.cli.options.groups import Roles
from kernwright.cli.output.terminal import working
from kernwright.data.columns.levels import match_labels, tidy_labels
from kernwright.data.columns.schema import Schema
from kernwright.data.limits import MAX_CLASSES
from kernwright.data.names import listing, quote
from kernwright.data.rows.targets import infer_task
from kernwright.errors import InputError, warn
from kernwright.estimators import KernelClassifier, KernelForecaster, KernelRegressor, KernelSurvival

_ESTIMATORS = {"regression": KernelRegressor, "classification": KernelClassifier, "survival": KernelSurvival}
_FORECASTING = {"series", "horizon"}  # Either asks for a forecaster.
_ROW_NUMBER = re.compile(r"(?<=\brow )[1-9]\d*(?:,\d{3})*")


@dataclass(frozen=True)
class FitInputs:
    """What an estimator needs from a table. The index counts the file's data rows from 0."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    task: str
    skipped: int = 0
    columns: dict[str, Any] = field(default_factory=dict)  # The settings `ignore`, `categorical` and `time`.
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def targets(self) -> list[str]:
        """The targets' names; for survival, the time's and the event's."""
        return [self.y.name] if isinstance(self.y, pd.Series) else list(self.y.columns)

    @property
    def names(self) -> list[str]:
        """Those of the inputs and the targets."""
        return [*self.X.columns, *self.targets]

    def fit(self, eval_set: Any = None, **settings: Any) -> Any:
        """Fit the task's estimator."""
        kind = KernelForecaster if _FORECASTING & settings.keys() else _ESTIMATORS[self.task]
        model = kind(**self.columns, **settings)
        with self._counting_skipped_rows(), working(self._describe()):
            return model.fit(self.X, self.y, self.weights, self.groups, eval_set=eval_set)

    def study(self, function: Callable[..., Any], **settings: Any) -> Any:
        """Call `kw.audit` or `kw.compare`."""
        rows = {"sample_weight": self.weights, "groups": self.groups}
        with working(self._describe()):
            return function(self.X, self.y, task=self.task, **rows, **self.columns, **settings)

    def read_like(self, table: InputTable, settings: dict[str, Any]) -> tuple[pd.DataFrame, Any]:
        """Another table's inputs and target, read as these are. Its faults show before the fit is spent."""
        codes = {name: it for name, it in settings.get("special_values", {}).items() if name in self.X}
        columns, time = dict(self.columns), self.columns["time"]
        if time and self.X[time].dtype.kind == "O":  # Codes of periods stay as they are written.
            columns |= {"time": None, "categorical": [*(columns["categorical"] or ()), time]}
        schema = Schema.infer(self.X, **columns, special_values=codes, exposure=settings.get("exposure"))
        targets = [table.find(name, "the true values of --eval-set") for name in self.targets]
        event = targets.pop() if self.task == "survival" else None
        classes = np.asarray(self.y.unique()) if self.task == "classification" else None
        return labelled(table, schema, targets, classes, event)

    @contextmanager
    def _counting_skipped_rows(self) -> Iterator[None]:
        """An estimator's messages count the rows that it was given. Make them count the file's."""

        def in_file(match: re.Match[str]) -> str:
            given = int(match[0].replace(",", ""))
            return f"{self.X.index[given - 1] + 1:,}" if given <= len(self.X) else match[0]

        def renumbered(message: object) -> str:
            return _ROW_NUMBER.sub(in_file, str(message))

        with warnings.catch_warnings():
            show = warnings.showwarning
            warnings.showwarning = lambda message, *where, **rest: show(renumbered(message), *where, **rest)
            try:
                yield
            except InputError as error:
                raise InputError(renumbered(error)) from error

    def _describe(self) -> str:
        """One line on what is about to be fitted."""
        if self.task == "survival":
            what = f"the risk of {quote(self.targets[1])} over {quote(self.targets[0])}"
        elif self.task == "regression":
            what = f"{listing(self.targets)} as {'numbers' if len(self.targets) > 1 else 'a number'}"
        else:
            what = f"{self.y.nunique()} classes of {quote(self.y.name)}"
        return f"Predicting {what}, from {len(self.X):,} rows and {self.X.shape[1]:,} columns."


def assign_roles(
    table: InputTable, roles: Roles, task: str | None, event: str | None, settings: dict[str, Any]
) -> FitInputs:
    """Resolve the options' column names, type the table, and skip the rows without a target."""
    targets, ignored = table.columns(roles.target, "--target"), table.columns(roles.ignore, "--ignore")
    categories = table.columns([*(roles.categorical or ()), *settings.get("series", ())], "--categorical")
    weight, group = table.column(roles.weight, "--weight"), table.column(roles.group, "--group")
    time, event = table.column(roles.time, "--time"), table.column(event, "--event")
    exposure, numbers = settings.get("exposure"), settings.get("special_values", ())
    weights, events = [weight] if weight else [], [event] if event else []
    others = {"--weight": weight, "--group": group, "--time": time, "--event": event, "--exposure": exposure}
    if not targets:
        raise InputError("--target needs a column's name.")
    for option, name in [*(("--ignore", name) for name in ignored), *others.items()]:
        if name in targets:
            raise InputError(f"The target {quote(name)} cannot also be given to {option}.")
    if event and len(targets) > 1:
        raise InputError("--event takes one --target: the time until the event, or until the record ends.")
    if set(targets) & set(categories):
        task = task or "classification"
    if len(targets) > 1:
        if task == "classification":
            raise InputError("Classification takes one --target. Fit a model for each.")
        task = "regression"
    # A group is an input only if the user also gives it a role as one.
    aside = {*targets, *events, *weights, *([group] if group and group not in (*categories, time) else [])}
    aside -= {exposure}
    if len(aside) == len(table.names):
        raise InputError(f"The table has no column to learn from, only {listing(table.names)}.")
    labels = targets if task == "classification" else []
    # A forecaster answers in the table's own codes, such as 2020-W05, so it must see them.
    coded = {time} if time and _FORECASTING & settings.keys() and table.holds_periods(time) else set()
    amounts = targets if task in ("regression", "survival") else []
    frame = table.typed(
        text={*categories, *coded} - {*targets, *weights},
        optional={*ignored, *labels, *(aside - {*targets})} - {time, *weights},
        numbers=[*weights, *amounts, *numbers, *filter(None, [exposure])],
    )
    for name in table.columns(roles.exact, "--exact"):
        if frame[name].dtype.kind == "O":  # A pandas categorical's levels are taken as they are.
            frame[name] = frame[name].mask(tidy_labels(frame[name]).isna()).astype("category")
    frame[targets[0]] = _one_spelling(frame[targets[0]])
    kept, y = table.with_target(frame, targets, event)
    if time is not None:
        table.require(kept[time], kept[time].notna(), "a time")
    if exposure is not None:
        table.require(kept[exposure], kept[exposure] > 0, "an exposure above 0")
    task = str(task or infer_task(y))
    ignored, categories = ([name for name in names if name not in aside] for names in (ignored, categories))
    return FitInputs(
        X=kept.drop(columns=list(aside)),
        y=y if y.ndim > 1 else _checked_target(y, task),
        task=task,
        skipped=len(frame) - len(kept),
        columns={"ignore": ignored or None, "categorical": categories or None, "time": time},
        weights=None if weight is None else table.weights(kept[weight]),
        groups=None if group is None else _groups(table, kept[group]),
    )


def labelled(
    table: InputTable,
    schema: Schema,
    targets: list[str],
    classes: np.ndarray | None,
    event: str | None = None,
    weight: str | None = None,
) -> tuple[pd.DataFrame, Any]:
    """The rows that have a target, typed as `schema` has them, and that target in the model's own labels."""
    weights = [weight] if weight else []
    if classes is None:
        frame = table.typed_like(schema, numbers=[*targets, *weights])
    else:
        frame = table.typed_like(schema, text=targets, numbers=weights)
        labels = frame[targets[0]] = match_labels(frame[targets[0]], classes)
        known = labels.isna() | labels.isin(classes.tolist())
        table.require(labels, known, f"one of the model's classes ({listing(classes.tolist())})")
    frame, y = table.with_target(frame, targets, event)
    return frame, y.infer_objects()


def _checked_target(y: pd.Series, task: str) -> pd.Series:
    subject = f"The target {quote(y.name)}"
    if y.dtype.kind in "mM":
        raise InputError(f"{subject} holds dates or times. Turn it into a number, such as days.")
    if task == "regression":
        return y
    classes = y.nunique()
    if classes > MAX_CLASSES or (classes == len(y) > 20):
        raise InputError(
            f"{subject} has {classes:,} different values in {len(y):,} rows, too many for classes (the limit "
            f"is {MAX_CLASSES:,}, and some must repeat). If they are amounts, pass --task regression."
        )
    if y.dtype.kind == "f" and (y == y.round()).all() and y.abs().max() < 2**53:
        return y.astype(np.int64)  # A gap had made whole numbers floats.
    return y.astype(bool) if y.dtype.kind == "b" else y


def _one_spelling(column: pd.Series) -> pd.Series:
    """A target's or a group's labels, with their slips mended and named."""
    if (tidy := tidy_labels(column)) is column:
        return column
    pairs = pd.DataFrame({"written": column, "taken": tidy}).dropna().drop_duplicates()
    if slips := [f"{quote(it, 20)} as {quote(taken, 20)}" for it, taken in pairs.to_numpy() if it != taken]:
        rest = f" and {len(slips) - 3:,} more" if len(slips) > 3 else ""
        took = f"Took {', '.join(slips[:3])}{rest}."
        warn(f"Column {quote(column.name)} spells a label in several ways. {took} --exact keeps them apart.")
    return tidy


def _groups(table: InputTable, column: pd.Series) -> np.ndarray:
    column = _one_spelling(column)
    return pd.factorize(table.require(column, column.notna(), "a group"))[0]
