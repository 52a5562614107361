"""Start the tree worker, ask it for trees, and leave no process behind."""

import os
import pickle
import subprocess
import sys
import textwrap
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from kernwright.errors import MachineError, OutOfMemoryError
from kernwright.runtime.memory import ran_out
from kernwright.runtime.threads import checkpoint
from kernwright.trees import worker

_CURES = {
    "libomp": "It needs OpenMP: run `brew install libomp`.",
    "libgomp": "It needs OpenMP: install the system's libgomp1 or libgomp package.",
}
_NO_TREES = "Kernels such as 'metric' need none."
_LIGHTER = "Use fewer rows, or a kernel without trees, such as 'metric'."


class NoTreesError(MachineError):
    """LightGBM does not load on this computer."""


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
        outcome, text = reply.result()
        if outcome != "trees":
            raise _failure(outcome, text)
        return text

    def close(self) -> None:
        if self.process:
            with suppress(OSError), self.process:
                self.process.kill()


def _exchange(process: "subprocess.Popen[bytes]", request: dict[str, Any]) -> tuple[str, str]:
    assert process.stdin and process.stdout
    try:
        pickle.dump(request, process.stdin, protocol=5)
        process.stdin.flush()
        outcome, text = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):  # On Windows a closed pipe is EINVAL, not EPIPE.
        return "ended", str(process.wait())
    return outcome, text


def _failure(outcome: str, text: str) -> MachineError:
    """One line for a reply that holds no trees."""
    detail = textwrap.shorten(text, 160, placeholder=" …")
    if outcome == "unloadable":
        cure = next((cure for name, cure in _CURES.items() if name in text), "Reinstall lightgbm.")
        return NoTreesError(f"LightGBM, which grows the trees, does not load ({detail}). {cure}")
    if outcome == "MemoryError" or ran_out(text):
        return OutOfMemoryError(f"Out of memory while growing trees. {_LIGHTER}")
    if outcome == "ended":
        return MachineError(
            f"The process that grows trees ended with status {text}. Most often the system killed it for "
            f"want of memory. {_LIGHTER}"
        )
    return MachineError(f"The trees could not be grown ({outcome}: {detail}). {_NO_TREES}")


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
