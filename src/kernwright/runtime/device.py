"""The device of the current fit or prediction.

Tables and fitted records stay on the host. A hot spot sends copies of its operands to the device, computes
wherever they lie, and fetches the answer. On the CPU, sending hands back the very same objects.
"""

import copy
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from kernwright.errors import InputError

T = TypeVar("T")

HOST = torch.device("cpu")

_LARGEST_TILE = 1 << 25  # Values. This many keep any GPU busy.
_SOLVERS_SHARE = 0.8
# A tile has temporaries, tasks run side by side, and the solver needs most of the room.
_TILES_IN_MEMORY = 64

_current: ContextVar[torch.device] = ContextVar("device", default=HOST)
_tile: ContextVar[int] = ContextVar("tile", default=0)


def _gpus() -> list[torch.device]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)]


def resolve(name: Any, *, required: bool = True) -> torch.device:
    """The device that a `device=` setting names. A GPU that is absent and not `required` gives the CPU.

    So does "auto", since the CUDA path has been tested only on a stand-in for a GPU.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", str(name))
    if not match:
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    gpus = _gpus() if match[0].startswith("cuda") else []
    index = int(match[1]) if match[1] and int(match[1]) < len(gpus) else None
    if required and match[0].startswith("cuda") and index is None and (match[1] or not gpus):
        found = {0: "no GPU", 1: "only cuda:0"}.get(len(gpus), f"only cuda:0 to cuda:{len(gpus) - 1}")
        why = "" if gpus or torch.backends.cuda.is_built() else ", since it was built without CUDA"
        raise InputError(f"device={match[0]!r} is not available: PyTorch finds {found}{why}. Use 'cpu'.")
    try:
        # The index is spelled out, because each new thread would take "cuda" to mean the first GPU.
        return _started(gpus[torch.cuda.current_device() if index is None else index]) if gpus else HOST
    except RuntimeError as fault:
        if not required:
            return HOST
        cause = str(fault).partition("\n")[0]
        raise InputError(f"PyTorch cannot compute on the GPU ({cause}). Use device='cpu'.") from fault


def current() -> torch.device:
    """The device that `using` set, here or in the thread that started this task."""
    return _current.get()


def free_bytes(device: torch.device) -> int:
    """The memory that a GPU has left, with what PyTorch holds there unused."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def room(device: torch.device, rows: Tensor) -> int:
    """The bytes that a solver may allocate on a GPU, beside the tiles and a copy of the `rows`."""
    return max(0, int(_SOLVERS_SHARE * free_bytes(device)) - rows.nbytes)


def tile(like: Tensor, on_host: int) -> int:
    """How many values to compute at once where `like` lies: `on_host`, or what a GPU's free memory allows."""
    return on_host if like.is_cpu else _tile.get() or on_host


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Make `device`, which `resolve` gave, the current one."""
    if device == HOST:
        with _setting(_current, device):
            yield
        return
    # A power of two, so that small changes in the free memory do not change the rounding.
    fitting = 1 << max(12, (free_bytes(device) // (8 * _TILES_IN_MEMORY)).bit_length() - 1)
    try:
        with _setting(_current, device), _setting(_tile, min(fitting, _LARGEST_TILE)), _full_precision:
            yield
    except torch.OutOfMemoryError as fault:
        raise InputError(f"{device} ran out of memory. Lower max_memory, or use device='cpu'.") from fault


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


_starting = threading.Lock()


def _started(device: torch.device) -> torch.device:
    """PyTorch loads its GPU linear algebra at the first call, which fails if two threads make it at once."""
    with _starting:
        torch.linalg.cholesky_ex(torch.ones(1, 1, device=device))
    return device


class _FullPrecision:
    """Keeps TF32 out of float32 products: a distance is a difference of them, and its 10 bits would be lost.

    The switch belongs to the whole process, so it is turned back only when the last user leaves.
    """

    def __init__(self) -> None:
        self.lock, self.inside, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            self.inside += 1
            if torch.backends.cuda.matmul.fp32_precision == "tf32":
                self.undo.enter_context(_tf32_off())

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.undo.close()


@contextmanager
def _tf32_off() -> Iterator[None]:
    """PyTorch has an older and a newer switch, and refuses a mix. This turns the one that was used."""
    matmul = torch.backends.cuda.matmul
    try:
        older = matmul.allow_tf32 and torch.get_float32_matmul_precision()
    except RuntimeError:
        older = False
    if older:
        matmul.allow_tf32 = False
        yield
        matmul.allow_tf32 = True
        if older == "medium":
            torch.set_float32_matmul_precision(older)
    else:
        matmul.fp32_precision = "ieee"
        yield
        matmul.fp32_precision = "none"  # It then follows the general switch, which may be the one that is on.
        if matmul.fp32_precision != "tf32":
            matmul.fp32_precision = "tf32"


_full_precision = _FullPrecision()


def sent(value: T, device: torch.device) -> T:
    """`value`, or for a GPU a copy with its tensors there, through modules, dataclasses and containers."""
    return value if device == HOST else _moved(value, device, {})


def fetched(value: T, device: torch.device) -> T:
    """What lies on `device`, on the host."""
    return value if device == HOST else _moved(value, HOST, {})


def sent_together(vectors: Iterable[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Vectors of one type, sent to a GPU in one transfer. On the host they are still made one at a time."""
    if device == HOST:
        return iter(vectors)
    listed = list(vectors)
    return iter(torch.cat(listed).to(device).split([len(each) for each in listed]) if listed else ())


def number(value: Tensor) -> Any:
    """A scalar as a float on the host. On a GPU it stays a tensor, since reading it would stall the queue."""
    return float(value) if value.is_cpu else value


def _moved(value: Any, device: torch.device, done: dict[int, Any]) -> Any:
    """`done` holds the tensors moved so far, so that what was shared is still shared."""
    if isinstance(value, Tensor):
        if id(value) not in done:
            plain, wanted = value.detach().to(device), value.requires_grad
            is_parameter = isinstance(value, nn.Parameter)
            done[id(value)] = nn.Parameter(plain, wanted) if is_parameter else plain.requires_grad_(wanted)
        return done[id(value)]
    if isinstance(value, nn.Module):
        twin = copy.copy(value)
        vars(twin).update(_moved(vars(value), device, done))
        return twin
    if is_dataclass(value) and not isinstance(value, type):
        parts = {part.name: getattr(value, part.name) for part in fields(value) if part.init}
        return replace(value, **_moved(parts, device, done))
    if isinstance(value, dict):
        entries = copy.copy(value)
        entries.update({key: _moved(item, device, done) for key, item in value.items()})
        return entries
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device, done) for item in value)
    return value
