"""Run numeric work on threads of our own, so that the caller's settings are never touched."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import joblib
import numpy as np
import torch

from kernwright.errors import InputError
from kernwright.runtime.memory import naming_exhaustion

T = TypeVar("T")

_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())
_idle: ContextVar[Callable[[], int]] = ContextVar("idle", default=int)  # Threads left by sibling tasks.
_setting = threading.Lock()


if hasattr(os, "register_at_fork"):
    # A forked child inherits OpenMP's pool without its threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def thread_count(n_jobs: int | None) -> int:
    """The threads to use: PyTorch's own setting for None, and scikit-learn's meaning for negatives."""
    if n_jobs is None:
        return torch.get_num_threads()
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return int(n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs))


def checkpoint() -> None:
    """Raise `CancelledError` if the caller was interrupted or a sibling task failed. Long loops call this."""
    if any(stop.is_set() for stop in _stops.get()):
        raise CancelledError


def _adopt(threads: int) -> None:
    # Denormals slow a factorization severalfold. The flag is per thread, and OpenMP's threads inherit it.
    torch.set_flush_denormal(True)
    with _setting:
        # The count belongs to this thread, but PyTorch also keeps it as the default for new threads.
        # A throwaway thread puts that default back.
        default = torch.get_num_threads()
        torch.set_num_threads(threads)
        restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
        restorer.start()
        restorer.join()


@naming_exhaustion()
def run_tasks(
    tasks: Sequence[Callable[[], T]], *, threads: int | None = None, width: int | None = None
) -> list[T]:
    """Run `tasks`, at most `width` at a time, sharing `threads` equally; return their results in order.

    Small matrices gain little from several threads, so independent work is faster side by side.
    """
    threads = threads or torch.get_num_threads()
    workers = max(1, min(len(tasks), threads, width or threads))
    stop, finished = threading.Event(), list[T]()

    def idle() -> int:
        running = max(1, min(workers, len(tasks) - len(finished)))
        return threads // running - threads // workers

    def guarded(task: Callable[[], T]) -> T:
        _stops.set((*_stops.get(), stop))
        _idle.set(idle)
        checkpoint()
        finished.append(result := task())
        return result

    pool = ThreadPoolExecutor(workers, "kernwright", initializer=_adopt, initargs=(threads // workers,))
    try:
        futures = [pool.submit(copy_context().run, guarded, task) for task in tasks]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def side_by_side(work: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """`map` for small jobs of a thread each, on this task's threads and on any that its siblings have left.

    So the results do not depend on how many threads are free.
    """
    tasks, done = [partial(work, *each) for each in zip(*arguments, strict=True)], list[T]()
    for task in tasks:
        if (threads := min(len(tasks) - len(done), torch.get_num_threads() + _idle.get()())) > 1:
            return done + run_tasks(tasks[len(done) :], threads=threads)
        checkpoint()
        done.append(task())
    return done


def run_until(deadline: float, task: Callable[[], T]) -> T | None:
    """What `task` returns, or None if it had to be stopped at the `deadline`, a time of `time.monotonic`."""
    late = threading.Event()
    timer = threading.Timer(min(deadline - monotonic(), threading.TIMEOUT_MAX), late.set)
    token = _stops.set((*_stops.get(), late))
    timer.start()
    try:
        return task()
    except CancelledError:
        if not late.is_set():
            raise
        return None
    finally:
        timer.cancel()
        _stops.reset(token)
