"""Start the tree worker, ask it for trees, and leave no process behind."""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from kernwright.runtime.threads import checkpoint
from kernwright.trees import worker


class _Worker:
    """One worker process, started by the first request."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def ask(self, request: dict[str, Any]) -> str:
        # Running the file, unlike multiprocessing, imports neither the user's script nor PyTorch.
        self.process = self.process or subprocess.Popen(
            [sys.executable, "-P", worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        )
        with ThreadPoolExecutor(1) as courier:
            reply = courier.submit(_exchange, self.process, request)
            try:
                while not wait([reply], timeout=0.1).done:
                    checkpoint()
            except BaseException:
                self.process.kill()
                raise
        text, fault = reply.result()
        if fault:
            raise RuntimeError(f"The trees could not be grown ({fault}). Kernels such as 'metric' need none.")
        return text

    def close(self) -> None:
        if self.process:
            with suppress(BrokenPipeError), self.process:
                self.process.kill()


def _exchange(process: "subprocess.Popen[bytes]", request: dict[str, Any]) -> tuple[str, str]:
    assert process.stdin and process.stdout
    try:
        pickle.dump(request, process.stdin, protocol=5)
        process.stdin.flush()
        text, fault = pickle.load(process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        return "", f"the worker ended with status {process.wait()}"
    return text, fault


_idle: ContextVar["deque[_Worker] | None"] = ContextVar("idle_tree_workers", default=None)


@contextmanager
def shared_workers() -> Iterator[None]:
    """Let the requests made inside reuse each other's workers, which saves their start-up."""
    if _idle.get() is not None:
        yield
        return
    idle: deque[_Worker] = deque()
    token = _idle.set(idle)
    try:
        yield
    finally:
        _idle.reset(token)
        for own in idle:
            own.close()


def ask(**request: Any) -> str:
    """Run `worker.grow` on these arguments in a worker process."""
    if (idle := _idle.get()) is None:
        with shared_workers():
            return ask(**request)
    try:
        own = idle.pop()
    except IndexError:
        own = _Worker()
    try:
        text = own.ask(request)
    except BaseException:
        own.close()
        raise
    idle.append(own)
    return text
