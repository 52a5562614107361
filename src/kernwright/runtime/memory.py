"""The memory of a fit: its budget, running out, and giving it back."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from kernwright.errors import InputError, OutOfMemoryError

_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
# psutil reports the host's memory, even inside a container: these hold the limit under cgroups 2 and 1.
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_SHARE_OF_FREE = 0.8
# Messages that mean out of memory: PyTorch on the CPU and Python's threads have no exception class for it.
_REFUSALS = ("DefaultCPUAllocator", "bad_alloc", "bad allocation", "can't start new thread")


def budget(max_memory: float | str) -> int:
    """Bytes that a fit may allocate, from "auto", a number of bytes, or a size such as "2GB"."""
    if max_memory == "auto":
        return int(_SHARE_OF_FREE * _free())
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?)\s*([kmgt]i?)?b?", str(max_memory).strip().lower())
    if not match or float(match[1]) == 0:
        raise InputError(
            f"max_memory must be 'auto', a number of bytes or a size such as '2GB', not {max_memory!r}."
        )
    return int(float(match[1]) * _UNITS[match[2] or ""])


def _free() -> int:
    limits = (path.read_text().strip() for path in _CGROUP_LIMITS if path.exists())
    process = psutil.Process()
    held = process.memory_info()
    left = [psutil.virtual_memory().available, *(int(text) - held.rss for text in limits if text.isdigit())]
    if hasattr(process, "rlimit"):  # `ulimit -v` and `ulimit -d`, which batch schedulers set.
        for kind, used in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - used)
    return max(0, min(left))


def release_freed() -> None:
    """Return freed memory to the system. glibc keeps it for each thread, and many fits would pile it up."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def ran_out(message: str) -> bool:
    """Whether a library's error message reports a failed allocation."""
    return any(sign in message for sign in _REFUSALS)


@contextmanager
def naming_exhaustion() -> Iterator[None]:
    """Re-raise a library's out-of-memory `RuntimeError` as `OutOfMemoryError`."""
    try:
        yield
    except RuntimeError as fault:
        if not ran_out(str(fault)):
            raise
        raise OutOfMemoryError("Out of memory. Use fewer rows, or lower max_memory or n_jobs.") from None


def size_text(n_bytes: float) -> str:
    """A size as people write it, such as "1.5 GB"."""
    unit, scale = next(
        ((u, s) for u, s in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if n_bytes >= s), ("kB", 1e3)
    )
    return f"{n_bytes / scale:,.1f} {unit}"
