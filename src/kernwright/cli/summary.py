"""What `fit` and `demo` say about a fitted model: plain data first, then its printed form."""

from collections import Counter
from typing import Any

from kernwright.cli.terminal import number, print_table, say

_LEDGER_FORMS = {"support": ".3f", "query": ".3f", "query_se": ".3f", "gap": ".3f", "weight": ".2f"}
_MOST_PLAIN_COLUMNS = 30
_MOST_IMPORTANT = 10
_BAR_WIDTH = 24


def summarize(model: Any, rows: int) -> dict[str, Any]:
    """The facts of a fit, as JSON takes them."""
    classes = getattr(model, "classes_", None)
    columns = model.columns_.assign(importance=model.feature_importances_)
    return {
        "task": "regression" if classes is None else "classification",
        "target": list(model.target_names_),
        "classes": None if classes is None else classes.tolist(),
        "rows": rows,
        "ledger": model.ledger_.to_dict("index"),
        "columns": columns.to_dict("index"),
        "expected_error": model.expected_error(),
        "notes": list(model.notes_),
    }


def print_summary(summary: dict[str, Any]) -> None:
    """Print the ledger, what was done with the columns, which matter most, and the error to expect."""
    _print_ledger(summary["ledger"], summary["task"])
    for note in summary["notes"]:
        say(note, "dim")
    _print_columns(summary["columns"])
    _print_importances(summary["columns"])
    say()
    say(summary["expected_error"], "bold")


def _print_ledger(ledger: dict[str, dict[str, Any]], task: str) -> None:
    error = "RMSE" if task == "regression" else "log loss"
    header = ["kernel", "support", "query", "+/-", "gap", "weight", error, "solver"]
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
    score = "R-squared" if task == "regression" else "1 - log loss / the base rate's log loss"
    say(f"Scores are {score}, on the rows that were learned from (support) and held out (query).", "dim")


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
    return entry["kind"] in ("number", "boolean", "category", "constant") and "merged" not in entry["note"]


def _print_importances(columns: dict[str, dict[str, Any]]) -> None:
    shares = {name: entry["importance"] for name, entry in columns.items() if entry["importance"] > 0}
    top = sorted(shares, key=lambda name: -shares[name])[:_MOST_IMPORTANT]
    if top:
        rows = [
            [name, f"{shares[name]:.1%}", "#" * round(_BAR_WIDTH * shares[name] / shares[top[0]])]
            for name in top
        ]
        print_table("Columns that matter most", ["column", "share", ""], rows, numeric=["share"])
