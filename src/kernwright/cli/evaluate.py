"""`kernwright evaluate`: a model's scores on a labelled table."""

from typing import TYPE_CHECKING, Any

import kernwright as kw
from kernwright.cli.options import Json, ModelArgument, Options, Source, option
from kernwright.cli.summary import legend, print_scores
from kernwright.cli.terminal import number, print_json, print_table
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.inputs import InputTable


class Truth(Options):
    target: list[str] | None = option("COL", "The true values, if named otherwise than in training.")
    event: str | None = option("COL", "Survival: the event, if named otherwise.")
    weight: str | None = option("COL", "Each row's weight.")
    by: str | None = option("COL", "Compare predicted with actual for each of its values.")


def evaluate(model: ModelArgument, truth: Truth, source: Source, as_json: Json = False) -> None:
    """Score a model on a table that has the true values."""
    from kernwright.cli.roles import labelled
    from kernwright.tables.levels import tidy_labels

    table = source.read()
    weight, by = table.column(truth.weight, "--weight"), table.column(truth.by, "--by")
    fitted = kw.load(model)
    targets, event = _true_values(table, fitted, truth.target, truth.event)
    classes = getattr(fitted, "classes_", None)
    X, y = labelled(table, fitted.model_.schema, targets, classes, event, weight)
    weights = None if weight is None else table.weights(X[weight])
    scores = fitted.evaluate(X, y, weights, None if by is None else tidy_labels(X[by]))
    scores["skipped"] = len(table.page.frame) - scores["rows"]
    if as_json:
        print_json(scores)
        return
    print_scores(
        f"Scores on {'standard input' if source.table == '-' else source.table}", scores, legend(fitted)
    )
    if by is not None:
        header = [by, *list(scores["by"][0])[1:]]
        lines = [map(number, segment.values()) for segment in scores["by"]]
        print_table("Mean predicted against actual", header, map(list, lines), numeric=header[1:])


def _true_values(
    table: "InputTable", fitted: Any, target: list[str] | None, event: str | None
) -> tuple[list[str], str | None]:
    """The table's names for the model's targets, and for a survival model's event."""
    names = fitted.target_names_
    if isinstance(fitted, kw.KernelSurvival):
        names, event = names[:1], table.find(event or names[1], "the event (--event names another)")
    elif event is not None:
        raise InputError("--event is for a survival model.")
    targets = table.columns(target or names, "the true values (--target names another)")
    if len(targets) != len(names):
        raise InputError(f"The model predicts {len(names)} target(s), but --target names {len(targets)}.")
    return targets, event
