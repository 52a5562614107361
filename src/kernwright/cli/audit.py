"""`kernwright audit`: which kernel is over-credited, and what in-sample selection would have cost."""

from pathlib import Path
from typing import Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.fit import Task
from kernwright.cli.outputs import check_output
from kernwright.cli.terminal import collecting_warnings, number, print_json, print_table, say, working


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text, rich_help_panel="Columns")


def _setting(metavar: str, text: str, **checks: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Auditing", **checks)


def audit(
    table: options.TableArgument,
    target: Annotated[
        list[str], typer.Option(metavar="COL", help="The column to predict; repeat for several.")
    ],
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write an HTML page.")] = None,
    task: Annotated[Task | None, typer.Option(help="Inferred from the target if not given.")] = None,
    as_json: options.Json = False,
    ignore: Annotated[list[str] | None, _column("Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _column("Columns to take as categories.")] = None,
    weight: Annotated[str | None, _column("Each row's weight.")] = None,
    group: Annotated[str | None, _column("Rows that share a value are held out together.")] = None,
    time: Annotated[str | None, _column("Score forward in the order of this date or number.")] = None,
    kernel: Annotated[list[str] | None, _setting("NAME", "A kernel to judge; repeat for several.")] = None,
    capacity: Annotated[
        list[str] | None,
        _setting(
            "AXIS", "depth and banks if not given; also free_frequencies, density_frequencies, centers, none."
        ),
    ] = None,
    max_support: Annotated[
        int, _setting("N", "The most support rows; time grows with its cube.", min=3)
    ] = 1000,
    seed: Annotated[int, _setting("N", "The same seed gives the same audit.", min=0, max=2**32 - 1)] = 0,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Say which kernel is over-credited on a table, and what in-sample selection would have cost."""
    from kernwright.cli.inputs import InputTable
    from kernwright.cli.training import prepare

    check_output(report, table)
    kernels, axes = options.split_commas(kernel), options.split_commas(capacity)
    chosen: dict[str, Any] = {"capacity": [axis for axis in axes if axis != "none"]} if axes else {}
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
            found = kw.audit(
                training.X,
                training.y,
                kernels="auto" if kernels in ([], ["auto"]) else kernels,
                task=training.task,
                sample_weight=training.weights,
                groups=training.groups,
                categorical=training.categorical,
                ignore=training.ignore,
                time=training.time,
                max_support=max_support,
                random_state=seed,
                **chosen,
            )
    if report is not None:
        found.report(report)
    if as_json:
        print_json(found.to_dict() | {"skipped": training.skipped, "warnings": messages, "report": report})
        return
    _print(found.to_dict())
    if report is not None:
        say(f"\nWrote the report to {report}.")


def _print(summary: dict[str, Any]) -> None:
    say("Findings", "bold")
    for sentence in summary["findings"]:
        say(f"- {sentence}")
    weights = [summary["fusions"][by]["weights"] for by in ("sure", "query")]
    figures = ["support", "query", "gap", "left out", "error", "by SURE", "by query"]
    lines = [
        [
            line["kernel"],
            *(number(line[name], ".3f") for name in ("support", "query", "gap")),
            *(number(line[name]) for name in ("left_out", "error")),
            *(number(chosen[line["kernel"]], ".2f") for chosen in weights),
            "; ".join(filter(None, ["memorizing" * line["memorizing"], line["note"]])),
        ]
        for line in summary["ledger"]
    ]
    print_table("Ledger, and each kernel's weight", ["kernel", *figures, "note"], lines, numeric=figures)
    figures = ["value", "parameters", "support error", "query error", "gap"]
    lines = [
        [axis, *(number(point[name.replace(" ", "_")]) for name in figures)]
        for axis, points in summary["capacity"].items()
        for point in points
    ]
    if lines:
        print_table("Capacity map", ["axis", *figures], lines, numeric=figures)
    say()
    for note in summary["notes"]:
        say(note, "dim")
