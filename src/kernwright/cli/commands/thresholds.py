"""`kernwright thresholds`: what each threshold would flag, catch and cost."""

from pathlib import Path
from typing import Annotated

from kernwright.cli.options.decision import Decision
from kernwright.cli.options.groups import Json, ModelArgument, file_option
from kernwright.cli.output.files import check_output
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


def thresholds(
    model: ModelArgument,
    decision: Decision,
    out: Annotated[Path | None, file_option("Save the model with the --threshold, or the --costs.")] = None,
    as_json: Json = False,
) -> None:
    """Show what each threshold flags, catches and costs on the held-out rows of a two-class model."""
    check_output(out, model)
    if out is not None and not decision.given():
        raise InputError("--out saves a new decision, so it needs --threshold or --costs.")
    fitted = decision.load(model)
    if not hasattr(fitted, "threshold_"):
        raise InputError("Only a model of two classes has thresholds.")
    if out is not None:
        fitted.save(out)
    found = {
        "class": fitted.classes_.tolist()[1],
        "threshold": fitted.threshold_,
        "rows": 0,
        "thresholds": [],
    }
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
        print_table(title, [*lines[0], ""], cells, numeric=lines[0])
        say("< marks the model's threshold. cost is the mean for a row. --json lists every hundredth.", "dim")
    if out is not None:
        say(f"Saved the model, with a threshold of {number(fitted.threshold_)}, as {out}.")
