"""`kernwright evaluate`: a model's scores on a labelled table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import kernwright as kw
from kernwright.cli.decision import Decision
from kernwright.cli.options import Json, ModelArgument, Options, Source, option
from kernwright.cli.scores import print_against, print_records, print_scores
from kernwright.cli.summary import legend
from kernwright.cli.terminal import print_json
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.inputs import InputTable


class Truth(Options):
    target: list[str] | None = option("COL", "The true values, if named otherwise than in training.")
    event: str | None = option("COL", "Survival: the event, if named otherwise.")
    weight: str | None = option("COL", "Each row's weight.", flag="--weight --sample-weight")
    by: str | None = option("COL", "Compare predicted with actual for each of its values.")
    against: Path | None = option("MODEL", "Compare with this model on the same rows.")


def evaluate(
    model: ModelArgument, truth: Truth, decision: Decision, source: Source, as_json: Json = False
) -> None:
    """Score a model on a table that has the true values."""
    from kernwright.cli.roles import labelled
    from kernwright.tables.levels import tidy_labels

    table = source.read()
    weight, by = table.column(truth.weight, "--weight"), table.column(truth.by, "--by")
    fitted, against = decision.load(model), truth.against and kw.load(truth.against)
    targets, event = _true_values(table, fitted, truth.target, truth.event)
    classes = getattr(fitted, "classes_", None)
    X, y = labelled(table, fitted.model_.inputs, targets, classes, event, weight)
    weights = None if weight is None else table.weights(X[weight])
    scores = fitted.evaluate(X, y, weights, None if by is None else tidy_labels(X[by]), against=against)
    scores["skipped"] = len(table.page.frame) - scores["rows"]
    if as_json:
        print_json(scores)
        return
    print_scores(
        f"Scores on {'standard input' if source.table == '-' else source.table}", scores, legend(fitted)
    )
    if by is not None:
        print_records(f"Mean predicted against actual, by {by}", scores["by"], labels=1)
    if against is not None:
        print_against(scores["against"], truth.against)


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
