"""The arguments and options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

_READING = "Reading the table"

TableArgument = Annotated[
    str,
    typer.Argument(
        metavar="TABLE", help="CSV, TSV, aligned text, Parquet, JSON Lines or Excel; - is standard input."
    ),
]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file written by fit.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Sheet = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A workbook's sheet, by name or number.", rich_help_panel=_READING),
]
Separator = Annotated[
    str | None,
    typer.Option(
        metavar="CHAR", help="What stands between cells; also tab or space.", rich_help_panel=_READING
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar=".|,", help="The decimal mark, if 1,234 reads two ways.", rich_help_panel=_READING),
]
DayFirst = Annotated[
    bool | None,
    typer.Option(
        "--dayfirst/--monthfirst",
        help="How dates start, if 01/02/2024 reads two ways.",
        show_default=False,
        rich_help_panel=_READING,
    ),
]


def split_commas(values: Sequence[str] | None, whole: Sequence[str] = ()) -> list[str]:
    """Flatten a repeatable option's comma-separated values. Those in `whole` keep their commas."""
    parts = [[value] if value in whole else value.split(",") for value in values or ()]
    return [item.strip() for part in parts for item in part if item.strip()]
