"""Printing. Results go to standard output; progress, warnings and errors go to standard error.

Everything passes through `plain`, so a name from a user's file is never taken as markup or as a
control code.
"""

import json
import logging
import math
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

from kernwright.errors import KernwrightWarning
from kernwright.runtime.progress import progress_bar

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNLIMITED_WIDTH = 400
warned: list[str] = []  # The warnings that the running command has shown.


def spell_controls(cell: Any) -> Any:
    """Spell out the characters that would move the cursor, restyle or reorder a terminal's text."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], cell) if isinstance(cell, str) else cell


def plain(text: object, style: str = "") -> Text:
    """Text that Rich prints as it is, in characters that the terminal can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return Text(spell_controls(str(text)).encode(encoding, "backslashreplace").decode(encoding), style)


def _console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # A file or a pipe has no width, so nothing is folded to fit one.
    return Console(file=stream, highlight=False, width=None if stream.isatty() else _UNLIMITED_WIDTH)


def say(text: object = "", style: str = "") -> None:
    """Print a line of the result."""
    _console().print(plain(text, style), soft_wrap=True)


def remark(text: str, style: str = "dim") -> None:
    """Print a line of progress."""
    with tqdm.external_write_mode():
        _console(stderr=True).print(plain(text, style), soft_wrap=True)


def complain(message: str, status: int) -> int:
    """Print an error on one line, and pass on the exit `status`."""
    remark("Error: " + re.sub(r"\s*\n\s*", " ", message), "bold red")
    return status


def print_table(
    title: str, lines: Any, forms: Mapping[str, Any] = {}, spread: float = 0, header: Any = None
) -> None:
    """Print a frame, records, or lists under a `header`, as a titled table, unless it is empty.

    Numbers, and the columns in `forms`, stand to the right. A form is a function, or a format for `number`.
    """
    import pandas as pd

    frame, columns = pd.DataFrame(lines, columns=header), []
    if frame.empty:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, cells in frame.items():
        right, form = name in forms or cells.dtype.kind in "iuf", forms.get(name, "")
        table.add_column(plain(name), justify="right" if right else "left", overflow="fold")
        columns.append([form(it) if callable(form) else number(it, form, spread) for it in cells.tolist()])
    for row in zip(*columns, strict=True):
        table.add_row(*map(plain, row))
    say()
    say(title, "bold")
    _console().print(table)


def number(value: Any, form: str = "", spread: float = 0) -> str:
    """A number in a given format, or to four digits and any more that show a difference of `spread`."""
    from kernwright.report.formats import digits_for

    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, int | float):
        return str(value)
    digits = digits_for(value, spread if value % 1 else 0, 4)
    usual = f",.{max(0, digits - len(f'{abs(value):.0f}'))}f" if 1000 <= abs(value) < 1e15 else f".{digits}g"
    return format(value, form or usual)


def records(frame: Any) -> list[dict[str, Any]]:
    """A frame's rows as plain values, with None for every kind of gap."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def print_json(record: dict[str, Any], public: Collection[str] | None = None) -> None:
    """Print a result and the command's "warnings" as strict JSON, with null for what is not finite.

    If it is a summary to hand on, `public` has the names that warnings may quote. They then quote no cell.
    """
    from kernwright.report.privacy import redacted

    messages = warned if public is None else [redacted(message, public) for message in warned]
    loose = json.dumps(record | {"warnings": messages}, default=_plain_value)
    print(json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2))


def _plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class _Progress(logging.Handler):
    """Prints log records, or hands them to the long step that is under way."""

    step: Callable[[str], None] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.funcName != "write_model":  # Commands say that among their results.
            (self.step or remark)(record.getMessage())


_PROGRESS = _Progress()


@contextmanager
def working(heading: str = "") -> Iterator[None]:
    """Show a long step's progress: as a bar on a terminal, and else each kind of stage once.

    The heading waits for the first stage, so that a setting which is refused gets only its one line.
    """
    seen: set[str] = set()

    def step(message: str) -> None:
        if heading and not seen:
            remark(heading)
        kind = re.sub(r"[\d,]+", "", message)
        if not bar.disable:
            bar.set_description_str(plain(message).plain)
        elif kind not in seen:
            remark(message)
        seen.add(kind)

    with progress_bar() as bar:
        _PROGRESS.step = step
        try:
            yield
        finally:
            _PROGRESS.step = None


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's progress and warnings as lines on standard error."""
    logger = logging.getLogger("kernwright")
    level = logger.level
    logger.addHandler(_PROGRESS)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", KernwrightWarning)
            warnings.showwarning = _show_once
            yield
    finally:
        logger.removeHandler(_PROGRESS)
        logger.setLevel(level)
        warned.clear()


def _show_once(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if not issubclass(category, KernwrightWarning):  # Another library's is not about the user's table.
        return
    for line in str(message).splitlines():  # An estimator gathers its warnings into one.
        if line not in warned:
            warned.append(line)
            remark(f"Warning: {line}", "yellow")
