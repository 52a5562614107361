"""What the estimators' methods share: their simple arguments, and one warning for a call."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from kernwright.errors import InputError, KernwrightWarning


@contextmanager
def one_warning() -> Iterator[list[str]]:
    """Raise the block's warnings, and any added to the list, as one that points at the method's caller.

    Python's filters are global, so only the main thread intercepts those that are raised inside.
    """
    messages: list[str] = []
    show = warnings.showwarning

    def intercept(message: Any, category: type[Warning], *where: Any, **rest: Any) -> None:
        if category is KernwrightWarning:
            messages.extend(str(message).splitlines())
        else:
            show(message, category, *where, **rest)

    if threading.current_thread() is threading.main_thread():
        with warnings.catch_warnings(action="always", category=KernwrightWarning):
            warnings.showwarning = intercept
            yield messages
    else:
        yield messages
    if messages:
        warnings.warn("\n".join(dict.fromkeys(messages)), KernwrightWarning, stacklevel=4)


def new_axes() -> Any:
    """Matplotlib axes in a new figure."""
    import matplotlib.pyplot as plt  # Importing it chooses a backend, so it waits until now.

    return plt.subplots(layout="constrained")[1]


def count_of(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)


def pair_of(eval_set: Any) -> tuple[Any, Any] | None:
    """`eval_set` as (X, y). A list of one pair, as boosting libraries take it, will do."""
    if isinstance(eval_set, list) and len(eval_set) == 1:
        eval_set = eval_set[0]
    if eval_set is not None and not (isinstance(eval_set, tuple | list) and len(eval_set) == 2):
        raise InputError("eval_set must be one pair, (X, y).")
    return None if eval_set is None else (eval_set[0], eval_set[1])
