"""`kernwright evaluate`, `thresholds` and `drift`: how a saved model fares."""

from pathlib import Path

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.files import MODEL, check_output
from kernwright.cli.options import FORCE, JSON, Decision, ModelArgument, Options, Source, Truth, option
from kernwright.cli.summary import print_against, print_scores, say_saved, say_threshold
from kernwright.cli.terminal import print_json, print_table, say
from kernwright.errors import InputError

_COUNTS = ("caught", "false_alarms", "misses")
_SHARES = ("flagged", "precision", "recall", "accuracy")
_FORMS = {"threshold": ".3g", "f1": ".3f"} | dict.fromkeys(_COUNTS, ",.0f") | dict.fromkeys(_SHARES, ".1%")
_SHOWN = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_DRIFTED_COLUMNS = 10


class Asked(Truth):
    by: str | None = option("COL", "Compare predicted with actual for each of its values.")
    against: Path | None = option("MODEL", "Compare with this model on the same rows.")


def evaluate(
    model: ModelArgument, truth: Asked, decision: Decision, source: Source, as_json: bool = JSON
) -> None:
    """Score a model on a table that has the true values."""
    from kernwright.data.columns.levels import tidy_labels

    table = source.read()
    by = table.find(truth.by, "--by")
    fitted, other = decision.load(model), {}
    if truth.against is not None:
        other = {"against": kw.load(truth.against)}
        for each in (fitted, *other.values()):
            options.tabular(each, "--against", "Evaluate each by itself.")
    X, y, weights = truth.rows_of(table, fitted)
    scores = fitted.evaluate(X, y, weights, None if by is None else tidy_labels(X[by]), **other)
    scores["skipped"] = len(table.page.frame) - scores["rows"]
    if as_json:
        print_json(scores, table.names)
        return
    print_scores(f"Scores on {'standard input' if source.table == '-' else source.table}", scores, fitted)
    if len(scores.get("bands", ())) > 1:
        print_table("By band of the prediction, with 90% intervals", scores["bands"])
    print_table(f"Mean predicted against actual, by {by}", scores.get("by"), spread=scores.get("mae", 0))
    if other:
        print_against(scores["against"], truth.against)


class Saving(Options):
    out: Path | None = option("FILE", "Save the model with the --threshold, or the --costs.")
    force: bool = FORCE


def thresholds(model: ModelArgument, decision: Decision, saving: Saving, as_json: bool = JSON) -> None:
    """Show what each threshold flags, catches and costs on the held-out rows of a two-class model."""
    out = saving.out
    check_output(out, MODEL, saving.force, model)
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
        marked = [line | {"": "<" * (line["threshold"] == fitted.threshold_)} for line in lines]
        title = f"Flagging {fitted.target_names_[0]} = {found['class']}, on {found['rows']:,} held-out rows"
        title += f", as {fitted.model_.structure.name}" if fitted.model_.structure else ""
        print_table(title, marked, _FORMS)
        say("< marks the model's threshold. cost is the mean for a row. --json lists every hundredth.", "dim")
    if out is not None:
        say_threshold(fitted)
        say_saved(fitted, out)


def drift(
    model: ModelArgument,
    source: Source,
    level: float = option("P", "How often a false alarm may be raised.", 0.05),
    as_json: bool = JSON,
) -> None:
    """Say whether a table differs from the training rows, and in which columns. It needs no labels."""
    table, fitted = source.read(), kw.load(model)
    found = fitted.drift(table.typed_like(fitted.model_.inputs), level)
    if as_json:
        print_json(found.to_dict(), table.names)
        return
    say(found, "bold")
    if found.drifted:
        lines = found.columns[:_DRIFTED_COLUMNS].rename(columns={"p_value": "p-value"})
        forms = {"part": ".0%", "size": ".2f", "p-value": ".2g"}
        lines = lines[[*forms, "change"]].reset_index(names="column")
        print_table("The columns with the largest part in it", lines, forms)
