"""Start tree workers, ask them for trees, and end them soon after their last request."""

import atexit
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from kernwright.errors import MachineError, OutOfMemoryError
from kernwright.runtime.memory import ran_out
from kernwright.runtime.threads import checkpoint
from kernwright.trees import worker

_CURES = {
    "libomp": "It needs OpenMP: run `brew install libomp`.",
    "libgomp": "It needs OpenMP: install the system's libgomp1 or libgomp package.",
}
_LINGERS = 10.0  # Seconds. Starting a worker takes longer than a small fit's trees, and fits come in runs.
_NO_TREES = "Kernels such as 'metric' need none."
_LIGHTER = "Use fewer rows, or a kernel without trees, such as 'metric'."


class NoTreesError(MachineError):
    """LightGBM does not load on this computer."""


class _Worker:
    """One worker process, which finds its libraries along `path`."""

    def __init__(self, path: str) -> None:
        # Running the file, unlike multiprocessing, imports neither the user's script nor PyTorch.
        command, env = [sys.executable, "-P", worker.__file__], {**os.environ, "PYTHONPATH": path}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self.path = path

    def ask(self, request: tuple[Any, ...]) -> str:
        """Wait for the reply on another thread, so that an interrupt or a deadline can stop the worker."""
        with ThreadPoolExecutor(1) as courier:
            reply = courier.submit(self._exchange, request)
            try:
                while not wait([reply], timeout=0.1).done:
                    checkpoint()
            except BaseException:
                self.process.kill()
                raise
        return reply.result()

    def _exchange(self, request: tuple[Any, ...]) -> str:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(request, self.process.stdin, protocol=5)
            self.process.stdin.flush()
            outcome, text = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):  # On Windows a closed pipe is EINVAL, not EPIPE.
            raise _failure("ended", str(self.process.wait())) from None
        if outcome != "trees":
            raise _failure(outcome, text)
        return str(text)

    def close(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


def _failure(outcome: str, text: str) -> MachineError:
    """The error to raise for a failed request."""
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


# Each idle worker, and the timer that will stop it. Whoever pops a worker from here owns it.
_idle: dict[_Worker, threading.Timer] = {}


def _claim(own: _Worker) -> bool:
    if timer := _idle.pop(own, None):
        timer.cancel()
    return timer is not None


def _end(own: _Worker) -> None:
    if _claim(own):
        own.close()


@atexit.register
def end_workers() -> None:
    """End the idle workers now."""
    for own in list(_idle):
        _end(own)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # They belong to the parent.


def ask(*request: Any) -> str:
    """Run `worker.grow` on these arguments in a worker process."""
    path = os.pathsep.join(filter(None, map(str, sys.path)))
    ready = (own for own in list(_idle) if own.path == path and own.process.poll() is None and _claim(own))
    own = next(ready, None) or _Worker(path)
    try:
        text = own.ask(request)
    except BaseException:
        own.close()
        raise
    timer = threading.Timer(_LINGERS, _end, [own])
    timer.daemon, _idle[own] = True, timer
    timer.start()
    return text
