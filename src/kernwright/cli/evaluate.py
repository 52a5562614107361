"""`kernwright evaluate`: a model's scores on a labelled table."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.terminal import collecting_warnings, number, print_json, print_table
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from kernwright.cli.inputs import InputTable


def evaluate(
    model: options.ModelArgument,
    table: options.TableArgument,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="The true values, if named otherwise than in training."),
    ] = None,
    as_json: options.Json = False,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Score a model on a table that has the true values."""
    from kernwright.cli.inputs import InputTable

    with collecting_warnings() as messages:
        source = InputTable.read(table, sheet, separator, decimal, dayfirst)
        fitted = kw.load(model)
        X, y = _labelled(source, fitted, target)
        scores = fitted.evaluate(X, y) | {"skipped": len(source.page.frame) - len(X)}
    if as_json:
        print_json(scores | {"warnings": messages})
    else:
        rows = [[name.replace("_", " "), number(value)] for name, value in scores.items()]
        print_table("Scores", ["measure", "value"], rows, numeric=["value"])


def _labelled(source: "InputTable", fitted: Any, target: list[str] | None) -> tuple["pd.DataFrame", Any]:
    """The rows that have a target, and that target in the model's own labels."""
    from kernwright.tables.levels import match_labels
    from kernwright.tables.names import listing

    expected = [str(name) for name in fitted.target_names_]
    targets = source.columns(target or expected, "the true values (--target names another)")
    if len(targets) != len(expected):
        raise InputError(f"The model predicts {len(expected)} target(s), but --target names {len(targets)}.")
    if hasattr(fitted, "classes_"):
        frame = source.typed_like(fitted.model_.schema, text=targets)
        labels = frame[targets[0]] = match_labels(frame[targets[0]], fitted.classes_)
        known = labels.isna() | labels.isin(fitted.classes_.tolist())
        source.require(labels, known, f"one of the model's classes ({listing(fitted.classes_.tolist())})")
    else:
        frame = source.typed_like(fitted.model_.schema, numbers=targets)
    frame = source.with_target(frame, targets)
    y = frame[targets] if len(targets) > 1 else frame[targets[0]].infer_objects()
    return frame.drop(columns=targets), y
