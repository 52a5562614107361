"""`kernwright audit` and `compare`: judging kernels, and solvers, on a table."""

import math
from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.options.groups import (
    Force,
    Json,
    Options,
    Roles,
    Source,
    in_panel,
    option,
    seed,
    split_commas,
)
from kernwright.cli.output.files import AUDIT, check_output
from kernwright.cli.output.terminal import number, print_json, print_table, say

_HEADER = ("solver", "error", "seconds", "memory", "size", "correlation", "RMS difference", "status")
_auditing, _comparing = in_panel("Auditing"), in_panel("Comparing")


class Auditing(Options):
    report: Path | None = option("FILE", "Where to write an HTML page.")
    kernel: list[str] | None = _auditing("NAME", "A kernel to judge; repeat for several.")
    capacity: list[str] | None = _auditing(
        "AXIS", "depth and banks if not given; also free_frequencies, density_frequencies, centers, none."
    )
    max_support: int = _auditing("N", "The most support rows; time grows with its cube.", 1000, min=3)
    random_state: int = seed(_auditing)


def audit(roles: Roles, asked: Auditing, source: Source, as_json: Json = False, force: Force = False) -> None:
    """Say which kernel is over-credited on a table, and what in-sample selection would have cost."""
    from kernwright.cli.training import assign_roles

    check_output(asked.report, AUDIT, force, source.table)
    kernels, axes = split_commas(asked.kernel), split_commas(asked.capacity)
    inputs = assign_roles(source.read(), roles, roles.task, None, {})
    found = inputs.study(
        kw.audit,
        kernels="auto" if kernels in ([], ["auto"]) else kernels,
        max_support=asked.max_support,
        random_state=asked.random_state,
        **({"capacity": [axis for axis in axes if axis != "none"]} if axes else {}),
    )
    if asked.report is not None:
        found.report(asked.report)
    if as_json:
        print_json(found.to_dict() | {"skipped": inputs.skipped, "report": asked.report}, inputs.names)
        return
    _print_audit(found.to_dict())
    if asked.report is not None:
        say()
        say(f"Wrote the report to {asked.report}.")


def _print_audit(summary: dict[str, Any]) -> None:
    say("Findings", "bold")
    for sentence in summary["findings"]:
        say(f"- {sentence}")
    weights = [summary["fusions"][by]["weights"] for by in ("sure", "query")]
    figures = ["support", "query", "gap", "left out", "error", "ridge", "by SURE", "by query"]
    lines = [
        [
            line["kernel"],
            *(number(line[name], ".3f") for name in ("support", "query", "gap")),
            *(number(line[name]) for name in ("left_out", "error", "alpha")),
            *(number(chosen[line["kernel"]], ".2f") for chosen in weights),
            _note(line),
        ]
        for line in summary["ledger"]
    ]
    print_table("Ledger, and each kernel's weight", ["kernel", *figures, "note"], lines, numeric=figures)
    figures = ["by SURE", "by query"]
    lines = [
        [name, *(number(min(zip(path[by], path["alpha"], strict=True))[1]) for by in ("sure", "query"))]
        for name, path in summary["paths"].items()
    ]
    lines.append(["the mixture", *(number(summary["fusions"][by]["alpha"]) for by in ("sure", "query"))])
    print_table("The ridge that each criterion would choose", ["kernel", *figures], lines, numeric=figures)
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


def _note(line: dict[str, Any]) -> str:
    remarks = ["memorizing" * line["memorizing"], "saw no label" * (not line["from_labels"]), line["note"]]
    return "; ".join(filter(None, remarks))


class Comparing(Options):
    """Each has the name of `kw.compare`'s argument."""

    kernel: str = _comparing("NAME", "The one kernel.", "metric")
    solvers: list[str] | None = _comparing("NAME", "A solver; repeat for several.", flag="--solver")
    alpha: float | None = _comparing("A", "The ridge; learned if not given.")
    scale: bool = _comparing(None, "Standardize numbers for the plain kernels.", True)
    max_support: int = _comparing("N", "The most rows to solve on.", 10_000, min=2)
    random_state: int = seed(_comparing)
    max_memory: str = _comparing("SIZE", "A memory budget, such as 4GB.", "auto")
    n_jobs: int | None = _comparing("N", "Threads; every core if not given.")


def compare(roles: Roles, asked: Comparing, source: Source, as_json: Json = False) -> None:
    """Fit one kernel by each solver: error, time, memory, size, and agreement with the exact solve."""
    from kernwright.cli.training import assign_roles

    asked.solvers = split_commas(asked.solvers)
    inputs = assign_roles(source.read(), roles, roles.task, None, {})
    found = inputs.study(kw.compare, **asked.given())
    lines, notes = found.reset_index().to_dict("records"), found.attrs["notes"]
    if as_json:
        print_json({"solvers": lines, "notes": notes, "skipped": inputs.skipped}, inputs.names)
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
