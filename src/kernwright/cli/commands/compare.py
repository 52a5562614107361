"""`kernwright compare`: one kernel fitted by each solver."""

import math
from typing import Any

import kernwright as kw
from kernwright.cli.options.groups import Json, Options, Roles, Source, in_panel, seed, split_commas
from kernwright.cli.output.terminal import number, print_json, print_table, say

_HEADER = ("solver", "error", "seconds", "memory", "size", "correlation", "RMS difference", "status")
_comparing = in_panel("Comparing")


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
    from kernwright.cli.options.roles import assign_roles

    asked.solvers = split_commas(asked.solvers)
    inputs = assign_roles(source.read(), roles, roles.task, None, {})
    found = inputs.study(kw.compare, **asked.given())
    lines, notes = found.reset_index().to_dict("records"), found.attrs["notes"]
    if as_json:
        print_json({"solvers": lines, "notes": notes, "skipped": inputs.skipped})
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
