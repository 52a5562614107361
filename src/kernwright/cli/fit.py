"""`kernwright fit`: from a table to a model and its ledger."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.outputs import check_output
from kernwright.cli.summary import print_summary, summarize
from kernwright.cli.terminal import collecting_warnings, print_json, say, working

if TYPE_CHECKING:
    from kernwright.cli.training import Training


class Task(StrEnum):
    regression = "regression"
    classification = "classification"


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text, rich_help_panel="Columns")


def _setting(metavar: str, text: str, **checks: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Fitting", **checks)


def fit(
    table: options.TableArgument,
    target: Annotated[
        list[str], typer.Option(metavar="COL", help="The column to predict; repeat for several.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to save the model.")] = None,
    task: Annotated[Task | None, typer.Option(help="Inferred from the target if not given.")] = None,
    as_json: options.Json = False,
    ignore: Annotated[list[str] | None, _column("Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _column("Columns to take as categories.")] = None,
    weight: Annotated[str | None, _column("Each row's weight.")] = None,
    group: Annotated[str | None, _column("Rows that share a value are held out together.")] = None,
    time: Annotated[str | None, _column("Score forward in the order of this date or number.")] = None,
    kernel: Annotated[list[str] | None, _setting("NAME", "A kernel; several are fused.")] = None,
    solver: Annotated[str, _setting("NAME", "How each kernel is solved.")] = "auto",
    seed: Annotated[int, _setting("N", "The same seed gives the same model.", min=0, max=2**32 - 1)] = 0,
    max_memory: Annotated[str, _setting("SIZE", "A memory budget, such as 4GB.")] = "auto",
    jobs: Annotated[int | None, _setting("N", "Threads to use; every core if not given.")] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Learn a model from a table, and show how well it does on rows it never saw."""
    from kernwright.cli.inputs import InputTable
    from kernwright.cli.training import prepare

    check_output(out, table)
    kernels = options.split_commas(kernel) or ["auto"]
    with collecting_warnings() as messages:
        training = prepare(
            InputTable.read(table, sheet, separator, decimal, dayfirst),
            target=target,
            task=task,
            ignore=ignore,
            categorical=categorical,
            weight=weight,
            group=group,
            time=time,
        )
        model = train(
            training,
            kernel=kernels if len(kernels) > 1 else kernels[0],
            solver=solver,
            random_state=seed,
            max_memory=max_memory,
            n_jobs=jobs,
        )
    if out is not None:
        model.save(out)
    summary = summarize(model, len(training.X))
    if as_json:
        print_json(summary | {"skipped": training.skipped, "warnings": messages, "model": out})
        return
    print_summary(summary)
    say(f"Saved the model as {out}." if out else "The model was not saved; pass --out FILE to keep it.")


def train(training: "Training", **settings: Any) -> Any:
    """Fit the task's estimator."""
    estimator = kw.KernelRegressor if training.task == "regression" else kw.KernelClassifier
    model = estimator(
        categorical=training.categorical, ignore=training.ignore, time=training.time, **settings
    )
    with working(training.describe()):
        return model.fit(training.X, training.y, sample_weight=training.weights, groups=training.groups)
