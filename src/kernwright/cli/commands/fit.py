"""`kernwright fit`: from a table to a model and its ledger."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernwright.cli import cluster
from kernwright.cli.options.groups import Json, Options, Roles, Source, option
from kernwright.cli.options.settings import Settings, scoring, target
from kernwright.cli.output.files import check_outputs, write_table
from kernwright.cli.output.summary import print_summary, summarize
from kernwright.cli.output.terminal import print_json, say, warned, working
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.options.roles import FitInputs

Verbose = Annotated[bool, typer.Option("--verbose", help="Also print the solvers, and every column.")]


class FitRoles(Roles):
    event: str | None = target("COL", "Survival: 1 if the time ended in the event.")


class Files(Options):
    out: Path | None = option("FILE", "Where to save the model.")
    report: Path | None = option("FILE", "Where to write an HTML page.")
    rows: bool = option(None, "Show some rows of the data in the page.", True)
    eval_set: str | None = scoring("TABLE", "Score the final model on this.")
    oof_prediction: Path | None = scoring("FILE", "Where to write the held-out predictions, as CSV.")


def fit(
    roles: FitRoles,
    settings: Settings,
    files: Files,
    source: Source,
    as_json: Json = False,
    verbose: Verbose = False,
    ray: cluster.Address = None,
) -> None:
    """Learn a model from a table, and show how well it does on rows it never saw."""
    if ray is None:
        model, rows, skipped = _fit_here(source, roles, settings, files)
    else:
        cluster.refuse_unsupported(source, roles, settings, files)
        model, rows, skipped = cluster.fit(ray, source.table, roles, settings, files.out)
    with working():
        summary = summarize(model, rows)
        if files.report is not None:
            model.report(files.report, rows=files.rows)
    if as_json:
        print_json(summary | {"skipped": skipped, "model": files.out, "report": files.report})
        return
    print_summary(summary, verbose=verbose)
    out = files.out
    say(f"Saved the model as {out}." if out else "The model was not saved; pass --out FILE to keep it.")
    if ray is not None and out is not None and (cells := Path(f"{out}.cells")).expanduser().is_dir():
        say(f"Its cells are in {cells}; keep the two together.")
    if files.report is not None:
        say(f"Wrote the report to {files.report}.")


def _fit_here(source: Source, roles: FitRoles, asked: Settings, files: Files) -> tuple[Any, int, int]:
    """The model, fitted on this machine and saved, and how many rows were used and skipped."""
    from kernwright.cli.options.roles import assign_roles

    outputs = [files.out, files.report, files.oof_prediction]
    check_outputs(outputs, source.table, *filter(None, [files.eval_set]))
    if files.oof_prediction is not None and not asked.keep_rows:
        raise InputError("--oof-prediction needs the training rows, which --no-keep-rows drops.")
    if roles.event is not None and roles.task is not None:
        raise InputError("--event makes the task survival, so leave --task out.")
    table = source.read()
    settings = asked.for_estimator(table.find)
    task = asked.implied_task(roles.task if roles.event is None else "survival")
    inputs = assign_roles(table, roles, task, roles.event, settings)
    held = None if files.eval_set is None else inputs.read_like(source.read(files.eval_set), settings)
    model = inputs.fit(held, **settings)
    # A report made later must show the warnings of reading too, and number the rows as the file does.
    provenance = model.model_.provenance | {"from_file": True}
    model.model_ = replace(model.model_, warnings=warned(), provenance=provenance)
    # The model comes first: whatever becomes of the other outputs, the fit is not lost.
    if files.out is not None:
        model.save(files.out)
    if files.oof_prediction is not None:
        _write_held_out(model, inputs, files.oof_prediction)
    return model, len(inputs.X), inputs.skipped


def _write_held_out(model: Any, inputs: "FitInputs", path: Path) -> None:
    """A line for each row that has a target. It is empty for a row that was never held out."""
    import pandas as pd

    from kernwright.model.outputs import per_output

    name = "probability" if inputs.task == "classification" else "prediction"
    columns = per_output(model.model_, name, model.oof_prediction_)
    write_table([pd.DataFrame({"row": inputs.X.index + 1, **columns})], path)
