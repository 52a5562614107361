"""`kernwright evaluate`, `thresholds` and `drift`: how a saved model fares."""

from pathlib import Path
from typing import Annotated

import typer

import kernwright as kw
from kernwright.cli.options.groups import Force, Json, ModelArgument, Source, file_option, option
from kernwright.cli.options.saved import Decision, Truth, tabular
from kernwright.cli.output.files import MODEL, check_output
from kernwright.cli.output.summary import legend, print_against, print_records, print_scores, say_saved
from kernwright.cli.output.terminal import number, print_json, print_table, say
from kernwright.errors import InputError

_FORMS = {
    "threshold": ".3g",
    "caught": ",.0f",
    "false_alarms": ",.0f",
    "misses": ",.0f",
    "f1": ".3f",
    "cost": "",
}
_SHOWN = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_DRIFTED_COLUMNS = 10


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
    fitted, other = decision.load(model), {}
    if truth.against is not None:
        other = {"against": kw.load(truth.against)}
        for each in (fitted, *other.values()):
            tabular(each, "--against", "Evaluate each by itself.")
    X, y, weights = truth.rows_of(table, fitted)
    scores = fitted.evaluate(X, y, weights, None if by is None else tidy_labels(X[by]), **other)
    scores["skipped"] = len(table.page.frame) - scores["rows"]
    if as_json:
        print_json(scores, table.names)
        return
    print_scores(
        f"Scores on {'standard input' if source.table == '-' else source.table}", scores, legend(fitted)
    )
    if len(scores.get("bands", ())) > 1:
        print_records("By band of the prediction, with 90% intervals", scores["bands"], 0)
    if by is not None:
        print_records(f"Mean predicted against actual, by {by}", scores["by"], 1, scores.get("mae", 0))
    if other:
        print_against(scores["against"], truth.against)


def thresholds(
    model: ModelArgument,
    decision: Decision,
    out: Annotated[Path | None, file_option("Save the model with the --threshold, or the --costs.")] = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Show what each threshold flags, catches and costs on the held-out rows of a two-class model."""
    check_output(out, MODEL, force, model)
    if out is not None and not decision.given():
        raise InputError("--out saves a new decision, so it needs --threshold or --costs.")
    fitted = decision.load(model)
    if not hasattr(fitted, "threshold_"):
        raise InputError("Only a model of two classes has thresholds.")
    if out is not None:
        fitted.save(out)
    found = {"class": fitted.pos_label_, "threshold": fitted.threshold_, "rows": 0, "thresholds": []}
    if out is None or fitted.model_.training is not None:  # A model without rows can still be saved anew.
        table = fitted.thresholds(decision.prices())
        found |= {"rows": table.attrs["rows"], "thresholds": table.reset_index().to_dict("records")}
    if as_json:
        print_json(found | {"model": out})
        return
    if lines := [line for line in found["thresholds"] if line["threshold"] in (*_SHOWN, fitted.threshold_)]:
        cells = [
            [
                *(number(value, _FORMS.get(key, ".1%")) for key, value in line.items()),
                "<" * (line["threshold"] == fitted.threshold_),
            ]
            for line in lines
        ]
        title = f"Flagging {fitted.target_names_[0]} = {found['class']}, on {found['rows']:,} held-out rows"
        title += f", as {fitted.model_.structure.name}" if fitted.model_.structure else ""
        print_table(title, [*lines[0], ""], cells, numeric=lines[0])
        say("< marks the model's threshold. cost is the mean for a row. --json lists every hundredth.", "dim")
    if out is not None:
        say(f"It predicts {found['class']} from a probability of {number(fitted.threshold_)}.")
        say_saved(fitted, out)


def drift(
    model: ModelArgument,
    source: Source,
    level: Annotated[float, typer.Option(metavar="P", help="How often a false alarm may be raised.")] = 0.05,
    as_json: Json = False,
) -> None:
    """Say whether a table differs from the training rows, and in which columns. It needs no labels."""
    table, fitted = source.read(), kw.load(model)
    found = fitted.drift(table.typed_like(fitted.model_.inputs), level)
    if as_json:
        print_json(found.to_dict(), table.names)
        return
    say(found, "bold")
    if found.drifted:
        lines = [
            [
                name,
                f"{line['part']:.0%}",
                f"{line['size']:.2f}",
                number(line["p_value"], ".2g"),
                line["change"],
            ]
            for name, line in found.columns[:_DRIFTED_COLUMNS].iterrows()
        ]
        header = ["column", "part", "size", "p-value", "change"]
        print_table("The columns with the largest part in it", header, lines, numeric=header[1:4])
