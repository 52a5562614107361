"""The log of a long step, shown on request."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    """Show the fit's log on standard error, if asked."""
    if not verbose:
        yield
        return
    log, handler = logging.getLogger("kernwright"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
