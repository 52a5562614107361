"""`kernwright compress`: a small model that imitates a saved one."""

from pathlib import Path
from typing import Annotated

import typer

import kernwright as kw
from kernwright.cli.options.groups import Json, ModelArgument, file_option
from kernwright.cli.output.files import check_output
from kernwright.cli.output.summary import legend, print_ledger
from kernwright.cli.output.terminal import print_json, say, working


def compress(
    model: ModelArgument,
    out: Annotated[Path, file_option("Where to save the small model.")],
    n_centers: Annotated[int, typer.Option(metavar="N", min=1, help="How many centers to learn.")] = 256,
    as_json: Json = False,
) -> None:
    """Replace a model's training rows by a few learned centers, and score the result afresh."""
    check_output(out, model)
    fitted = kw.load(model)
    with working():
        small = fitted.compress(n_centers)
    small.save(out)
    ledger, before = small.ledger_.to_dict("index"), fitted.ledger_.loc["fused", "query"]
    if as_json:
        print_json({"ledger": ledger, "query_before": before, "model": out})
        return
    print_ledger(ledger, legend(small), error=len(small.target_names_) == 1)
    say(f"Before compression the query score was {before:.3f}.")
    say(f"Saved the model as {out}.")
