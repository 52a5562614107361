"""The errors and warnings that kernwright raises on purpose."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A warning is attributed to the nearest caller outside these packages.
_LIBRARIES = {"kernwright", "sklearn", "joblib", "torch", "contextlib", "functools"}
_MOST_GATHERED = 20
_gathered: ContextVar[list[str] | None] = ContextVar("gathered", default=None)


class InputError(ValueError):
    """A table, an option or a file cannot be used. The message names the cause and what to do."""


class NoRowsError(InputError):
    """A table has no data rows, which some callers can do without."""


class KernwrightWarning(UserWarning):
    """The answer stands, but something changed it or puts it in doubt."""


class MachineError(RuntimeError):
    """The computer could not do the work: a library would not load, or a process was killed."""


class OutOfMemoryError(MachineError, MemoryError):
    """PyTorch or LightGBM was refused memory. NumPy raises a plain `MemoryError`, which catches this too."""


def warn(message: str, category: type[Warning] = KernwrightWarning) -> None:
    """Raise a warning that points at the user's own line, or add it to the enclosing `one_warning`."""
    if category is KernwrightWarning and (messages := _gathered.get()) is not None:
        messages.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def one_warning(*, silent: bool = False) -> Iterator[None]:
    """Join all that `warn` is given within a block, or a decorated function, into one warning at its end.

    It has a line for each cause. A `silent` block drops them, since they were given already.
    """
    outer = [] if silent else _gathered.get()
    token = _gathered.set(messages := [] if outer is None else outer)
    try:
        yield
    finally:
        _gathered.reset(token)
    if outer is None and (distinct := list(dict.fromkeys(messages))):
        rest = len(distinct) - _MOST_GATHERED
        warn("\n".join(distinct[:_MOST_GATHERED]) + (f"\nAnd {rest:,} more." if rest > 0 else ""))
