"""`kernwright drift`: whether a batch differs from the rows that a model was fitted on."""

from typing import Annotated

import typer

import kernwright as kw
from kernwright.cli.options.groups import Json, ModelArgument, Source
from kernwright.cli.output.terminal import number, print_json, print_table, say

_SHOWN = 10


def drift(
    model: ModelArgument,
    source: Source,
    level: Annotated[float, typer.Option(metavar="P", help="How often a false alarm may be raised.")] = 0.05,
    as_json: Json = False,
) -> None:
    """Say whether a table differs from the training rows, and in which columns. It needs no labels."""
    table, fitted = source.read(), kw.load(model)
    found = fitted.drift(table.typed_like(fitted.model_.inputs), level)
    if as_json:
        print_json(found.to_dict())
        return
    say(found, "bold")
    if found.drifted:
        lines = [
            [
                name,
                f"{line['part']:.0%}",
                f"{line['size']:.2f}",
                number(line["p_value"], ".2g"),
                line["change"],
            ]
            for name, line in found.columns[:_SHOWN].iterrows()
        ]
        header = ["column", "part", "size", "p-value", "change"]
        print_table("The columns with the largest part in it", header, lines, numeric=header[1:4])
