"""`kernwright evaluate`: a model's scores on a labelled table."""

from pathlib import Path

import kernwright as kw
from kernwright.cli.options.decision import Decision
from kernwright.cli.options.groups import Json, ModelArgument, Source, option
from kernwright.cli.options.truth import Truth
from kernwright.cli.output.scores import print_against, print_records, print_scores
from kernwright.cli.output.summary import legend
from kernwright.cli.output.terminal import print_json


class Asked(Truth):
    by: str | None = option("COL", "Compare predicted with actual for each of its values.")
    against: Path | None = option("MODEL", "Compare with this model on the same rows.")


def evaluate(
    model: ModelArgument, truth: Asked, decision: Decision, source: Source, as_json: Json = False
) -> None:
    """Score a model on a table that has the true values."""
    from kernwright.data.columns.levels import tidy_labels

    table = source.read()
    by = table.column(truth.by, "--by")
    fitted, against = decision.load(model), truth.against and kw.load(truth.against)
    X, y, weights = truth.rows_of(table, fitted)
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
