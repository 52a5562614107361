"""What commands say about a model: its summary, its ledger and its scores, under the names that JSON has."""

import re
from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.output.terminal import number, print_table, say

_LEDGER_FORMS = {"support": ".3f", "query": ".3f", "query_se": ".3f", "gap": ".3f", "weight": ".2f"}
_PLAIN_NOTE = re.compile(r"([\d,]+ levels(, by rank)?|known at the origin)?")
_MOST_COLUMNS = 6
_MOST_IMPORTANT = 5
_MEANINGS = {
    "crps": "the error of the whole predictive distribution",
    "coverage": "the share of rows inside their 90% interval",
    "skipped": "rows without a target, or with no weight",
    "score_se": "its standard error",
    "rmse": "root mean square miss",
    "mae": "mean miss",
    "mape": "mean miss, as a share of the true value",
    "brier": "mean squared miss of the probabilities",
    "auc": "area under the ROC curve",
    "ks": "the widest gap between the two classes' probabilities",
    "precision": "of the rows flagged, the share that is right",
    "recall": "of the rows to flag, the share that is caught",
    "flagged": "the share of rows that is flagged",
    "pr_auc": "area under the precision-recall curve",
    "lift": "how many times as common the class is in the top tenth",
}
_POOLED = ("error", "rmse", "mae")  # Over several targets, these mix units.


def legend(model: Any) -> dict[str, str]:
    """What a model's `score` and `error` measure, in words."""
    error = model.model_.loss.measure
    if isinstance(model, kw.KernelSurvival):
        return {"score": "concordance", "error": "1 - concordance"}
    if isinstance(model, kw.KernelForecaster):
        loss = "squared error" if error == "RMSE" else error
        return {"score": f"1 - {loss} / the seasonal naive's", "error": error}
    constant = "the base rate's" if hasattr(model, "classes_") else "a constant's"
    return {"score": "R-squared" if error == "RMSE" else f"1 - {error} / {constant}", "error": error}


def summarize(model: Any, rows: int) -> dict[str, Any]:
    """The facts of a fit, as JSON takes them."""
    from kernwright.model.variants import kinds_sentence

    classes = getattr(model, "classes_", None)
    task = "survival" if isinstance(model, kw.KernelSurvival) else "regression"
    columns = model.columns_.assign(importance=model.feature_importances_)
    return {
        "task": task if classes is None else "classification",
        "target": list(model.target_names_),
        "classes": None if classes is None else classes.tolist(),
        "positive": getattr(model, "pos_label_", None),
        "threshold": model.model_.threshold,
        "rows": rows,
        "measures": legend(model),
        "ledger": model.ledger_.to_dict("index"),
        "scored_on": kinds_sentence(model.model_) or None,
        "held_out_scores": None if task == "survival" else model._held_out_scores(),
        "eval_scores": getattr(model, "eval_scores_", None),
        "columns": columns.to_dict("index"),
        "expected_error": model.expected_error(),
        "notes": list(model.notes_),
    }


def say_saved(model: Any, out: Path) -> None:
    """Say where a model was saved, and what the file holds."""
    from kernwright.model.file.format import saved_sentence

    say(saved_sentence(model.model_, out))


def print_summary(summary: dict[str, Any], *, verbose: bool = False) -> None:
    """Print one screen: the error to expect, the ledger, and the columns that call for a word."""
    say(summary["expected_error"], "bold")
    if summary["threshold"] is not None:
        say(f"It predicts {summary['positive']} from a probability of {number(summary['threshold'])}.")
    several = summary["task"] == "regression" and len(summary["target"]) > 1
    print_ledger(summary["ledger"], summary["measures"], error=not several, solver=verbose)
    for note in summary["notes"]:
        if note != summary["scored_on"] and (verbose or not note.startswith("Solver for")):
            say(note, "dim")
    _print_columns(summary["columns"], verbose)
    if summary["eval_scores"]:
        print_scores("Scores on the --eval-set", summary["eval_scores"], summary["measures"])
    say()
    shares = {name: it["importance"] for name, it in summary["columns"].items() if it["importance"] > 0}
    if top := sorted(shares, key=lambda name: -shares[name])[:_MOST_IMPORTANT]:
        say(f"Columns that matter most: {', '.join(f'{name} {shares[name]:.0%}' for name in top)}.")


def print_ledger(
    ledger: dict[str, dict[str, Any]], measures: dict[str, str], *, error: bool = True, solver: bool = False
) -> None:
    """Print a ledger as a table, and what its scores mean. Several targets have no one `error`."""
    forms = _LEDGER_FORMS | ({"error": ""} if error else {}) | ({"solver": ""} if solver else {})
    rows = [[name, *(number(it[key], form) for key, form in forms.items())] for name, it in ledger.items()]
    print_table("Ledger", ["kernel", *forms], rows, numeric=forms.keys() - {"solver"})
    say(f"Scores are {measures['score']}, on rows learned from (support) and held out (query).", "dim")
    if error:
        say(f"The error is the {measures['error']} on the query rows.", "dim")
    for kernel, entry in ledger.items():
        if entry.get("note") and not entry["note"].endswith(f"for {kernel}"):
            say(f"{kernel}: {entry['note']}", "dim")


def _print_columns(columns: dict[str, dict[str, Any]], verbose: bool) -> None:
    """Every column, or the first few that were not simply used as they came."""
    rows = [[name, it["kind"], it["note"], f"{it['importance']:.1%}"] for name, it in columns.items()]
    if verbose:
        print_table("Columns", ["column", "kind", "note", "importance"], rows, numeric=["importance"])
        return
    noted = [row[:3] for row in rows if not _PLAIN_NOTE.fullmatch(row[2])]
    noted.sort(
        key=lambda row: (row[1] == "constant", not row[2].startswith("left out"), "merged" not in row[2])
    )
    if noted:
        print_table("Columns with a note", ["column", "kind", "note"], noted[:_MOST_COLUMNS])
    if len(noted) > _MOST_COLUMNS:
        say(f"{len(noted) - _MOST_COLUMNS:,} more have one. --verbose lists every column.", "dim")


def print_scores(title: str, scores: dict[str, Any], measures: dict[str, str]) -> None:
    """Print each figure, and each of several targets' own."""
    targets, meanings = scores.get("targets"), _MEANINGS | measures
    rows = [
        [
            name,
            number(value, spread=scores.get("mae", 0) if name.endswith("_total") else 0),
            meanings.get(name, ""),
        ]
        for name, value in scores.items()
        if not isinstance(value, list | dict) and not (targets and name in _POOLED)
    ]
    print_table(title, ["measure", "value", "meaning"], rows, numeric=["value"])
    if targets:
        print_records("Each target", [{"target": name, **own} for name, own in targets.items()], labels=1)


def print_records(title: str, records: list[dict[str, Any]], labels: int, spread: float = 0) -> None:
    """Print records as a table, if there are any. The first `labels` fields name each, and the rest count."""
    if records:
        header, lines = list(records[0]), [list(record.values()) for record in records]
        rows = [[*line[:labels], *(number(it, spread=spread) for it in line[labels:])] for line in lines]
        print_table(title, header, rows, numeric=header[labels:])


def print_against(found: dict[str, Any], other: object) -> None:
    """Print how a model differs from the `other`, the verdict first."""
    difference, se = found["difference"], found["difference_se"]
    verdict = "Better than" if difference < 0 else "Worse than"
    verdict = verdict if abs(difference) > 2 * se else "Not clearly different from"
    say()
    errors = f"its {found['measure']} is {number(found['error'])} against {number(found['error_against'])}"
    say(f"{verdict} {other}: {errors}.", "bold")
    say(f"The difference is {difference:+,.3g}, with a standard error of {number(se)}.")
    if "flipped" not in found:
        say(f"A prediction changes by {number(found['change'])} on average.")
        print_records("Where predictions change most", found["where"], labels=2)
        return
    gain, se = found["accuracy_difference"], found["accuracy_difference_se"]
    say(f"{found['flipped']:.1%} of the decisions flip.")
    say(f"Accuracy moves by {gain:+.1%}, with a standard error of {se:.1%}.")
    print_records("How decisions flip", found["flips"][:10], labels=2)
    print_records("Where they flip most", found["where"], labels=2)
