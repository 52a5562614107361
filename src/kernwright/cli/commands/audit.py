"""`kernwright audit`: which kernel is over-credited, and what in-sample selection would have cost."""

from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.options.groups import Json, Options, Roles, Source, in_panel, option, seed, split_commas
from kernwright.cli.output.files import check_output
from kernwright.cli.output.terminal import number, print_json, print_table, say

_auditing = in_panel("Auditing")


class Auditing(Options):
    report: Path | None = option("FILE", "Where to write an HTML page.")
    kernel: list[str] | None = _auditing("NAME", "A kernel to judge; repeat for several.")
    capacity: list[str] | None = _auditing(
        "AXIS", "depth and banks if not given; also free_frequencies, density_frequencies, centers, none."
    )
    max_support: int = _auditing("N", "The most support rows; time grows with its cube.", 1000, min=3)
    random_state: int = seed(_auditing)


def audit(roles: Roles, asked: Auditing, source: Source, as_json: Json = False) -> None:
    """Say which kernel is over-credited on a table, and what in-sample selection would have cost."""
    from kernwright.cli.options.roles import assign_roles

    check_output(asked.report, source.table)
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
        print_json(found.to_dict() | {"skipped": inputs.skipped, "report": asked.report})
        return
    _print(found.to_dict())
    if asked.report is not None:
        say()
        say(f"Wrote the report to {asked.report}.")


def _print(summary: dict[str, Any]) -> None:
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
