"""`kernwright explain`: why one row got its prediction, for a reader who knows no kernels."""

from typing import TYPE_CHECKING, Any

from kernwright.cli.options import JSON, Decision, ModelArgument, Options, Source, check_share, option
from kernwright.cli.terminal import number, print_json, print_table, records, say
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_COLUMNS = 4


class Question(Options):
    row: int = option("N", "The row to explain; 1 is the first data row.", ..., min=1)
    top: int = option("N", "How many training rows to show.", 5, min=1)
    reasons_for: str | None = option("CLASS", "The class or target to explain, if not the usual one.")
    coverage: float = option("P", "How often the stated range should hold the true value.", 0.9)


def explain(
    model: ModelArgument, asked: Question, decision: Decision, source: Source, as_json: bool = JSON
) -> None:
    """Show one row's prediction, the columns that moved it, and the training rows behind it."""
    check_share("--coverage", asked.coverage)
    table = source.read()
    if asked.row > len(table.page.frame):
        raise InputError(f"--row is {asked.row:,}, but the table has {len(table.page.frame):,} data rows.")
    fitted = decision.load(model)
    X = table.typed_like(fitted.model_.inputs).iloc[[asked.row - 1]]
    found = {"row": asked.row, **_account(fitted, X, asked.top, asked.reasons_for, asked.coverage)}
    if as_json:
        print_json(found)
    else:
        _print(found)


def _account(fitted: Any, X: "pd.DataFrame", top: int, target: Any, coverage: float) -> dict[str, Any]:
    """All that is shown, as plain values."""
    from kernwright.model.variants import kind_name, kinds_sentence

    why, seen = fitted.reasons(X, _SHOWN_COLUMNS, target=target), fitted.explain(X, top, target=target)
    [target] = seen.target.tolist()
    found: dict[str, Any] = {"target": target, "coverage": coverage, **_answer(fitted, X, target, coverage)}
    # The command line labels training rows from 0, and counts them from 1.
    rows = fitted.model_.training is not None and seen.centers.isin(fitted.model_.training.labels).any()
    shift = int(rows and seen.centers.dtype.kind == "i")
    # A column of the user's that has a name of ours is marked.
    taken = seen.witnesses.columns
    theirs = {name: f"{name} (column)" if f"{name} (column)" in taken else name for name in why.feature_names}
    witnesses = [
        {name: value for name, value in line.items() if name not in ("row", *theirs.values())}
        | {"witness": line["witness"] + 1 if shift else line["witness"]}
        | {"values": {name: line[label] for name, label in theirs.items()}}
        for line in records(seen.witnesses)
    ]
    return found | {
        "kind": kind_name(fitted.model_, fitted.model_.encode(X)) or None,
        "scored_on": kinds_sentence(fitted.model_) or None,
        "familiarity": seen.familiarity[0],
        "abstain": bool(fitted.abstain(X)[0]),
        "faults": seen.faults[["column", "reason"]].to_dict("records"),
        "scale": _scale(fitted, target),
        "typical": why.base_values[0],
        "reference_rows": len(why.reference),
        "reasons": records(why.top.filter(["column", "value", "effect", "text", "words"])),
        "other_columns": why.values.sum() - why.top["effect"].sum(),
        "witnesses_are": "rows" if rows else "centers",
        "witnesses": witnesses,
        "effective_witnesses": seen.effective_witnesses[0],
        "disagreement": seen.disagreement[0],
        "by_kernel": seen.by_kernel.iloc[0].to_dict(),
    }


def _answer(fitted: Any, X: "pd.DataFrame", target: Any, coverage: float) -> dict[str, Any]:
    """The prediction, and its interval or set, or why it has none."""
    found: dict[str, Any] = {}
    try:
        if hasattr(fitted, "classes_"):
            labels = fitted.classes_.tolist()
            found["label"], found["prediction"] = fitted.target_names_[0], fitted.predict(X).tolist()[0]
            found["probability"] = fitted.predict_proba(X)[0, labels.index(found["prediction"])]
            found["set"] = fitted.classes_[fitted.predict_set(X, coverage)[0]].tolist()
        else:
            at = fitted.target_names_.index(target) if hasattr(fitted, "predict_interval") else 0
            found["prediction"] = fitted.predict(X).ravel()[at]
            if hasattr(fitted, "predict_interval"):
                found["interval"] = fitted.predict_interval(X, coverage).reshape(-1, 2)[at].tolist()
    except InputError as refusal:
        if "prediction" not in found:
            raise
        found["uncalibrated"] = str(refusal)
    return found


def _scale(fitted: Any, target: Any) -> str:
    """What the raw prediction measures."""
    if hasattr(fitted, "classes_"):
        measure = "log odds" if len(fitted.classes_) == 2 else "score"
        return f"the {measure} of {fitted.target_names_[0]} = {target}"
    if not hasattr(fitted, "predict_interval"):
        return "the log hazard"
    per = f" per unit of {name}" if (name := fitted.model_.schema.exposure_column) else ""
    return f"the logarithm of {target}{per}" if fitted.model_.loss.logarithmic else str(target)


def _print(found: dict[str, Any]) -> None:
    # Numbers in the target's units get the digits that its interval needs, or else its witnesses' spread.
    low, high = found.get("interval", (0, 0 if "probability" in found else found["disagreement"]))
    _print_answer(found, spread := high - low)
    lines = [[it["column"], _reason(it, found["witnesses"]), it["effect"]] for it in found["reasons"]]
    if len(found["witnesses"][0]["values"]) > len(lines):
        lines.append(["all the others", "", found["other_columns"]])
    typical, count = number(found["typical"], spread=spread), found["reference_rows"]
    title = f"What moved {found['scale']} from {typical}, its mean over {count} typical rows"
    print_table(title, lines, {"effect": "+,.4g"}, header=["column", "value", "effect"])
    _print_witnesses(found, spread)


def _reason(line: dict[str, Any], witnesses: list[dict[str, Any]]) -> str:
    by = f" (by {', '.join(line['words'])})" if line.get("words") else ""
    return _cell(line["value"], _range([it["values"][line["column"]] for it in witnesses])) + by


def _print_answer(found: dict[str, Any], spread: float) -> None:
    level = f"{100 * found['coverage']:g}%"
    if "probability" in found:
        answer = f"{found['label']} is {found['prediction']}, with probability {found['probability']:.1%}"
    else:
        answer = f"{found['target']} is {number(found['prediction'], spread=spread)}"
    say(f"Row {found['row']:,}: the predicted {answer}.", "bold")
    if "interval" in found:
        low, high = (number(end, spread=spread) for end in found["interval"])
        say(f"Likely between {low} and {high}: such ranges held {level} of the rows kept out of training.")
    elif found.get("set"):
        say(f"Not ruled out, at the {level} level: {', '.join(map(str, found['set']))}.")
    elif "set" in found:
        say(f"No class fits it well enough for the {level} level.")
    elif "uncalibrated" in found:
        say(f"No range can be given. {found['uncalibrated']}")
    if found["kind"]:
        say(f"It gets the model for {found['kind']}. {found['scored_on']}")
    if found["abstain"]:
        say("Do not rely on this: the row is unlike those that the model learned from.", "bold red")
        for fault in found["faults"]:
            say(f"  {fault['column']}: {fault['reason']}")
    else:
        say(f"The row is ordinary: {found['familiarity']:.0%} of ordinary rows are at least as unusual.")


def _print_witnesses(found: dict[str, Any], spread: float) -> None:
    shown, rows = [it["column"] for it in found["reasons"]], found["witnesses_are"] == "rows"
    values = [[it["values"][name] for it in found["witnesses"]] for name in shown]
    columns = [[_cell(value, _range(column)) for value in column] for column in values]
    lines = [
        [it["witness"], f"{it['share']:+.1%}", _outcome(it, spread), *own, f"{it['similarity']:.0%}"]
        for it, *own in zip(found["witnesses"], *columns, strict=True)
    ]
    header = ["training row" if rows else "center", "share", "target", *shown, "similarity"]
    forms = dict.fromkeys([*header[:2], "similarity"], str)
    noun = "training rows" if rows else "centers (made-up typical rows)"
    print_table(f"The {noun} with the largest share", lines, forms, header=header)
    say()
    if rows:
        say("A row's share is how far the prediction follows its target, or if negative opposes it.")
    split = (
        f"{found['disagreement']:.0%} of their vote is for a class other than {found['target']}"
        if "probability" in found
        else f"their targets differ by about {number(found['disagreement'])}"
    )
    count = f"{found['effective_witnesses']:,.0f} {found['witnesses_are']}"
    say(f"In effect {count} share the prediction, and {split}.")


def _outcome(witness: dict[str, Any], spread: float) -> str:
    target = _cell(witness["target"], spread)
    if witness.get("event") is not None:
        return f"{'event at' if witness['event'] else 'none by'} {target}"
    return target + (f" in {_cell(witness['exposure'])}" if "exposure" in witness else "")


def _range(values: list[Any]) -> float:
    numbers = [value for value in values if isinstance(value, float)]
    return max(numbers, default=0) - min(numbers, default=0)


def _cell(value: Any, spread: float = 0) -> str:
    if value is None:
        return "(empty)"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else number(value, spread=spread)
    return str(value).removesuffix(" 00:00:00")
