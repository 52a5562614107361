"""An ONNX graph, written node by node. Arithmetic is written in PyTorch instead: see `tracing.py`."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

DOUBLE, FLOAT, INT64, STRING = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING
BOOL = TensorProto.BOOL
ML = "ai.onnx.ml"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. As a node's other input, a Python float is a float64 and an int an int64."""

    graph: "Graph"
    name: str
    fixed: bool = False  # Whether it follows from constants alone.

    def then(self, op: str, *inputs: Any, **attributes: Any) -> "Value":
        """Apply an operator whose first input is this."""
        return self.graph(op, self, *inputs, **attributes)

    def take(self, positions: Any, axis: int = 1) -> "Value":
        """Columns, or with `axis=0` rows. A single position drops the axis."""
        return self.then("Gather", positions, axis=axis)

    def to(self, kind: int = DOUBLE) -> "Value":
        return self.then("Cast", to=kind)

    def with_axis(self, axis: int = 1) -> "Value":
        return self.then("Unsqueeze", [axis])

    def look_up(self, keys: np.ndarray, codes: Iterable[int], default: int) -> "Value":
        """The code of each entry that is among the `keys`, and `default` for any other, as float64."""
        table = {"keys_tensor": numpy_helper.from_array(keys), "values_int64s": list(codes)}
        return self.then("LabelEncoder", domain=ML, default_int64=default, **table).to()

    def rows(self) -> "Value":
        """The length of the first axis, (1,)."""
        return self.then("Shape", end=1)


class Graph:
    """Nodes and constants. Calling it adds a node; an input that is no `Value` becomes a constant.

    Nodes on constants alone go in `ahead`, outside every loop, where a runtime computes them once on loading.
    """

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.ahead: dict[tuple[str, ...], tuple[NodeProto, list[Value]]] = {}
        self.texts: dict[str, np.ndarray] = {}  # For each column that is read by its words, its levels' keys.
        self.constants: dict[tuple[Any, ...], TensorProto] = {}
        self.size = 0  # Of the constants, in bytes.
        self._names = (f"{prefix}{number}" for number in count())

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        return self.several(1, op, *inputs, **attributes)[0]

    def several(self, outputs: int, op: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with several outputs."""
        given = [self.constant(each) for each in inputs]
        fixed, names = op != "Loop" and all(each.fixed for each in given), [each.name for each in given]
        values = [Value(self, next(self._names), fixed) for _ in range(outputs)]
        node = helper.make_node(op, names, [value.name for value in values], **attributes)
        if fixed:
            key = (op, *names, *(each.SerializeToString().hex() for each in node.attribute))
            return self.ahead.setdefault(key, (node, values))[1]
        self.nodes.append(node)
        return values

    def _fresh(self) -> Value:
        return Value(self, next(self._names))

    def constant(self, values: Any) -> Value:
        """Equal constants are stored once, as the training rows of several machines are."""
        if isinstance(values, Value):
            return values
        array = np.asarray(values.detach() if isinstance(values, Tensor) else values, order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.data
        key = (array.dtype, array.shape, hashlib.sha256(content).digest())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self._fresh().name)
            self.size += array.nbytes
        return Value(self, self.constants[key].name, fixed=True)

    def join(self, parts: list[Value], axis: int = 1) -> Value:
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=axis)

    def loop(self, times: Value, start: Value, step: Callable[[Value, Value], Value]) -> Value:
        """`start`, a float64 matrix, after each of `step(turn, matrix)`."""
        outer, self.nodes = self.nodes, []
        turn, going, before = self._fresh(), self._fresh(), self._fresh()
        after, still = step(turn, before), going.then("Identity")
        info = helper.make_tensor_value_info
        inputs = [
            info(turn.name, INT64, []),
            info(going.name, BOOL, []),
            info(before.name, DOUBLE, [None, None]),
        ]
        outputs = [info(still.name, BOOL, []), info(after.name, DOUBLE, [None, None])]
        body, self.nodes = helper.make_graph(self.nodes, "step", inputs, outputs), outer
        return self("Loop", times.then("Squeeze"), True, start, body=body)
