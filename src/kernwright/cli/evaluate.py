"""`kernwright evaluate`: a model's scores on a labelled table."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.summary import legend, print_scores
from kernwright.cli.terminal import collecting_warnings, number, print_json, print_table
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.inputs import InputTable


def evaluate(
    model: options.ModelArgument,
    table: options.TableArgument,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="The true values, if named otherwise than in training."),
    ] = None,
    event: Annotated[
        str | None, typer.Option(metavar="COL", help="Survival: the event, if named otherwise.")
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="Each row's weight.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Compare predicted with actual for each of its values.")
    ] = None,
    as_json: options.Json = False,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Score a model on a table that has the true values."""
    from kernwright.cli.inputs import InputTable
    from kernwright.cli.training import labelled
    from kernwright.tables.levels import tidy_labels

    with collecting_warnings() as messages:
        source = InputTable.read(table, sheet, separator, decimal, dayfirst)
        weight, by = source.column(weight, "--weight"), source.column(by, "--by")
        fitted = kw.load(model)
        targets, event = _true_values(source, fitted, target, event)
        classes = getattr(fitted, "classes_", None)
        X, y = labelled(source, fitted.model_.schema, targets, classes, event, weight)
        weights = None if weight is None else source.weights(X[weight])
        scores = fitted.evaluate(X, y, weights, None if by is None else tidy_labels(X[by]))
        scores["skipped"] = len(source.page.frame) - scores["rows"]
    if as_json:
        print_json(scores | {"warnings": messages})
        return
    print_scores(f"Scores on {'standard input' if table == '-' else table}", scores, legend(fitted))
    if by is not None:
        header = [by, *list(scores["by"][0])[1:]]
        lines = [map(number, segment.values()) for segment in scores["by"]]
        print_table("Mean predicted against actual", header, map(list, lines), numeric=header[1:])


def _true_values(
    source: "InputTable", fitted: Any, target: list[str] | None, event: str | None
) -> tuple[list[str], str | None]:
    """The table's names for the model's targets, and for a survival model's event."""
    names = fitted.target_names_
    if isinstance(fitted, kw.KernelSurvival):
        names, event = names[:1], source.find(event or names[1], "the event (--event names another)")
    elif event is not None:
        raise InputError("--event is for a survival model.")
    targets = source.columns(target or names, "the true values (--target names another)")
    if len(targets) != len(names):
        raise InputError(f"The model predicts {len(names)} target(s), but --target names {len(targets)}.")
    return targets, event
