"""What `fit` and `demo` say about a fitted model: plain data first, then its printed form."""

from collections import Counter
from typing import Any

import kernwright as kw
from kernwright.cli.terminal import number, print_table, say

_LEDGER_FORMS = {"support": ".3f", "query": ".3f", "query_se": ".3f", "gap": ".3f", "weight": ".2f"}
_MEASURE_NAMES = {"score_se": "its standard error", "brier": "Brier score", "gini": "Gini"}
_MEASURE_NAMES |= {name: name.upper() for name in ("rmse", "mae", "auc", "ks")}
_MOST_PLAIN_COLUMNS = 30
_MOST_IMPORTANT = 10
_BAR_WIDTH = 24


def legend(model: Any) -> dict[str, str]:
    """What a model's `score` and `error` measure, in words."""
    error = model.model_.loss.measure
    if isinstance(model, kw.KernelSurvival):
        return {"score": "concordance", "error": "1 - concordance"}
    constant = "the base rate's" if hasattr(model, "classes_") else "a constant's"
    return {"score": "R-squared" if error == "RMSE" else f"1 - {error} / {constant}", "error": error}


def summarize(model: Any, rows: int) -> dict[str, Any]:
    """The facts of a fit, as JSON takes them."""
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
        "eval_scores": getattr(model, "eval_scores_", None),
        "columns": columns.to_dict("index"),
        "expected_error": model.expected_error(),
        "notes": list(model.notes_),
    }


def print_summary(summary: dict[str, Any]) -> None:
    """Print the ledger, what was done with the columns, which matter most, and the error to expect."""
    print_ledger(summary["ledger"], summary["measures"])
    for note in summary["notes"]:
        say(note, "dim")
    _print_columns(summary["columns"])
    _print_importances(summary["columns"])
    if summary["eval_scores"]:
        print_scores("Scores on the --eval-set", summary["eval_scores"], summary["measures"])
    say()
    if summary["threshold"] is not None:
        say(f"It predicts {summary['classes'][1]} from a probability of {number(summary['threshold'])}.")
    say(summary["expected_error"], "bold")


def print_scores(title: str, scores: dict[str, Any], measures: dict[str, str]) -> None:
    """Print what `evaluate` gives, each figure once and under its own name."""
    names = {**_MEASURE_NAMES, **measures}
    shown = {names.get(key, key.replace("_", " ")): value for key, value in scores.items() if key != "by"}
    rows = [[name, number(value)] for name, value in shown.items()]
    print_table(title, ["measure", "value"], rows, numeric=["value"])


def print_ledger(ledger: dict[str, dict[str, Any]], measures: dict[str, str]) -> None:
    """Print a ledger as a table, and what its scores mean."""
    header = ["kernel", "support", "query", "+/-", "gap", "weight", measures["error"], "solver"]
    rows = [
        [
            kernel,
            *(number(entry[field], form) for field, form in _LEDGER_FORMS.items()),
            number(entry["error"]),
            number(entry["solver"]),
        ]
        for kernel, entry in ledger.items()
    ]
    print_table("Ledger", header, rows, numeric=header[1:-1])
    say(f"Scores are {measures['score']}, on rows learned from (support) and held out (query).", "dim")
    for kernel, entry in ledger.items():
        if entry.get("note"):
            say(f"{kernel}: {entry['note']}", "dim")


def _print_columns(columns: dict[str, dict[str, Any]]) -> None:
    """In a wide table, count the columns that were simply used, and list the rest."""
    usual = Counter(
        entry["kind"] for entry in columns.values() if len(columns) > _MOST_PLAIN_COLUMNS and _is_usual(entry)
    )
    rows = [
        [name, entry["kind"], entry["note"]]
        for name, entry in columns.items()
        if not (usual and _is_usual(entry))
    ]
    rows += [[f"({count:,} columns)", kind, "--json lists each"] for kind, count in usual.items()]
    print_table("Columns", ["column", "kind", "note"], rows)


def _is_usual(entry: dict[str, Any]) -> bool:
    notable = "merged" in entry["note"] or "special" in entry["note"]
    return entry["kind"] in ("number", "boolean", "category", "constant") and not notable


def _print_importances(columns: dict[str, dict[str, Any]]) -> None:
    shares = {name: entry["importance"] for name, entry in columns.items() if entry["importance"] > 0}
    top = sorted(shares, key=lambda name: -shares[name])[:_MOST_IMPORTANT]
    if top:
        rows = [
            [name, f"{shares[name]:.1%}", "#" * round(_BAR_WIDTH * shares[name] / shares[top[0]])]
            for name in top
        ]
        print_table("Columns that matter most", ["column", "share", ""], rows, numeric=["share"])
