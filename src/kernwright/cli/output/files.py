"""Checking where a command will write before it starts work, and writing tables."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from kernwright.cli.output.terminal import spell_controls
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def check_output(out: Path | None, *inputs: str | Path) -> None:
    """Refuse an output that is one of the inputs under any name, or that could not be written."""
    if out is None:
        return
    if str(out) == "-":
        raise InputError("This output cannot go to standard output. Give a file name.")
    out = out.expanduser()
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


def check_outputs(outs: Sequence[Path | None], *inputs: str | Path) -> None:
    """The same for several outputs, which must also differ from each other."""
    paths = [out.resolve() for out in outs if out is not None]
    for out in outs:
        check_output(out, *inputs)
        if out is not None and paths.count(out.resolve()) > 1:
            raise InputError(f"{out} is named for two outputs. Give each its own file.")


def _stat(source: str | Path) -> os.stat_result | None:
    try:
        return os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
    except OSError:
        return None  # Reading it will say what is wrong.


def write_table(frames: "Iterable[pd.DataFrame]", out: Path | None) -> None:
    """Write the frames as one CSV in UTF-8: to a file, whole or not at all, or else to standard output."""
    from kernwright.data.files import atomic_write
    from kernwright.data.files.writing import write_csv

    with ExitStack() as stack:
        stream = sys.stdout
        if out is not None:
            temporary = stack.enter_context(atomic_write(out))
            stream = stack.enter_context(temporary.open("w", encoding="utf-8", newline=""))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", newline="")
        for at, frame in enumerate(frames):
            shown = frame.map(_for_terminal).rename(columns=_for_terminal) if stream.isatty() else frame
            write_csv(shown, stream, header=not at)


def _for_terminal(cell: object) -> object:
    return spell_controls(cell) if isinstance(cell, str) else cell
