"""How far a long step has come, and its log, shown on request."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

_WIDTH = 24
_REDRAWN_EVERY = 0.25  # Seconds.


@dataclass
class Progress:
    """A count of steps. They are taken to be equally long, so the time left is a rough guess."""

    total: int = 0
    done: int = 0
    started: float = field(default_factory=monotonic)
    ends: float = math.inf  # As the steps done so far suggest.
    deadline: float = math.inf

    def expect(self, steps: int) -> None:
        """Add steps to come, or take back some that will not."""
        self.total += steps

    def advance(self) -> None:
        """Count one step as done."""
        self.done += 1
        self.ends = self.started + (monotonic() - self.started) * max(1.0, self.total / self.done)

    def bar(self) -> str:
        """The bar and the time left, or the time spent while that is unknown."""
        spent, ends = monotonic() - self.started, self.ends if self.deadline == math.inf else self.deadline
        if ends == math.inf:
            return f"[{'-' * _WIDTH}] {_clock(spent)} so far"
        left = max(ends - monotonic(), 1.0)
        filled = "#" * int(_WIDTH * spent / (spent + left))
        return (
            f"[{filled:-<{_WIDTH}}] {'about' if self.deadline == math.inf else 'at most'} {_clock(left)} left"
        )


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def progress() -> Progress:
    """The count that is on show, or one that nobody sees."""
    return _current.get() or Progress()


@contextmanager
def watching() -> Iterator[Progress]:
    """Give the work inside a count to keep."""
    token = _current.set(own := Progress())
    try:
        yield own
    finally:
        _current.reset(token)


@contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    """If asked, show the fit's log on standard error, and a bar in a terminal or a notebook."""
    if not verbose:
        yield
        return
    log, console = logging.getLogger("kernwright"), Console(stderr=True)
    with ExitStack() as stack:
        count = stack.enter_context(watching())
        if console.is_jupyter:
            stack.enter_context(_in_notebook(count))
        elif console.is_interactive:
            stack.enter_context(
                Live(console=console, transient=True, get_renderable=lambda: Text(count.bar()))
            )
        log.addHandler(handler := logging.StreamHandler())
        stack.callback(log.removeHandler, handler)
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        yield


@contextmanager
def _in_notebook(count: Progress) -> Iterator[None]:
    # Rich's own live display needs ipywidgets, which many notebooks lack.
    from IPython.display import display

    shown, over = display({"text/plain": count.bar()}, raw=True, display_id=True), threading.Event()

    def redraw() -> None:
        while not over.wait(_REDRAWN_EVERY):
            shown.update({"text/plain": count.bar()}, raw=True)

    (painter := threading.Thread(target=redraw, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        painter.join()
        shown.update({"text/plain": ""}, raw=True)
