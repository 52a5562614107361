"""`kernwright fit`: from a table to a model and its ledger."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import cluster, options
from kernwright.cli.outputs import check_outputs, prediction_columns, write_table
from kernwright.cli.summary import print_summary, summarize
from kernwright.cli.terminal import collecting_warnings, print_json, say, working
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.training import Training

_ESTIMATORS = {
    "regression": "KernelRegressor",
    "classification": "KernelClassifier",
    "survival": "KernelSurvival",
}


class Task(StrEnum):
    regression = "regression"
    classification = "classification"


def _option(panel: str, metavar: str | None, text: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **checks)


_COLUMNS, _TARGET, _SCORING, _FITTING = "Columns", "The kind of target", "Scoring", "Fitting"


def fit(
    context: typer.Context,
    table: options.TableArgument,
    target: Annotated[
        list[str], typer.Option(metavar="COL", help="The column to predict; repeat for several.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to save the model.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write an HTML page.")] = None,
    rows: Annotated[bool, typer.Option(help="Show some rows of the data in the page.")] = True,
    as_json: options.Json = False,
    task: Annotated[Task | None, _option(_TARGET, None, "Inferred from the target if not given.")] = None,
    loss: Annotated[
        str | None, _option(_TARGET, "NAME", "squared_error, poisson, gamma, tweedie or quantile.")
    ] = None,
    exposure: Annotated[str | None, _option(_TARGET, "COL", "What a count is per, such as years.")] = None,
    tweedie_power: Annotated[float | None, _option(_TARGET, "P", "From 1 to 2; 1.5 if not given.")] = None,
    quantile: Annotated[float | None, _option(_TARGET, "Q", "The quantile; 0.5 if not given.")] = None,
    threshold: Annotated[
        str | None, _option(_TARGET, "P", "Predict the second class from this probability; or f1, balanced.")
    ] = None,
    event: Annotated[
        str | None, _option(_TARGET, "COL", "Survival: 1 if the target's time ended in the event, else 0.")
    ] = None,
    ignore: Annotated[list[str] | None, _option(_COLUMNS, "COL", "Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _option(_COLUMNS, "COL", "Columns that are categories.")] = None,
    monotone: Annotated[
        list[str] | None, _option(_COLUMNS, "COL=1", "Predictions only rise with it; with -1, only fall.")
    ] = None,
    special_values: Annotated[
        list[str] | None, _option(_COLUMNS, "COL=-7,-8", "Codes that are no amounts; repeat per column.")
    ] = None,
    weight: Annotated[str | None, _option(_COLUMNS, "COL", "Each row's weight.")] = None,
    group: Annotated[
        str | None, _option(_SCORING, "COL", "Rows that share it are held out together.")
    ] = None,
    time: Annotated[str | None, _option(_SCORING, "COL", "Score forward in this date or number.")] = None,
    gap: Annotated[
        float | None, _option(_SCORING, "N", "With --time, how far ahead to score; days for a date.")
    ] = None,
    cv: Annotated[int | None, _option(_SCORING, "N", "The number of folds.", min=2)] = None,
    refit: Annotated[bool, _option(_SCORING, None, "After scoring, solve again on every row.")] = True,
    eval_set: Annotated[str | None, _option(_SCORING, "TABLE", "Score the final model on this.")] = None,
    oof_prediction: Annotated[
        Path | None, _option(_SCORING, "FILE", "Where to write the held-out predictions, as CSV.")
    ] = None,
    kernel: Annotated[list[str] | None, _option(_FITTING, "NAME", "A kernel; several are fused.")] = None,
    solver: Annotated[str | None, _option(_FITTING, "NAME", "How each kernel is solved.")] = None,
    alpha: Annotated[float | None, _option(_FITTING, "A", "The ridge; learned if not given.")] = None,
    scale: Annotated[bool, _option(_FITTING, None, "Standardize numbers for the plain kernels.")] = True,
    fusion: Annotated[str | None, _option(_FITTING, "NAME", "Fuse the machines or the kernels.")] = None,
    criterion: Annotated[str | None, _option(_FITTING, "NAME", "Weigh kernels by query or sure.")] = None,
    keep_rows: Annotated[bool, _option(_FITTING, None, "Let the model hold its training rows.")] = True,
    seed: Annotated[
        int, _option(_FITTING, "N", "The same seed gives the same model.", min=0, max=2**32 - 1)
    ] = 0,
    max_memory: Annotated[str | None, _option(_FITTING, "SIZE", "A memory budget, such as 4GB.")] = None,
    n_jobs: Annotated[int | None, _option(_FITTING, "N", "Threads; every core if not given.")] = None,
    device: Annotated[str | None, _option(_FITTING, "NAME", "auto, cpu, cuda or cuda:N.")] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
    ray: cluster.Address = None,
) -> None:
    """Learn a model from a table, and show how well it does on rows it never saw."""
    if ray is not None:
        cluster.fit(context)
        return
    from kernwright.cli.inputs import InputTable
    from kernwright.cli.settings import directions, implied_task, special_codes, threshold_of
    from kernwright.cli.training import prepare

    check_outputs([out, report, oof_prediction], table, *filter(None, [eval_set]))
    if oof_prediction is not None and not keep_rows:
        raise InputError("--oof-prediction needs the training rows, which --no-keep-rows drops.")
    if event is not None and task is not None:
        raise InputError("--event makes the task survival, so leave --task out.")
    with collecting_warnings() as messages:
        source, kernels = (
            InputTable.read(table, sheet, separator, decimal, dayfirst),
            options.split_commas(kernel),
        )
        asked: dict[str, Any] = {
            "loss": loss,
            "exposure": source.column(exposure, "--exposure"),
            "tweedie_power": tweedie_power,
            "quantile": quantile,
            "threshold": threshold_of(threshold),
            "monotone": directions(source, monotone) or None,
            "special_values": special_codes(source, special_values) or None,
            "gap": gap,
            "cv": cv,
            "refit": refit and None,
            "kernel": kernels[0] if len(kernels) == 1 else kernels or None,
            "solver": solver,
            "alpha": alpha,
            "scale": scale and None,
            "fusion": fusion,
            "criterion": criterion,
            "keep_rows": keep_rows and None,
            "random_state": seed,
            "max_memory": max_memory,
            "n_jobs": n_jobs,
            "device": device,
        }
        settings = {name: value for name, value in asked.items() if value is not None}
        training = prepare(
            source,
            target=target,
            task=implied_task(task if event is None else "survival", settings),
            ignore=ignore,
            categorical=categorical,
            weight=weight,
            group=group,
            time=time,
            event=event,
            exposure=exposure,
            numbers=settings.get("special_values", {}),
        )
        held = None
        if eval_set is not None:
            other = InputTable.read(eval_set, None, separator, decimal, dayfirst)
            held = training.read_like(other, settings)
        model = train(training, held, **settings)
        # The model comes first: whatever becomes of the other outputs, the fit is not lost.
        if out is not None:
            model.save(out)
        if oof_prediction is not None:
            _write_held_out(model, training, oof_prediction)
        with working():
            summary = summarize(model, len(training.X))
            if report is not None:
                model.report(report, rows=rows)
    if as_json:
        files = {"model": out, "report": report}
        print_json(summary | {"skipped": training.skipped, "warnings": messages} | files)
        return
    print_summary(summary)
    say(f"Saved the model as {out}." if out else "The model was not saved; pass --out FILE to keep it.")
    if report is not None:
        say(f"Wrote the report to {report}.")


def train(training: "Training", eval_set: Any = None, **settings: Any) -> Any:
    """Fit the task's estimator."""
    model = getattr(kw, _ESTIMATORS[training.task])(
        categorical=training.categorical, ignore=training.ignore, time=training.time, **settings
    )
    with training.counting_skipped_rows(), working(training.describe()):
        return model.fit(training.X, training.y, training.weights, training.groups, eval_set=eval_set)


def _write_held_out(model: Any, training: "Training", path: Path) -> None:
    """A line for each row that has a target. It is empty for a row that was never held out."""
    import pandas as pd

    columns = prediction_columns(model, model.oof_prediction_)
    write_table(pd.DataFrame({"row": training.X.index + 1, **columns}), path)
