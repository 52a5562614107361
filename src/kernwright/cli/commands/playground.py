"""`kernwright playground`: a page for learning how kernel machines are fitted and scored."""

from pathlib import Path
from typing import Annotated

import kernwright as kw
from kernwright.cli.options.groups import file_option
from kernwright.cli.output.files import check_output
from kernwright.cli.output.terminal import say


def playground(
    out: Annotated[Path, file_option("The page to write.")] = Path("playground.html"),
) -> None:
    """Write an offline page on which to fit small kernel machines by hand."""
    check_output(out)
    say(f"Wrote {kw.playground(out)}. Open it in a browser.")
