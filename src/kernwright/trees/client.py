"""Start the tree worker, ask it for trees, and leave no process behind."""

import os
import pickle
import subprocess
import sys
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


_shared: ContextVar[_Worker | None] = ContextVar("tree_worker", default=None)


@contextmanager
def one_worker() -> Iterator[None]:
    """Let the requests made inside, one at a time, share a worker, which saves its start-up."""
    own = _Worker()
    token = _shared.set(own)
    try:
        yield
    finally:
        _shared.reset(token)
        own.close()


def ask(**request: Any) -> str:
    """Run `worker.grow` on these arguments in a worker process."""
    if shared := _shared.get():
        return shared.ask(request)
    with one_worker():
        return ask(**request)
