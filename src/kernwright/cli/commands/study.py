"""`kernwright audit`, `compare` and `playground`: studying kernels and solvers."""

from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.files import AUDIT, PLAYGROUND, check_output
from kernwright.cli.options import FORCE, JSON, Options, Roles, Source, fitting, option, split_commas
from kernwright.cli.terminal import print_json, print_table, say, working

_CRITERIA = {"by SURE": "sure", "by query": "query"}
_PLAYGROUND_FILE = option("FILE", "The page to write.", Path("playground.html"))
_auditing = options.in_panel("Auditing")


class Auditing(Options):
    report: Path | None = option("FILE", "Where to write an HTML page.")
    kernel: list[str] | None = _auditing("NAME", "A kernel to judge; repeat for several.")
    capacity: list[str] | None = _auditing(
        "AXIS", "depth and banks if not given; also free_frequencies, density_frequencies, centers, none."
    )
    max_support: int = _auditing("N", "The most support rows; time grows with its cube.", 1000, min=3)
    random_state: int = options.SEED


def audit(roles: Roles, asked: Auditing, source: Source, as_json: bool = JSON, force: bool = FORCE) -> None:
    """Say which kernel is over-credited on a table, and what in-sample selection would have cost."""
    check_output(asked.report, AUDIT, force, source.table)
    settings: dict[str, Any] = {"max_support": asked.max_support, "random_state": asked.random_state}
    if (kernels := split_commas(asked.kernel)) not in ([], ["auto"]):
        settings["kernels"] = kernels
    if axes := split_commas(asked.capacity):
        settings["capacity"] = [axis for axis in axes if axis != "none"]
    found, skipped, names = _study(kw.audit, source, roles, settings)
    if asked.report is not None:
        found.report(asked.report)
    if as_json:
        print_json(found.to_dict() | {"skipped": skipped, "report": asked.report}, names)
        return
    _print_audit(found)
    if asked.report is not None:
        say()
        say(f"Wrote the report to {asked.report}.")


def _print_audit(found: Any) -> None:
    say("Findings", "bold")
    for sentence in found.findings:
        say(f"- {sentence}")
    ledger = found.ledger[["support", "query", "gap", "left_out", "error", "alpha"]]
    ledger = ledger.rename(columns={"left_out": "left out", "alpha": "ridge"})
    ridges = {"kernel": [*found.paths, "the mixture"]}
    for name, by in _CRITERIA.items():
        ledger[name] = found.fusions[by].weights
        best = [path.table[by].sort_index().idxmin() for path in found.paths.values()]
        ridges[name] = [*best, found.fusions[by].alpha]
    ledger["note"] = [_note(line) for line in found.ledger.to_dict("records")]
    forms = dict.fromkeys(("support", "query", "gap"), ".3f") | dict.fromkeys(_CRITERIA, ".2f")
    print_table("Ledger, and each kernel's weight", ledger.reset_index(), forms)
    print_table("The ridge that each criterion would choose", ridges)
    figures = ("value", "parameters", "support_error", "query_error", "gap")
    points = [
        {"axis": axis, **{name.replace("_", " "): point[name] for name in figures}}
        for axis, own in found.to_dict()["capacity"].items()
        for point in own
    ]
    print_table("Capacity map", points, {"value": ""})
    say()
    for note in found.notes:
        say(note, "dim")


def _note(line: dict[str, Any]) -> str:
    remarks = ["memorizing" * line["memorizing"], "saw no label" * (not line["from_labels"]), line["note"]]
    return "; ".join(filter(None, remarks))


class Comparing(options.Solving):
    """Each has the name of `kw.compare`'s argument."""

    kernel: str = fitting("NAME", "The one kernel.", "metric")
    solvers: list[str] | None = fitting("NAME", "A solver; repeat for several.", flag="--solver")
    max_support: int = fitting("N", "The most rows to solve on.", 10_000, min=2)


def compare(roles: Roles, asked: Comparing, source: Source, as_json: bool = JSON) -> None:
    """Fit one kernel by each solver: error, time, memory, size, and agreement with the exact solve."""
    from kernwright.runtime.memory import size_text

    asked.solvers = split_commas(asked.solvers)
    found, skipped, names = _study(kw.compare, source, roles, asked.given())
    lines, notes = found.reset_index(), found.attrs["notes"]
    if as_json:
        print_json({"solvers": lines.to_dict("records"), "notes": notes, "skipped": skipped}, names)
        return
    ran = lines["seconds"].notna()
    lines = lines.rename(columns={"rms_difference": "RMS difference"})
    forms = {
        "seconds": ".2f",
        "memory": size_text,
        "size": size_text,
        "correlation": ".4f",
        "RMS difference": ".2g",
    }
    print_table("Solvers", lines.loc[ran, ["solver", "error", *forms, "status"]], forms)
    say()
    for sentence in (*notes, *lines.loc[~ran, "status"]):
        say(sentence)
    say("Memory is what each solver plans to allocate; size is that of its centers and coefficients.")


def _study(
    function: Any, source: Source, roles: Roles, settings: dict[str, Any]
) -> tuple[Any, int, list[str]]:
    """What `kw.audit` or `kw.compare` finds, how many rows were skipped, and the columns' names."""
    from kernwright.cli.tables import FitInputs

    inputs = FitInputs(source.read(), roles, roles.task, None, {})
    settings |= {"task": inputs.task, "sample_weight": inputs.weights, "groups": inputs.groups}
    with working(inputs.describe()):
        found = function(inputs.X, inputs.y, **inputs.columns, **settings)
    return found, inputs.skipped, [*inputs.X.columns, *inputs.targets]


def playground(out: Path = _PLAYGROUND_FILE, force: bool = FORCE) -> None:
    """Write an offline page on which to fit small kernel machines by hand."""
    check_output(out, PLAYGROUND, force)
    say(f"Wrote {kw.playground(out)}. Open it in a browser.")
