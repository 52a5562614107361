"""Between a model's objects and JSON that refers to arrays. Only registered classes are ever built."""

import dataclasses
import math
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.labels import labels_from_json, labels_to_json
from kernwright.data.columns.schema import Schema
from kernwright.errors import InputError
from kernwright.expansions import CellExpansion, KernelExpansion
from kernwright.kernels.base import KERNELS, Kernel
from kernwright.model.file.migrations import migrated
from kernwright.runtime.records import RECORDS, record
from kernwright.solvers.base import SOLVERS, Solver
from kernwright.trees.forest import Bins, Forest

record("feature")(Feature)


class Encoder:
    """Turns objects into strict JSON, each non-primitive as `{tag: content}`, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._keys: dict[tuple[Any, ...], str] = {}
        self._alive: list[np.ndarray] = []  # An address identifies an array only while it lives.
        self._names = {cls: name for name, cls in RECORDS.items()}

    def __call__(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self(value.item())
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": repr(value)}
            case list() | range() | pd.Index():
                return [self(item) for item in value]
            case tuple():
                return {"tuple": self(list(value))}
            case dict() if all(isinstance(key, str) for key in value):
                return {"dict": self._each(value)}
            case dict():
                return {"pairs": self([list(pair) for pair in value.items()])}
            case Tensor():
                tag = "parameter" if isinstance(value, nn.Parameter) else "tensor"
                return {tag: self._store(value.detach().cpu().numpy())}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self._store(value)}
            case np.ndarray():
                return {"labels": labels_to_json(value)}
            case Schema():
                return {"schema": value.to_json()}
            case nn.ModuleList():
                return {"modules": self(list(value))}
            case Kernel():
                return {"kernel": [*self._named(value, KERNELS), self._each(_fitted_state(value))]}
            case Solver():
                return {"solver": self._named(value, SOLVERS)}
            case _ if type(value) in self._names:
                saved = (field for field in dataclasses.fields(value) if field.metadata.get("saved", True))
                fields = {field.name: getattr(value, field.name) for field in saved}
                return {"record": [self._names[type(value)], self._each(fields)]}
        raise InputError(
            f"A model file cannot hold a {type(value).__name__}: only numbers, text, tensors and kernels."
        )

    def _each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}

    def _named(self, value: Kernel | Solver, registry: dict[str, Any]) -> list[Any]:
        kind = type(value).__name__
        if "name" not in vars(type(value)) or value.name not in registry:
            raise InputError(
                f"{kind} cannot be saved without a name of its own: class {kind}(..., name='...')."
            )
        return [value.name, self._each(value.get_params(deep=False))]

    def _store(self, array: np.ndarray) -> str:
        """The key of `array`. Machines share their training rows, which are written once."""
        identity = (array.ctypes.data, array.shape, array.strides, array.dtype.str)
        if identity not in self._keys:
            self._alive.append(array)
            self._keys[identity] = key = str(len(self._keys))
            self.arrays[key] = np.asarray(array, order="C")
        return self._keys[identity]


def _fitted_state(kernel: Kernel) -> dict[str, Any]:
    """The attributes that end in an underscore, and every parameter and buffer that lies outside them."""
    attributes = {**vars(kernel), **dict(kernel.named_children())}
    state = {name: it for name, it in attributes.items() if name.endswith("_") and not name.startswith("_")}
    tensors = kernel.state_dict(keep_vars=True).items()
    return state | {path: tensor for path, tensor in tensors if path.split(".")[0] not in state}


def decode(value: Any, arrays: dict[str, np.ndarray], *, old: bool = False) -> Any:
    """Rebuild what `Encoder` wrote. The parts of an `old` file are migrated."""
    if isinstance(value, list):
        return [decode(item, arrays, old=old) for item in value]
    if not isinstance(value, dict):
        return value

    def each(values: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(item, arrays, old=old) for name, item in values.items()}

    [(tag, content)] = value.items()
    match tag:
        case "float":
            return float(content)
        case "tuple":
            return tuple(decode(content, arrays, old=old))
        case "dict":
            return each(content)
        case "pairs":
            return dict(decode(content, arrays, old=old))
        case "array":
            return arrays[content]
        case "tensor":
            return torch.from_numpy(arrays[content])
        case "parameter":
            return nn.Parameter(torch.from_numpy(arrays[content]), requires_grad=False)
        case "labels":
            return labels_from_json(content)
        case "schema":
            return Schema.from_json(content)
        case "modules":
            return nn.ModuleList(decode(content, arrays, old=old))
        case "solver" | "kernel" | "record":
            name, fields = content[0], {key: item for part in content[1:] for key, item in each(part).items()}
            return _built(tag, *migrated(tag, name, fields)) if old else _built(tag, name, fields)
    raise ValueError(f"unknown tag {tag!r}")


def check_fields(instance: Any) -> None:
    """Refuse a record whose fields are not of their declared types, or whose arrays would only broadcast."""
    for field in dataclasses.fields(instance):
        if not _is_a(getattr(instance, field.name), field.type):
            raise ValueError(f"{type(instance).__name__}.{field.name} has the wrong type")
    if isinstance(instance, Forest | Bins):
        lengths = {len(values) for values in vars(instance).values() if isinstance(values, np.ndarray)}
        if len(lengths) > 1:
            raise ValueError("its trees differ in shape")
    solved = isinstance(instance, KernelExpansion | CellExpansion)
    if solved and instance.dual_coef.shape[1:] != instance.intercept.shape:
        raise ValueError("its coefficients do not match its outputs")


def _is_a(value: Any, declared: Any) -> bool:
    origin, parts = get_origin(declared) or declared, get_args(declared)
    if origin in (Union, UnionType):
        return any(_is_a(value, part) for part in parts)
    if origin in (tuple, list):
        item = parts[0] if len(parts) == 1 or ... in parts else Any
        return isinstance(value, tuple | list) and all(_is_a(each, item) for each in value)
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    return isinstance(value, int | float if origin is float else origin)


def _built(tag: str, name: str, fields: dict[str, Any]) -> Any:
    registries: dict[str, Any] = {"solver": SOLVERS, "kernel": KERNELS, "record": RECORDS}
    registry, noun = registries[tag], "part" if tag == "record" else tag
    if name not in registry:
        raise InputError(
            f"it uses the {noun} {name!r}, which is unknown here. Import the module that defines it first, "
            "or upgrade kernwright."
        )
    if tag == "kernel":
        return _restored(registry[name], fields)
    built = registry[name](**fields)
    if tag == "record":
        check_fields(built)
    return built


def _restored(kind: type[Kernel], state: dict[str, Any]) -> Kernel:
    kernel = kind(**{key: state.pop(key) for key in kind._get_param_names() if key in state})
    for path, value in state.items():
        owner, _, name = path.rpartition(".")
        if name.startswith("_") and not isinstance(value, Tensor):
            raise ValueError(f"a kernel cannot hold {path!r}")
        setattr(kernel.get_submodule(owner), name, value)
    return kernel
