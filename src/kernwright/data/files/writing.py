"""Writing files safely: whole or not at all, and as CSV whose text stays text in a spreadsheet."""

import csv
import os
import re
import secrets
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import pandas as pd

from kernwright.errors import InputError
from kernwright.runtime.signals import orderly_termination

_OWNER_ONLY = 0o600
_PHONE = re.compile(r"\+(?:[ ()./-]*\d){7,15}")
# The formulas that a sign can start.
_RUNNABLE = re.compile(
    r"[|!\[]"  # A link to a program, a sheet or a file.
    r"|^(?=.*\()(?=.*[^\W\d])"  # A function call.
    r"|(?<![\w.])\$?[a-z]{1,3}\$?\d+\b|^[-+@\s]+[^\W\d]\S*$"  # A reference to a cell, or a name.
    r"|[\d)%\"]\s*[-+*/^&=<>]+\s*[\d(.\"]",  # Arithmetic.
    re.IGNORECASE | re.DOTALL,
)
_BATCH_ROWS = 50_000


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it onto `path` if the block succeeds.

    Whatever stops the block, an existing file stays whole. A symbolic link is followed, and a replaced file
    keeps its permissions, except that a `private` one is only ever readable by its owner.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.part")
    with orderly_termination():
        try:
            temporary.touch(_OWNER_ONLY if private or target.exists() else 0o666, exist_ok=False)
            yield temporary
            # Without this, a power cut could leave the new name on data that never reached the disk.
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists() and not private:
                shutil.copymode(target, temporary)
            temporary.replace(target)
        except OSError as error:
            # A failed write names no file, or the temporary one.
            if error.errno is None or error.filename not in (None, str(temporary)):
                raise
            raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
        finally:
            temporary.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, stream: IO[str], *, header: bool = True) -> None:
    """Write a frame without its index, floats in full and missing cells empty."""
    # The csv module quotes a carriage return only if its line ending has one, so end lines afterwards.
    unix_lines = SimpleNamespace(write=lambda line: stream.write(line[:-2] + "\n"))
    writer = csv.writer(unix_lines, lineterminator="\r\n")
    if header:
        writer.writerow([_escape_formula(str(name)) for name in frame.columns])
    for start in range(0, len(frame), _BATCH_ROWS):
        batch = frame.iloc[start : start + _BATCH_ROWS]
        writer.writerows(zip(*(_cells(column) for _, column in batch.items()), strict=True))


def _cells(column: pd.Series) -> list[object]:
    pandas_writes_it_shorter = column.dtype.kind == "M" or column.dtype == "float32"
    cells = column.astype(str if pandas_writes_it_shorter else object).where(column.notna(), "")
    return cells.tolist() if column.dtype.kind in "fiubM" else [*map(_escape_formula, cells)]


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run. Other text is left as it is."""
    if not isinstance(cell, str) or cell.lstrip()[:1] not in ("=", "+", "-", "@", "＝", "＋", "－", "＠"):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip()
    runs = text.strip("=<>") if text[0] == "=" else _RUNNABLE.search(text) and not _PHONE.fullmatch(text)
    return f"'{cell}" if runs else cell
