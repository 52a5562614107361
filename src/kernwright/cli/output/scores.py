"""Printing what `evaluate` gives. Each figure keeps the name that it has in Python and in JSON."""

from typing import Any

from kernwright.cli.output.terminal import number, print_table, say

_MEANINGS = {
    "skipped": "rows without a target, or with no weight",
    "score_se": "its standard error",
    "rmse": "root mean square miss",
    "mae": "mean miss",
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


def print_scores(title: str, scores: dict[str, Any], measures: dict[str, str]) -> None:
    """Print each figure, and each of several targets' own."""
    targets, meanings = scores.get("targets"), _MEANINGS | measures
    rows = [
        [name, number(value), meanings.get(name, "")]
        for name, value in scores.items()
        if not isinstance(value, list | dict) and not (targets and name in _POOLED)
    ]
    print_table(title, ["measure", "value", "meaning"], rows, numeric=["value"])
    if targets:
        print_records("Each target", [{"target": name, **own} for name, own in targets.items()], labels=1)


def print_records(title: str, records: list[dict[str, Any]], labels: int) -> None:
    """Print records as a table, if there are any. The first `labels` fields name each, and the rest count."""
    if records:
        header = list(records[0])
        rows = [[*list(it.values())[:labels], *map(number, list(it.values())[labels:])] for it in records]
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
