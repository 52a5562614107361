"""`kernwright forecast`: the next periods of every series."""

from pathlib import Path

import kernwright as kw
from kernwright.cli.options.groups import Json, ModelArgument, Options, option
from kernwright.cli.output.files import check_output, write_table
from kernwright.cli.output.terminal import print_json, remark, working
from kernwright.errors import InputError


class Wanted(Options):
    out: Path | None = option("FILE", "Where to write the CSV; standard output if not given.")
    interval: float | None = option("P", "Add a range that holds this often.")


def forecast(model: ModelArgument, wanted: Wanted, as_json: Json = False) -> None:
    """Write the next periods of every series, for a model fitted with --series or --horizon."""
    out = None if str(wanted.out) == "-" else wanted.out
    check_output(out, model)
    if wanted.interval is not None and not 0 < wanted.interval < 1:
        raise InputError(f"--interval must be above 0 and below 1, not {wanted.interval:g}.")
    if (fitted := kw.load(model)).model_.panel is None:
        raise InputError(f"{model} has no series to forecast. Fit it with --time, and --series or --horizon.")
    with working():
        found = fitted.forecast(wanted.interval)
    if as_json:
        print_json({"forecasts": found.astype(object).where(found.notna(), None).to_dict("records")})
    if out is not None or not as_json:
        write_table([found], out)
    if out is not None:
        remark(f"Wrote {len(found):,} {'forecast' if len(found) == 1 else 'forecasts'} to {out}.")
