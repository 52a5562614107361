"""`kernwright report`: a saved model as a page."""

from pathlib import Path
from typing import Annotated

import typer

import kernwright as kw
from kernwright.cli.options.groups import ModelArgument, file_option
from kernwright.cli.output.files import check_output
from kernwright.cli.output.terminal import say, working


def report(
    model: ModelArgument,
    out: Annotated[Path | None, file_option("The page to write. By default, MODEL with .html.")] = None,
    rows: Annotated[bool, typer.Option(help="Show some rows of the data as evidence.")] = True,
) -> None:
    """Write a model's report: one HTML file that works offline."""
    fitted = kw.load(model)
    out = out or model.with_suffix(".html")
    check_output(out, model)
    with working():
        fitted.report(out, rows=rows)
    holds = rows and fitted.model_.training is not None
    say(f"Wrote {out}.{' It contains rows of the data; --no-rows leaves them out.' if holds else ''}")
