"""Running functions as Ray tasks. None keeps state, so Ray can run any of them again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from kernwright.errors import InputError
from kernwright.runtime.threads import checkpoint, run_tasks

Ref = Any  # A Ray object reference. As an argument of a task, it stands for its value.


@ray.remote(num_cpus=1)
def _run(function: Callable[..., Any], unwrap: bool, *arguments: Any) -> Any:
    [answer] = run_tasks([partial(function, *arguments)], threads=1)
    return answer[0] if unwrap else answer


def submit(function: Callable[..., Any], *arguments: Any) -> Ref:
    """Start `function` on one core of the cluster."""
    return _run.options(name=function.__name__).remote(function, False, *arguments)


def scatter(count: int, function: Callable[..., Any], *arguments: Any) -> list[Ref]:
    """The same for a function that returns `count` values, each of which then travels on its own."""
    refs = _run.options(name=function.__name__, num_returns=count).remote(function, count == 1, *arguments)
    return [refs] if count == 1 else refs


def gather(refs: list[Ref]) -> list[Any]:
    """Wait for the values. An interrupted fit stops waiting."""
    with plain_errors():
        while True:
            checkpoint()
            with suppress(GetTimeoutError):
                return ray.get(refs, timeout=1)


def fetch(ref: Ref) -> Any:
    """Wait for one value."""
    return gather([ref])[0]


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a task's InputError as itself, and a failure of the cluster as an OSError."""
    try:
        yield
    except RayError as fault:
        cause: BaseException = fault
        while not isinstance(cause, InputError) or isinstance(cause, RayTaskError):
            # Ray Data wraps the error of a function once more.
            if (inner := cause.cause if isinstance(cause, RayTaskError) else cause.__cause__) is None:
                break
            cause = inner
        if isinstance(cause, InputError):
            raise InputError(str(cause)) from None
        if isinstance(cause, RayError):
            raise OSError(f"The cluster failed, past what Ray retries: {cause}") from fault
        raise
