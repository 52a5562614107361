"""What commands say about a model: its summary, its ledger and its scores, under the names that JSON has."""

import re
from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.terminal import number, print_table, say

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


def summarize(model: Any) -> dict[str, Any]:
    """The facts of a fit, as JSON takes them."""
    from kernwright.model.variants import kinds_sentence

    classes = getattr(model, "classes_", None)
    task = "survival" if isinstance(model, kw.KernelSurvival) else "regression"
    return {
        "task": task if classes is None else "classification",
        "target": model.target_names_,
        "classes": classes,
        "positive": getattr(model, "pos_label_", None),
        "threshold": model.model_.threshold,
        "measures": legend(model),
        "ledger": model.ledger_.to_dict("index"),
        "scored_on": kinds_sentence(model.model_) or None,
        "held_out_scores": None if task == "survival" else model._held_out_scores(),
        "eval_scores": getattr(model, "eval_scores_", None),
        "columns": model.columns_.assign(importance=model.feature_importances_).to_dict("index"),
        "expected_error": model.expected_error(),
        "notes": model.notes_,
    }


def say_saved(model: Any, out: Path) -> None:
    """Say where a model was saved, and what the file holds."""
    from kernwright.model.file.format import saved_sentence

    say(saved_sentence(model.model_, out))


def print_summary(model: Any, *, verbose: bool = False) -> None:
    """Print one screen: the error to expect, the ledger, and the columns that call for a word."""
    say(model.expected_error(), "bold")
    if model.model_.threshold is not None:
        say_threshold(model)
    print_ledger(model, solver=verbose)
    for note in model.model_.notes:
        if verbose or not note.startswith("Solver for"):
            say(note, "dim")
    _print_columns(model, verbose)
    if hasattr(model, "eval_scores_"):
        print_scores("Scores on the --eval-set", model.eval_scores_, model)
    say()
    if top := [f"{name} {share:.0%}" for name, share in model.importances_.items() if share > 0]:
        say(f"Columns that matter most: {', '.join(top[:_MOST_IMPORTANT])}.")


def say_threshold(model: Any) -> None:
    """Say how a model of two classes decides."""
    say(f"It predicts {model.pos_label_} from a probability of {number(model.threshold_)}.")


def print_ledger(model: Any, *, solver: bool = False) -> None:
    """Print the ledger as a table, and what its scores mean. Several targets have no one error."""
    ledger, measures = model.ledger_, legend(model)
    error = len(model.target_names_) == 1 or isinstance(model, kw.KernelSurvival)
    shown = [*_LEDGER_FORMS, *["error"] * error, *["solver"] * solver]
    print_table("Ledger", ledger[shown].reset_index(), _LEDGER_FORMS)
    say(f"Scores are {measures['score']}, on rows learned from (support) and held out (query).", "dim")
    if error:
        say(f"The error is the {measures['error']} on the query rows.", "dim")
    for kernel, note in ledger.get("note", {}).items():
        if note and not note.endswith(f"for {kernel}"):
            say(f"{kernel}: {note}", "dim")


def _print_columns(model: Any, verbose: bool) -> None:
    """Every column, or the first few that were not simply used as they came."""
    columns = model.columns_[["kind", "note"]].reset_index(names="column")
    if verbose:
        print_table("Columns", columns.assign(importance=model.feature_importances_), {"importance": ".1%"})
        return
    noted = [it for it in columns.itertuples(index=False) if not _PLAIN_NOTE.fullmatch(it.note)]
    noted.sort(
        key=lambda it: (it.kind == "constant", not it.note.startswith("left out"), "merged" not in it.note)
    )
    print_table("Columns with a note", noted[:_MOST_COLUMNS])
    if len(noted) > _MOST_COLUMNS:
        say(f"{len(noted) - _MOST_COLUMNS:,} more have one. --verbose lists every column.", "dim")


def print_scores(title: str, scores: dict[str, Any], model: Any) -> None:
    """Print each figure, and each of several targets' own."""
    targets, meanings, lines = scores.get("targets", {}), _MEANINGS | legend(model), []
    for name, value in scores.items():
        if not isinstance(value, list | dict) and not (targets and name in _POOLED):
            text = number(value, spread=scores.get("mae", 0) if name.endswith("_total") else 0)
            lines.append({"measure": name, "value": text, "meaning": meanings.get(name, "")})
    print_table(title, lines, {"value": str})
    print_table("Each target", [{"target": name, **own} for name, own in targets.items()])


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
        print_table("Where predictions change most", found["where"])
        return
    gain, se = found["accuracy_difference"], found["accuracy_difference_se"]
    say(f"{found['flipped']:.1%} of the decisions flip.")
    say(f"Accuracy moves by {gain:+.1%}, with a standard error of {se:.1%}.")
    print_table("How decisions flip", found["flips"][:10], {"from": str, "to": str})
    print_table("Where they flip most", found["where"])
