"""`kernwright compare`: one kernel fitted by each solver."""

import math
from typing import Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.fit import Task
from kernwright.cli.terminal import collecting_warnings, number, print_json, print_table, say, working

_HEADER = ("solver", "error", "seconds", "memory", "size", "correlation", "RMS difference", "status")


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text, rich_help_panel="Columns")


def _setting(metavar: str, text: str, **checks: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Comparing", **checks)


def compare(
    table: options.TableArgument,
    target: Annotated[
        list[str], typer.Option(metavar="COL", help="The column to predict; repeat for several.")
    ],
    task: Annotated[Task | None, typer.Option(help="Inferred from the target if not given.")] = None,
    as_json: options.Json = False,
    ignore: Annotated[list[str] | None, _column("Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _column("Columns that are categories.")] = None,
    weight: Annotated[str | None, _column("Each row's weight.")] = None,
    group: Annotated[str | None, _column("Rows that share it are held out together.")] = None,
    time: Annotated[str | None, _column("Score forward in this date or number.")] = None,
    kernel: Annotated[str, _setting("NAME", "The one kernel.")] = "metric",
    solver: Annotated[list[str] | None, _setting("NAME", "A solver; repeat for several.")] = None,
    alpha: Annotated[float | None, _setting("A", "The ridge; learned if not given.")] = None,
    scale: Annotated[bool, _setting("", "Standardize numbers for the plain kernels.")] = True,
    max_support: Annotated[int, _setting("N", "The most rows to solve on.", min=2)] = 10_000,
    seed: Annotated[int, _setting("N", "The same seed gives the same errors.", min=0, max=2**32 - 1)] = 0,
    max_memory: Annotated[str, _setting("SIZE", "A memory budget, such as 4GB.")] = "auto",
    n_jobs: Annotated[int | None, _setting("N", "Threads; every core if not given.")] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Fit one kernel by each solver: error, time, memory, size, and agreement with the exact solve."""
    from kernwright.cli.inputs import InputTable
    from kernwright.cli.training import prepare

    solvers = options.split_commas(solver)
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
        with working(training.describe()):
            found = kw.compare(
                training.X,
                training.y,
                kernel=kernel,
                task=training.task,
                alpha="auto" if alpha is None else alpha,
                max_support=max_support,
                sample_weight=training.weights,
                groups=training.groups,
                scale=scale,
                categorical=training.categorical,
                ignore=training.ignore,
                time=training.time,
                max_memory=max_memory,
                n_jobs=n_jobs,
                random_state=seed,
                **({"solvers": solvers} if solvers else {}),
            )
    lines, notes = found.reset_index().to_dict("records"), found.attrs["notes"]
    if as_json:
        print_json({"solvers": lines, "notes": notes, "skipped": training.skipped, "warnings": messages})
        return
    ran = [_cells(line) for line in lines if not math.isnan(line["seconds"])]
    print_table("Solvers", _HEADER, ran, numeric=_HEADER[1:-1])
    say()
    for sentence in (*notes, *(line["status"] for line in lines if math.isnan(line["seconds"]))):
        say(sentence)
    say("Memory is what each solver plans to allocate; size is that of its centers and coefficients.")


def _cells(line: dict[str, Any]) -> list[str]:
    from kernwright.runtime.memory import size_text

    return [
        line["solver"],
        number(line["error"]),
        number(line["seconds"], ".2f"),
        size_text(line["memory"]),
        size_text(line["size"]),
        number(line["correlation"], ".4f"),
        number(line["rms_difference"], ".2g"),
        line["status"],
    ]
