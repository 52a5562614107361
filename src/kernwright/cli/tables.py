"""A command's table: its columns by name, its rows for a fitted model, and its parts for a fit."""

import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

import kernwright as kw
from kernwright.cli.options import Roles, split_commas
from kernwright.cli.terminal import working
from kernwright.data.columns.frames import column_values
from kernwright.data.columns.levels import match_labels, tidy_labels
from kernwright.data.columns.schema import Schema
from kernwright.data.files.layout import Page
from kernwright.data.files.reading import type_page, type_page_like
from kernwright.data.limits import MAX_CLASSES
from kernwright.data.names import find_column, listing, match_names, quote
from kernwright.data.parsing.cells import Style, as_text
from kernwright.data.parsing.forms import parse_booleans
from kernwright.data.rows.targets import infer_task
from kernwright.data.series.history import time_pattern
from kernwright.errors import InputError, warn

ESTIMATORS = {
    "regression": kw.KernelRegressor,
    "classification": kw.KernelClassifier,
    "survival": kw.KernelSurvival,
}
_ROW_NUMBER = re.compile(r"(?<=\brow )[1-9]\d*(?:,\d{3})*")


def find_columns(values: Sequence[str] | None, names: list[str], option: str) -> list[str]:
    """Those of a table's `names` that a repeatable, comma-separated option gives."""
    whole = [value for value in values or () if match_names([value], names)]
    found = [names[find_column(name, names, option)] for name in split_commas(values, whole)]
    return list(dict.fromkeys(found))


class InputTable:
    """A table that has been found in its file but not yet typed."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.names: list[str] = list(page.frame.columns)

    def find(self, name: str | None, option: str) -> Any:
        """The table's own spelling of the column that an option names, or None if it was not given."""
        return None if name is None else self.names[find_column(name, self.names, option)]

    def columns(self, values: Sequence[str] | None, option: str) -> list[str]:
        """The same for a repeatable, comma-separated option."""
        return find_columns(values, self.names, option)

    def as_written(self, names: list[str]) -> pd.DataFrame:
        """Columns to copy into an output. A gap does not turn an id such as 17 into 17.0."""
        kept = self.page.frame[names]
        floats = kept.select_dtypes(np.float64)
        whole = (((floats % 1 == 0) & (floats.abs() < 2**53)) | floats.isna()).all()
        return kept.astype(dict.fromkeys(floats.columns[whole], "Int64"))

    def holds_periods(self, name: str) -> bool:
        """Whether a column's cells name periods by more than digits, as 2020-01 and Q1 2020 do."""
        cells = self.page.frame[name]
        digits = cells.dropna().astype(str).str.fullmatch(r"[1-9]\d*").all()
        return not digits and bool(time_pattern(name, column_values(cells)))

    def typed(
        self, *, text: Collection[str] = (), optional: Collection[str] = (), numbers: Collection[str] = ()
    ) -> pd.DataFrame:
        """Type the columns for fitting. `text` ones stay as written, as do unclear `optional` ones."""
        styles = dict.fromkeys(numbers, Style("number"))
        frame = type_page(self.page, text=text, styles=styles, optional=optional)
        return self._finite(frame, [name for name in self.names if name not in optional])

    def typed_like(
        self, schema: Schema, *, text: Collection[str] = (), numbers: Collection[str] = ()
    ) -> pd.DataFrame:
        """Type the columns as a model read them in training."""
        frame = type_page_like(self.page, schema, text=text, numbers=numbers)
        return self._finite(frame, [*schema.needed_in(self.names), *numbers])

    def labelled(
        self, schema: Schema, classes: Any, targets: list[str], event: str | None, weight: str | None = None
    ) -> tuple[pd.DataFrame, Any]:
        """The rows that have a target, typed as `schema` has them, and that target in a model's labels."""
        weights = [weight] if weight else []
        if classes is None:
            frame = self.typed_like(schema, numbers=[*targets, *weights])
        else:
            frame = self.typed_like(schema, text=targets, numbers=weights)
            labels = frame[targets[0]] = match_labels(frame[targets[0]], classes)
            known = labels.isna() | labels.isin(classes.tolist())
            self.require(labels, known, f"one of the model's classes ({listing(classes.tolist())})")
        frame, y = self.with_target(frame, targets, event)
        return frame, y.infer_objects()

    def with_target(self, frame: pd.DataFrame, targets: list[str], event: str | None) -> tuple[Any, Any]:
        """The rows that have a target, under their own index, and that target. The rest are counted.

        An `event` column joins the target as 1 or 0. Any other cell in it is refused.
        """
        if event is not None:
            column = self.page.frame[event]
            parsed = parse_booleans(as_text(event, column_values(column)))
            self.require(column, ~column.index.to_series().isin(parsed.strays), "0 or 1, or yes or no,")
            frame[event], targets = pd.Series(parsed.values), [*targets, event]
        gaps = frame[targets].isna().any(axis=1).to_numpy()
        if gaps.all():
            raise InputError(f"No row has a value for the target {' and '.join(map(quote, targets))}.")
        if count := int(gaps.sum()):
            first = self.page.place(int(gaps.argmax()))
            warn(f"Skipped {count:,} {'row' if count == 1 else 'rows'} without a target, first on {first}.")
            frame = frame[~gaps]
        return frame, frame[targets if len(targets) > 1 else targets[0]]

    def weights(self, column: pd.Series) -> np.ndarray:
        """A typed column as row weights."""
        return self.require(column, column >= 0, "a weight of 0 or more").to_numpy(np.float64)

    def require(self, column: pd.Series, good: pd.Series, what: str) -> pd.Series:
        """Refuse a column, naming the line, unless every row is `good`."""
        if not good.fillna(False).all():
            row = int(column.index[~good.to_numpy(bool, na_value=False)][0])
            place, cell = self.page.place(row), self.page.frame[column.name].iloc[row]
            found = "is empty" if pd.isna(cell) else f"has {quote(cell)}"
            raise InputError(f"Column {quote(column.name)} needs {what} in every row, but {place} {found}.")
        return column

    def _finite(self, frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
        """The frame, unless one of the named columns holds infinity."""
        for name in names:
            if frame[name].dtype.kind == "f" and (infinite := np.isinf(frame[name])).any():
                raise InputError(
                    f"Column {quote(name)} holds infinity on {self.page.place(int(infinite.idxmax()))}. "
                    "Replace it with a finite number, or leave the cell empty."
                )
        return frame


class FitInputs:
    """A table's rows that have a target, split into inputs, target, weights and groups as `roles` ask.

    `settings` are the estimator's. The index of `X` and `y` counts the file's data rows from 0.
    """

    def __init__(
        self, table: InputTable, roles: Roles, task: str | None, event: str | None, settings: dict[str, Any]
    ) -> None:
        targets, ignored = table.columns(roles.target, "--target"), table.columns(roles.ignore, "--ignore")
        categories = table.columns([*(roles.categorical or ()), *settings.get("series", ())], "--categorical")
        weight, group = table.find(roles.weight, "--weight"), table.find(roles.group, "--group")
        time, event = table.find(roles.time, "--time"), table.find(event, "--event")
        exposure = settings.get("exposure")
        others = {"weight": weight, "group": group, "time": time, "event": event, "exposure": exposure}
        for option, name in [*(("ignore", name) for name in ignored), *others.items()]:
            if name in targets:
                raise InputError(f"The target {quote(name)} cannot also be given to --{option}.")
        task = _asked_task(task, targets, categories)
        # A group is an input only if the user also gives it a role as one.
        grouping = None if group in (*categories, time) else group
        aside = {name for name in (*targets, event, weight, grouping) if name and name != exposure}
        if len(aside) == len(table.names):
            raise InputError(f"The table has no column to learn from, only {listing(table.names)}.")

        self.forecasting = "series" in settings or "horizon" in settings
        # A forecaster answers in the table's own codes, such as 2020-W05, so it must see them.
        coded = [time] if time and self.forecasting and table.holds_periods(time) else []
        labels = targets if task == "classification" else []
        amounts = targets if task in ("regression", "survival") else []
        frame = table.typed(
            text={*categories, *coded} - {*targets, weight},
            optional={*ignored, *labels, *(aside - {*targets})} - {time, weight},
            numbers=[*filter(None, [weight, exposure]), *amounts, *settings.get("special_values", ())],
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

        self.task = str(task or infer_task(y))
        self.targets = [*targets, event] if event else targets
        self.X = kept.drop(columns=list(aside))
        self.y = y if y.ndim > 1 else _checked_target(y, self.task)
        self.weights = None if weight is None else table.weights(kept[weight])
        self.groups = None if group is None else _group_codes(table, kept[group])
        self.skipped = len(frame) - len(kept)
        self.settings = settings
        self.columns = {
            "ignore": [name for name in ignored if name not in aside] or None,
            "categorical": [name for name in categories if name not in aside] or None,
            "time": time,
        }

    def fit(self, eval_table: InputTable | None, *, keep_rows: bool) -> Any:
        """Fit the task's estimator, and score it on any `eval_table`."""
        eval_set = None if eval_table is None else self._read_like(eval_table)
        kind = kw.KernelForecaster if self.forecasting else ESTIMATORS[self.task]
        model = kind(**self.columns, **self.settings, keep_rows=keep_rows)
        with warnings.catch_warnings(), working(self.describe()):
            show = warnings.showwarning
            warnings.showwarning = lambda text, *where, **rest: show(self._renumbered(text), *where, **rest)
            try:
                return model.fit(self.X, self.y, self.weights, self.groups, eval_set=eval_set)
            except InputError as error:
                raise InputError(self._renumbered(error)) from error

    def describe(self) -> str:
        """One line on what is about to be fitted."""
        if self.task == "survival":
            what = f"the risk of {quote(self.targets[1])} over {quote(self.targets[0])}"
        elif self.task == "regression":
            what = f"{listing(self.targets)} as {'numbers' if len(self.targets) > 1 else 'a number'}"
        else:
            what = f"{self.y.nunique()} classes of {quote(self.y.name)}"
        return f"Predicting {what}, from {len(self.X):,} rows and {self.X.shape[1]:,} columns."

    def _read_like(self, table: InputTable) -> tuple[pd.DataFrame, Any]:
        """Another table's inputs and target, read as these are. Its faults show before the fit is spent."""
        codes = {name: it for name, it in self.settings.get("special_values", {}).items() if name in self.X}
        columns, time = dict(self.columns), self.columns["time"]
        if time and self.X[time].dtype.kind == "O":  # Codes of periods stay as they are written.
            columns |= {"time": None, "categorical": [*(columns["categorical"] or ()), time]}
        schema = Schema.infer(self.X, **columns, special_values=codes, exposure=self.settings.get("exposure"))
        targets = [table.find(name, "the true values of --eval-set") for name in self.targets]
        event = targets.pop() if self.task == "survival" else None
        classes = np.asarray(self.y.unique()) if self.task == "classification" else None
        return table.labelled(schema, classes, targets, event)

    def _renumbered(self, message: object) -> str:
        """An estimator's message counts the rows that it was given. Make it count the file's."""

        def in_file(match: re.Match[str]) -> str:
            given = int(match[0].replace(",", ""))
            return f"{self.X.index[given - 1] + 1:,}" if given <= len(self.X) else match[0]

        return _ROW_NUMBER.sub(in_file, str(message))


def _asked_task(task: str | None, targets: list[str], categories: list[str]) -> str | None:
    """The task, if the options settle it: a categorical target has classes, and several are numbers."""
    if not targets:
        raise InputError("--target needs a column's name.")
    if set(targets) & set(categories):
        task = task or "classification"
    if len(targets) > 1 and task == "survival":
        raise InputError("--event takes one --target: the time until the event, or until the record ends.")
    if len(targets) > 1 and task == "classification":
        raise InputError("Classification takes one --target. Fit a model for each.")
    return "regression" if len(targets) > 1 else task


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


def _group_codes(table: InputTable, column: pd.Series) -> np.ndarray:
    column = _one_spelling(column)
    return pd.factorize(table.require(column, column.notna(), "a group"))[0]
