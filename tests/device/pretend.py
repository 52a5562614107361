"""A pretend GPU. It computes on the CPU, refuses what CUDA refuses, and counts what crosses to the host.

Its tensors wrap CPU tensors and claim PyTorch's "lazy" device, whose own backend is never started. The
private-use device would serve too, but it must be registered before a process's first backward pass, and
then stays the accelerator of every later test.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE = torch.device("lazy", 0)

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# CUDA takes a host tensor of no dimensions as a number in elementwise operations, but not in all of them.
_FILLING = {aten.fill_, aten.masked_fill, aten.masked_fill_}
_NO_HOST_SCALARS = {aten.addcmul, aten.addcmul_, aten.addcdiv, aten.addcdiv_, aten.clamp, aten.clamp_}
# These wait for the device, to learn a value or the size of their answer.
_WAITING = {
    *(aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive),
}
_FLOATS_ONLY = {aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.mv, aten.addmv, aten.dot}


@dataclass
class Traffic:
    uploads: int = 0
    downloads: int = 0
    waits: int = 0  # For a single number, such as a flag.
    largest: int = 0  # The most values in one tensor.
    calls: Counter = field(default_factory=Counter)
    batched: Counter = field(default_factory=Counter)  # Matrices that went through calls on stacks.
    precisions: set = field(default_factory=set)  # Of float32 products.

    @property
    def transfers(self):
        return self.uploads + self.downloads


_traffic = Traffic()
_counting = threading.Lock()


def operations():
    """How many the device has run since the last watch began or ended."""
    return _traffic.calls.total()


@contextmanager
def watched():
    global _traffic
    _traffic = Traffic()
    try:
        yield _traffic
    finally:
        _traffic = Traffic()


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        shape = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(cls, held.shape, **shape, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    def __repr__(self):
        return f"Pretend({self.held})"

    def __reduce_ex__(self, protocol):
        raise TypeError("A tensor on the device was pickled.")

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update({name: value for name, value in vars(self).items() if name != "held"})
        return memo.setdefault(id(self), twin)

    def numpy(self, **_):
        raise TypeError("can't convert a device tensor to numpy. Use Tensor.cpu() first.")

    def tolist(self):
        return self.detach().cpu().tolist()

    def new_tensor(self, values, **options):
        return torch.tensor(values, **{"dtype": self.dtype, **options}).to(DEVICE)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        target = kwargs.get("device") or DEVICE
        with _counting:
            _judge(func, args, kwargs, target)
        inner, options = tree_map(lambda each: each.held if isinstance(each, cls) else each, (args, kwargs))
        out = func(*inner, **options | ({"device": "cpu"} if "device" in options else {}))
        if func._schema.is_mutable:
            return _written(func, args, kwargs, out)
        if target.type == "cpu":
            return out
        return tree_map(lambda each: _wrapped(each) if isinstance(each, torch.Tensor) else each, out)


def _wrapped(held):
    _traffic.largest = max(_traffic.largest, held.numel())
    return Pretend(held)


def _written(func, args, kwargs, out):
    """The arguments that an operation wrote into. One that was resized must show its new shape."""
    outs = [kwargs[each.name] for each in func._schema.arguments if each.is_out] or [args[0]]
    for each in outs:
        if isinstance(each, Pretend) and (each.shape, each.stride()) != (each.held.shape, each.held.stride()):
            each.data = Pretend(each.held)
    return None if out is None else outs[0] if len(outs) == 1 else tuple(outs)


def _judge(func, args, kwargs, target):
    op, leaves = func.overloadpacket, tree_leaves((args, kwargs))
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    on_host = [each for each in tensors if not isinstance(each, Pretend)]
    _traffic.calls[op.__name__] += 1
    if tensors[0].ndim == 3:
        _traffic.batched[op.__name__] += len(tensors[0])
    if any(isinstance(each, torch.Generator) for each in leaves):
        raise RuntimeError(f"{func}: expected a generator of the device, but found one of the host.")
    if op in _FLOATS_ONLY and not tensors[0].is_floating_point():
        raise RuntimeError(f"{func} is not implemented for {tensors[0].dtype} on the device.")
    if op in _FLOATS_ONLY and tensors[0].dtype == torch.float32:
        _traffic.precisions.add(torch.backends.cuda.matmul.fp32_precision)
    _traffic.waits += op in _WAITING
    if target.type == "cpu":
        _traffic.downloads += op is aten._to_copy
    elif op is aten.copy_:
        _traffic.downloads += not isinstance(args[0], Pretend)
        _traffic.uploads += not isinstance(args[1], Pretend)
    elif op in _INDEXING and isinstance(args[0], Pretend):
        indices = [index for index in args[1] if index is not None]
        _traffic.uploads += sum(not isinstance(index, Pretend) for index in indices)
        _traffic.waits += any(isinstance(index, Pretend) and index.dtype == torch.bool for index in indices)
        if op is not aten.index and not isinstance(args[2], Pretend) and args[2].ndim:
            raise _mixed(func)
    elif on_host:
        elementwise = (torch.Tag.pointwise in func.tags or op in _FILLING) and op not in _NO_HOST_SCALARS
        writes_host = func._schema.is_mutable and not isinstance(kwargs.get("out", args[0]), Pretend)
        if writes_host or not elementwise or any(each.ndim for each in on_host):
            raise _mixed(func)


def _mixed(func):
    return RuntimeError(f"{func}: expected all tensors to be on the same device, but found the host too.")


def _empty(size, *, dtype=None, memory_format=None, **_):
    return _poisoned(torch.empty(size, dtype=dtype, memory_format=memory_format))


def _empty_strided(size, stride, *, dtype=None, **_):
    return _poisoned(torch.empty_strided(size, stride, dtype=dtype))


def _poisoned(held):
    """Fresh memory on a GPU holds what was last there, and not the zeros that the host often gives."""
    return _wrapped(held.fill_(torch.nan) if held.is_floating_point() else held)


@contextmanager
def installed():
    """Let `.to(DEVICE)` and `device=DEVICE` make pretend tensors."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("empty.memory_format", _empty, "Lazy")
        library.impl("empty_strided", _empty_strided, "Lazy")
        yield
