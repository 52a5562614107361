"""Checking where a command will write before it starts work, and writing tables."""

import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kernwright.cli.terminal import spell_controls
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def check_output(out: Path | None, *inputs: str | Path) -> None:
    """Refuse an output that is one of the inputs under any name, or that could not be written."""
    if out is None:
        return
    if out.exists():
        if any(os.path.samestat(out.stat(), found) for found in map(_stat, inputs) if found):
            raise InputError(
                f"{out} is an input of this command, so it cannot be the output. Choose another name."
            )
        if not out.is_file():
            raise InputError(f"Cannot write {out}: it is a folder or a device. Give a file name.")
    folder = out.resolve().parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {out}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK) or (out.exists() and not os.access(out, os.W_OK)):
        raise InputError(f"Cannot write {out}: permission denied.")


def _stat(source: str | Path) -> os.stat_result | None:
    try:
        return os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
    except OSError:
        return None  # Reading it will say what is wrong.


def write_table(frame: "pd.DataFrame", out: Path | None) -> None:
    """Write CSV in UTF-8 to a file, all at once or not at all, or else to standard output."""
    from kernwright.tables import atomic_write
    from kernwright.tables.writing import write_csv

    if out is not None:
        with atomic_write(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
            write_csv(frame, stream)
        return
    if sys.stdout.isatty():
        frame = frame.map(_for_terminal).rename(columns=_for_terminal)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write_csv(frame, sys.stdout)


def _for_terminal(cell: object) -> object:
    return spell_controls(cell) if isinstance(cell, str) else cell
