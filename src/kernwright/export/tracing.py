"""Recording PyTorch code as ONNX, so that each formula is written once.

A `Traced` tensor stands for a value in a graph. It holds zeros of that value's shape, and one row if the
number of rows is open. Each PyTorch operation on it runs on those zeros, which gives the result's shape, and
adds its nodes to the graph. So code that runs on a GPU without reading any value can be traced, if `_RULES`
has its operations. In the graph every such value is float64, with 0 and 1 for false and true.

Writing in place to a part of a tensor does not reach the whole. `file.py` refuses a graph that this spoils.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.export.graph import BOOL, INT64, Graph, Value
from kernwright.linalg.neighbours import squared_distances

_FACTS = {"shape", "dtype", "device", "dim", "ndim", "len", "requires_grad", "is_floating_point"}
_LARGEST = float(np.finfo(np.float64).max)
_VALUES_AT_ONCE = 1 << 19


class Traced(Tensor):
    """A tensor whose operations are added to the graph of its `value`."""

    value: Value
    is_cpu = False  # That keeps kernels off their compiled loop.

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        called = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        name, kwargs = called.strip("_"), kwargs or {}
        like = Tensor.__torch_function__(func, (), args, kwargs)
        if name in _FACTS or (name == "expand_as" and not isinstance(args[0], Traced)):
            return like
        if name not in _RULES:
            raise InputError(f"The model cannot be exported to ONNX: PyTorch's {name} has no rule there.")
        found = _RULES[name](*args, **kwargs)
        if called in (f"{name}_", "__setitem__"):  # In place.
            args[0].value = _value(found)
            return args[0]
        if isinstance(like, tuple):
            return tuple(map(_standing_for, found, like))
        # A view of the whole must be the tensor itself, or what is done to it in place would be lost.
        whole = name == "getitem" and found is getattr(args[0], "value", None)
        return args[0] if whole else _standing_for(found, like)


def traced(value: Value, *width: int, rows: int = 1) -> Traced:
    """Stand for a `value` of shape (rows, *width)."""
    return _standing_for(value, torch.empty(rows, *width, dtype=torch.float64))


def stored(graph: Graph, values: Tensor) -> Traced:
    """Stand for a constant. What follows from it is computed when the file is loaded, and is not stored."""
    return _standing_for(graph.constant(values.double()), values)


def value_of(x: Tensor) -> Value:
    """What a tensor that was computed from traced ones stands for."""
    assert isinstance(x, Traced)
    return x.value


def in_blocks(x: Tensor, function: Callable[[Tensor], Tensor], *, held: int, width: int) -> Traced:
    """`function(x)`, (n, width), for a few rows at a time. It holds `held` values for each row."""
    graph, size = value_of(x).graph, max(32, _VALUES_AT_ONCE // max(1, held))

    def step(turn: Value, done: Value) -> Value:
        start = turn.then("Mul", [size])
        rows = value_of(x).then("Slice", start, start.then("Add", size), [0])
        return graph.join([done, value_of(function(traced(rows, x.shape[1])))], 0)

    turns = value_of(x).rows().then("Add", size - 1).then("Div", size)
    return traced(graph.loop(turns, graph.constant(np.zeros((0, width))), step), width)


def _standing_for(found: Value | Tensor, like: Tensor) -> Traced:
    made = torch.zeros(like.shape, dtype=like.dtype).as_subclass(Traced)
    made.value = _value(found)
    return made


def _value(operand: Any) -> Any:
    """An operand as a node takes it."""
    if isinstance(operand, Traced):
        return operand.value
    return operand if isinstance(operand, Value) else torch.as_tensor(operand, dtype=torch.float64)


def _node(op: str, *operands: Any, **attributes: Any) -> Value:
    inputs = [_value(each) for each in operands]
    return next(each for each in inputs if isinstance(each, Value)).graph(op, *inputs, **attributes)


def _test(op: str, *operands: Any) -> Value:
    return _node(op, *operands).to()


def _reduce(op: str, x: Traced, dim: int, keepdim: bool = False) -> Value:
    return x.value.then(op, [dim], keepdims=int(keepdim))


def _norm(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    return x.square().sum(dim, keepdim).sqrt()


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Value:
    raised = _value(x) if min is None else _node("Max", x, min)
    return raised if max is None else _node("Min", raised, max)


def _nan_to_num(x: Traced, nan: float = 0.0, posinf: float = _LARGEST, neginf: float = -_LARGEST) -> Value:
    found = _node("Where", x.value.then("IsNaN"), nan, x)
    for infinity, instead in ((math.inf, posinf), (-math.inf, neginf)):
        found = _node("Where", x.value.then("Equal", infinity), instead, found)
    return found


def _where(condition: Any, chosen: Any, other: Any) -> Value:
    if condition.dtype != torch.bool:  # The method takes its condition second.
        condition, chosen = chosen, condition
    return _node("Where", condition.value.to(BOOL), chosen, other)


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Value:
    return _node("Concat", *([part for part in parts if part.shape[dim]] or parts), axis=dim)


def _new(number: float, like: Traced, *shape: Any) -> Value:
    """Filled with `number`. Asked for `len(like)` rows, it has as many as `like` has when the graph runs."""
    graph = like.value.graph
    if shape == ((),):
        return graph.constant(number)
    rows = like.value.rows() if shape[0] == len(like) else graph.constant([shape[0]])
    return graph("Expand", number, graph.join([rows, *(graph.constant([it]) for it in shape[1:])], 0))


def _select(value: Value, axis: int, size: int, chosen: Any) -> Value:
    """Index an axis of that `size` by a number, a slice or positions. Taking all of it leaves it open."""
    positions = np.arange(size)[np.asarray(chosen) if isinstance(chosen, Tensor) else chosen]
    if positions.ndim == 0 or not len(positions) or (np.diff(positions) != 1).any():
        return value.take(positions, axis)
    start, count = positions[0], len(positions)
    return value if count == size else value.then("Slice", [start], [start + count], [axis])


def _index_select(x: Traced, dim: int, index: Any) -> Value:
    return _select(x.value, dim, x.shape[dim], index)


def _getitem(x: Any, key: Any) -> Value:
    keys = key if isinstance(key, tuple) else (key,)
    if isinstance(keys[0], Traced):  # A look-up in a table.
        flat = keys[0]
        for size, each in zip(x.shape[1:], keys[1:], strict=False):
            flat = flat * size + each
        table = x if len(keys) == 1 else x.flatten(0, len(keys) - 1)
        return flat.value.graph("Gather", _value(table), flat.value.to(INT64))
    value, axis, sizes = x.value, 0, iter(x.shape)
    for each in keys:
        value = value.with_axis(axis) if each is None else _select(value, axis, next(sizes), each)
        axis += not isinstance(each, int)
    return value


def _set_columns(x: Traced, key: tuple[slice, Any], columns: Tensor) -> Tensor:
    """`x[:, chosen] = columns`."""
    order = torch.arange(x.shape[1])
    order[key[1]] = x.shape[1] + torch.arange(columns.shape[1])
    return torch.cat([x, columns], 1)[:, order]


def _split(how: Callable[..., Any], x: Traced, sections: Any, dim: int = 0) -> list[Value]:
    return [_index_select(x, dim, part) for part in how(torch.arange(x.shape[dim]), sections)]


def _gather(x: Any, dim: int, index: Tensor) -> Value:
    if isinstance(index, Traced):
        return _node("GatherElements", x, index.value.to(INT64), axis=dim)
    return _index_select(x, dim, index[0])  # An index that is known is the same for every row.


def _scatter_add(x: Traced, dim: int, index: Tensor, values: Tensor) -> Tensor:
    """Along the columns, by an index that is the same for every row."""
    return x + values @ (stored(x.value.graph, index[0, :, None]) == torch.arange(x.shape[1])).double()


def _topk(x: Traced, count: int, *, largest: bool) -> list[Value]:
    values, places = x.value.graph.several(2, "TopK", x.value, [count], largest=int(largest))
    return [values, places.to()]


def _searchsorted(table: Tensor, values: Traced, *, right: bool = False) -> Tensor:
    """By bisection, since ONNX has no sorted search."""
    found, length = torch.zeros_like(values), table.shape[-1]
    for power in reversed(range(length.bit_length())):
        tried = (found + 2**power).clamp(max=length)
        bar = table.gather(-1, (tried - 1).long())
        found = torch.where(values >= bar if right else values > bar, tried, found)
    return found


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


_OPERATORS = {
    "and": "Mul",
    "div": "Div",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "mm": "MatMul",
    "mul": "Mul",
    "or": "Max",
    "pow": "Pow",
    "T": "Transpose",
}
_FUNCTIONS = ("abs", "exp", "floor", "log", "neg", "relu", "sign", "sin", "sqrt", "tanh")
_TESTS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax"}

#: By PyTorch's name for it, an operation as a node or in terms of other operations.
_RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_node, op) for name, op in _OPERATORS.items()},
    **{name: partial(_node, name.title()) for name in _FUNCTIONS},
    **{name: partial(_test, op) for name, op in _TESTS.items()},
    **{name: partial(_reduce, op) for name, op in _REDUCTIONS.items()},
    **dict.fromkeys(("contiguous", "detach", "double", "long", "to"), lambda x, *_: x),
    # Arithmetic. Runtimes lack Cos and Asinh in float64.
    "add": lambda a, b, alpha=1: _node("Add", a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: _node("Sub", a, _scaled(b, alpha)),
    "rsub": lambda a, b: _node("Sub", b, a),
    "rdiv": lambda a, b: _node("Div", b, a),
    "addcmul": lambda x, a, b: x + a * b,
    "addmm": lambda x, a, b, alpha=1: x + a @ _scaled(b, alpha),
    **dict.fromkeys(("mod", "remainder"), lambda a, b: a - (a / b).floor() * b),
    "lerp": lambda a, b, share: a + (b - a) * share,
    "square": lambda x: x * x,
    "exp2": lambda x: (x * math.log(2)).exp(),
    "expm1": lambda x: x.exp() - 1,
    "log2": lambda x: x.log() * (1 / math.log(2)),
    "log1p": lambda x: (x + 1).log(),
    "cos": lambda x: (x + math.pi / 2).sin(),
    "asinh": lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    "round": lambda x, decimals=0: _node("Div", _node("Round", x * 10.0**decimals), 10.0**decimals),
    "cumsum": lambda x, dim: x.value.then("CumSum", dim),
    "softmax": lambda x, dim: _node("Softmax", x, axis=dim),
    "norm": lambda x, dim, keepdim=False, **_: _norm(x, dim, keepdim),
    "linalg_vector_norm": _norm,
    "cdist": lambda a, b, **_: squared_distances(a, b).clamp(min=0).sqrt(),
    # Choices.
    "isnan": partial(_test, "IsNaN"),
    "invert": lambda x: _node("Sub", 1, x),
    "where": _where,
    "threshold": lambda x, bar, other: torch.where(x > bar, x, other),
    "clamp": _clamp,
    "clip": _clamp,
    "nan_to_num": _nan_to_num,
    "argmax": lambda x, dim: _node("ArgMax", x, axis=dim, keepdims=0).to(),
    "topk": _topk,
    "searchsorted": _searchsorted,
    # Shapes and positions.
    "new_zeros": partial(_new, 0.0),
    "new_ones": partial(_new, 1.0),
    "new_tensor": lambda x, values: x.value.graph.constant(np.asarray(values, np.float64)),
    "zeros_like": lambda x: x.value.graph("Expand", 0.0, x.value.then("Shape")),
    "ones_like": lambda x: x.value.graph("Expand", 1.0, x.value.then("Shape")),
    "cat": _cat,
    "stack": lambda parts, dim=0: _node("Concat", *(it.value.with_axis(dim) for it in parts), axis=dim),
    "flatten": lambda x, start: x.value.then("Reshape", [0] * start + [-1]),
    "diagonal": lambda x: _node("Mul", x, x.value.then("EyeLike")).then("ReduceSum", [1], keepdims=0),
    "getitem": _getitem,
    "setitem": _set_columns,
    "index_copy": lambda x, dim, index, columns: _set_columns(x, (slice(None), index), columns),
    "index_select": _index_select,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "split": partial(_split, torch.split),
    "tensor_split": partial(_split, torch.tensor_split),
    "unbind": lambda x, dim: [_index_select(x, dim, k) for k in range(x.shape[dim])],
}
