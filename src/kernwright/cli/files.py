"""Checking where a command will write before it starts work, and writing tables.

A command may replace a file of the kind that it writes, and needs --force for any other.
"""

import io
import os
import re
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from kernwright.cli.terminal import spell_controls
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MODEL, ONNX = "a kernwright model", "a model exported by kernwright"
REPORT, AUDIT, PLAYGROUND = "a model's report", "an audit's page", "the playground"
PREDICTIONS, FORECASTS, HELD_OUT = "predictions", "forecasts", "held-out predictions"
SUGGESTIONS = "suggestions"

_PAGE = rb'<!doctype html>.*?<meta name="generator" content="kernwright .*?<title>'
#: How each kind of file begins. A table has no such signature: see `_stamp`.
_SIGNATURES = {
    MODEL: rb'.{8}\{"__metadata__":\{"kernwright":"version ',
    ONNX: rb"\x08.\x12\x0akernwright",
    REPORT: _PAGE + rb"(Model|Forecast) report: ",
    AUDIT: _PAGE + rb"Kernel audit: ",
    PLAYGROUND: _PAGE + rb"Kernel playground",
}
_HEAD_BYTES = 4096
_STAMP_PERIOD = 10**8  # Nanoseconds.


def check_output(out: Path | None, kind: str, force: bool, *read: str | Path | None, about: str = "") -> None:
    """Refuse an output that is also `read`, cannot be written, or would replace a file of another `kind`.

    For a name that the user did not choose, the old file must also mention what the new one is `about`.
    """
    if out is None:
        return
    if str(out) == "-":
        raise InputError("This output cannot go to standard output. Give a file name.")
    out, inputs = out.expanduser(), [each for each in read if each]
    if out.exists():
        cells = [file for each in inputs for file in Path(f"{each}.cells").expanduser().glob("*")]
        if any(os.path.samestat(out.stat(), found) for found in map(_stat, [*inputs, *cells]) if found):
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
    if out.exists() and out.stat().st_size and not force:
        with out.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if kind not in _SIGNATURES and out.stat().st_mtime_ns % _STAMP_PERIOD != _stamp(out, kind):
            fault = f"is not {kind} as this command left them"
        elif not re.match(_SIGNATURES.get(kind, b""), head, re.DOTALL):
            fault = f"is not {kind}"
        elif about.encode() not in head:
            fault = "is about other data"
        else:
            return
        raise InputError(f"{out} exists and {fault}. Name another file, or pass --force to replace it.")


def _stamp(path: Path, kind: str) -> int:
    """The last digits of the modification time of a table that kernwright wrote, in nanoseconds.

    No header can tell predictions from a user's table that has a column called "prediction", and CSV has no
    place for a mark. The time has one, and any edit or other writer removes it.
    """
    with path.open("rb") as file:
        digest = zlib.crc32(f"{kind} {path.stat().st_size}".encode() + file.read(_HEAD_BYTES))
    return 1000 * (1 + digest % (_STAMP_PERIOD // 1000 - 1))


def _stat(source: str | Path) -> os.stat_result | None:
    try:
        return os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
    except OSError:
        return None  # Reading it will say what is wrong.


def write_table(frames: "Iterable[pd.DataFrame]", out: Path | None, kind: str) -> None:
    """Write the frames as one CSV in UTF-8: to a file, whole or not at all, or else to standard output."""
    from kernwright.data.files import atomic_write

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        _write_frames(frames, sys.stdout)
        return
    with atomic_write(out, private=kind == HELD_OUT) as temporary:
        with temporary.open("w", encoding="utf-8", newline="") as stream:
            _write_frames(frames, stream)
        now = temporary.stat().st_mtime_ns
        with suppress(OSError):  # Where times cannot be set, the next run asks for --force.
            os.utime(temporary, ns=(now, now - (now - _stamp(temporary, kind)) % _STAMP_PERIOD))


def _write_frames(frames: "Iterable[pd.DataFrame]", stream: IO[str]) -> None:
    from kernwright.data.files.writing import write_csv

    for at, frame in enumerate(frames):
        shown = frame.map(spell_controls).rename(columns=spell_controls) if stream.isatty() else frame
        write_csv(shown, stream, header=not at)
