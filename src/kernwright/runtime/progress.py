"""A bar that counts a fit's steps, and its log, shown on request."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

_bar: ContextVar[tqdm | None] = ContextVar("bar", default=None)


def expect(steps: int) -> None:
    """Add `steps` to the progress bar's total, if a bar is showing."""
    if (bar := _bar.get()) is not None:
        bar.total += steps


def advance() -> None:
    """Count one step as done."""
    if (bar := _bar.get()) is not None:
        bar.update()


@contextmanager
def progress_bar() -> Iterator[tqdm]:
    """Draw a bar for the work inside, if standard error is a terminal or a notebook."""
    hidden = not (sys.stderr.isatty() or "ipykernel" in sys.modules)
    with tqdm(
        total=0, disable=hidden, leave=False, bar_format="{desc} [{bar:24}] about {remaining} left"
    ) as bar:
        token = _bar.set(bar)
        try:
            yield bar
        finally:
            _bar.reset(token)


@contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    """If asked, show the fit's log on standard error, above a bar."""
    log = logging.getLogger("kernwright")
    with ExitStack() as stack:
        if verbose:
            stack.enter_context(progress_bar())
            log.addHandler(handler := logging.StreamHandler())
            stack.callback(log.removeHandler, handler)
            stack.enter_context(logging_redirect_tqdm([log]))
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.INFO)
        yield
