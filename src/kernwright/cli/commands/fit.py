"""`kernwright fit` and `demo`: from a table to a model and its ledger."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernwright.cli import cluster
from kernwright.cli.options.groups import Force, Json, Options, Roles, Source, file_option, option
from kernwright.cli.options.settings import Settings, scoring, target
from kernwright.cli.output.files import HELD_OUT, MODEL, REPORT, check_output, write_table
from kernwright.cli.output.summary import print_summary, say_saved, summarize
from kernwright.cli.output.terminal import number, print_json, print_table, say, warned, working
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.training import FitInputs

_DEMO_ROWS = 5
_DEMO_REPORT = Path("kernwright-demo.html")

Verbose = Annotated[bool, typer.Option("--verbose", help="Also print the solvers, and every column.")]


class FitRoles(Roles):
    event: str | None = target("COL", "Survival: 1 if the time ended in the event.")


class Files(Options):
    out: Path | None = option("FILE", "Where to save the model.")
    report: Path | None = option("FILE", "Where to write an HTML page.")
    rows: bool | None = option(
        None,
        "Rows of the data in every output, or in none. With neither, the report has none.",
        flag="--rows/--no-rows",
    )
    eval_set: str | None = scoring("TABLE", "Score the final model on this.")
    oof_prediction: Path | None = scoring("FILE", "Where to write the held-out predictions, as CSV.")


def fit(
    roles: FitRoles,
    settings: Settings,
    files: Files,
    source: Source,
    as_json: Json = False,
    verbose: Verbose = False,
    force: Force = False,
    ray: cluster.Address = None,
) -> None:
    """Learn a model from a table, and show how well it does on rows it never saw."""
    from kernwright.report.privacy import without_cells

    if ray is None:
        model, rows, skipped = _fit_here(source, roles, settings, files, force)
    else:
        cluster.refuse_unsupported(source, roles, settings, files)
        model, rows, skipped = cluster.fit(ray, source.table, roles, settings, files.out, force)
    shown = model._holding(without_cells(model.model_)) if as_json and not files.rows else model
    with working():
        summary = summarize(shown, rows)
        if files.report is not None:
            model.report(files.report, rows=bool(files.rows))
    if as_json:
        written = {"model": files.out, "holds_rows": model.model_.holds_rows, "report": files.report}
        public = None if files.rows else [*summary["columns"], *summary["target"]]
        print_json(summary | {"skipped": skipped} | written, public)
        return
    print_summary(summary, verbose=verbose)
    if (out := files.out) is None:
        say("The model was not saved; pass --out FILE to keep it.")
    else:
        say_saved(model, out)
    if ray is not None and out is not None and (cells := Path(f"{out}.cells")).expanduser().is_dir():
        say(f"Its cells are in {cells}; keep the two together.")
    if files.report is not None:
        say(f"Wrote the report to {files.report}. It holds {'rows' if files.rows else 'no row'} of the data.")


def _fit_here(
    source: Source, roles: FitRoles, asked: Settings, files: Files, force: bool
) -> tuple[Any, int, int]:
    """The model, fitted on this machine and saved, and how many rows were used and skipped."""
    from kernwright.cli.training import assign_roles

    outputs = {MODEL: files.out, REPORT: files.report, HELD_OUT: files.oof_prediction}
    paths = [out.expanduser().resolve() for out in outputs.values() if out is not None]
    for kind, out in outputs.items():
        if out is not None and paths.count(out.expanduser().resolve()) > 1:
            raise InputError(f"{out} is named for two outputs. Give each its own file.")
        check_output(out, kind, force, source.table, *filter(None, [files.eval_set]))
    if files.oof_prediction is not None and files.rows is False:
        raise InputError("--oof-prediction writes a line for each training row, so leave --no-rows out.")
    if roles.event is not None and roles.task is not None:
        raise InputError("--event makes the task survival, so leave --task out.")
    table = source.read()
    settings = asked.for_estimator(table.find)
    task = asked.implied_task(roles.task if roles.event is None else "survival")
    inputs = assign_roles(table, roles, task, roles.event, settings)
    held = None if files.eval_set is None else inputs.read_like(source.read(files.eval_set), settings)
    model = inputs.fit(held, keep_rows=files.rows is not False, **settings)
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
    write_table([pd.DataFrame({"row": inputs.X.index + 1, **columns})], path, HELD_OUT)


def demo(
    report: Annotated[Path | None, file_option(f"The page to write. By default, {_DEMO_REPORT}.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="Show some rows of the data in the page.")] = False,
    force: Force = False,
) -> None:
    """Fit a model on a small built-in table, then predict rows that it never saw."""
    from sklearn.datasets import load_diabetes
    from sklearn.model_selection import train_test_split

    from kernwright.cli.training import FitInputs

    report, about = (report, "") if report else (_DEMO_REPORT, "<title>Model report: progression<")
    check_output(report, REPORT, force, about=about)
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X_train, X_new, y_train, y_new = train_test_split(
        X, y.rename("progression"), test_size=0.2, random_state=0
    )
    say(f"Diabetes: how far the disease moves in a year, for {len(X)} patients. {len(X_new)} are set aside.")
    model = FitInputs(X_train, y_train, "regression").fit()
    say()
    print_summary(summarize(model, len(X_train)))
    predicted = model.predict(X_new)
    lines = [
        [row, f"{guess:.0f}", f"{truth:.0f}"]
        for row, guess, truth in zip(X_new.index + 1, predicted, y_new, strict=True)
    ]
    header = ["patient", "predicted", "actual"]
    print_table("Some of the patients set aside", header, lines[:_DEMO_ROWS], numeric=header)
    say(f"On all {len(X_new)} the error (RMSE) is {number(float(((y_new - predicted) ** 2).mean() ** 0.5))}.")
    with working():
        model.report(report, rows)
    say()
    say(f"The model's report, to open in a browser: {report}")
    say("On your own table: kernwright fit TABLE --target COLUMN --out model.kw")
