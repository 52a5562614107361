"""Graceful shutdown on termination signals."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def orderly_termination() -> Iterator[None]:
    """Unwind on SIGTERM or SIGHUP as on Ctrl-C, so that half-written files are removed and workers stopped.

    A signal that the program handles itself, or ignores as under nohup, is left alone.
    """
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for stop in _STOPS:
                if signal.getsignal(stop) is signal.SIG_DFL:
                    undo.callback(signal.signal, stop, signal.SIG_DFL)
                    signal.signal(stop, lambda number, frame: sys.exit(128 + number))
        yield
