"""What `fit` and `demo` say about a fitted model: plain data first, then its printed form."""

import re
from typing import Any

import kernwright as kw
from kernwright.cli.output.scores import print_scores
from kernwright.cli.output.terminal import number, print_table, say

_LEDGER_FORMS = {"support": ".3f", "query": ".3f", "query_se": ".3f", "gap": ".3f", "weight": ".2f"}
_PLAIN_NOTE = re.compile(r"([\d,]+ levels(, by rank)?|known at the origin)?")
_MOST_COLUMNS = 6
_MOST_IMPORTANT = 5


def legend(model: Any) -> dict[str, str]:
    """What a model's `score` and `error` measure, in words."""
    error = model.model_.loss.measure
    if isinstance(model, kw.KernelSurvival):
        return {"score": "concordance", "error": "1 - concordance"}
    if model.model_.panel is not None:
        loss = "squared error" if error == "RMSE" else error
        return {"score": f"1 - {loss} / the seasonal naive's", "error": error}
    constant = "the base rate's" if hasattr(model, "classes_") else "a constant's"
    return {"score": "R-squared" if error == "RMSE" else f"1 - {error} / {constant}", "error": error}


def summarize(model: Any, rows: int) -> dict[str, Any]:
    """The facts of a fit, as JSON takes them."""
    from kernwright.evaluation.headline import held_out_scores

    classes = getattr(model, "classes_", None)
    task = "survival" if isinstance(model, kw.KernelSurvival) else "regression"
    columns = model.columns_.assign(importance=model.feature_importances_)
    return {
        "task": task if classes is None else "classification",
        "target": list(model.target_names_),
        "classes": None if classes is None else classes.tolist(),
        "threshold": model.model_.threshold,
        "rows": rows,
        "measures": legend(model),
        "ledger": model.ledger_.to_dict("index"),
        "held_out_scores": None if task == "survival" else held_out_scores(model.model_),
        "eval_scores": getattr(model, "eval_scores_", None),
        "columns": columns.to_dict("index"),
        "expected_error": model.expected_error(),
        "notes": list(model.notes_),
    }


def print_summary(summary: dict[str, Any], *, verbose: bool = False) -> None:
    """Print one screen: the error to expect, the ledger, and the columns that call for a word."""
    say(summary["expected_error"], "bold")
    if summary["threshold"] is not None:
        say(f"It predicts {summary['classes'][1]} from a probability of {number(summary['threshold'])}.")
    several = summary["task"] == "regression" and len(summary["target"]) > 1
    print_ledger(summary["ledger"], summary["measures"], error=not several, solver=verbose)
    for note in summary["notes"]:
        if verbose or not note.startswith("Solver for"):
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
        if entry.get("note"):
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
