"""What a kernel is: a formula on encoded rows, and a way to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.descent import Schedule, descend
from kernwright.kernels.encoding import MAX_LEVELS, Dense
from kernwright.kernels.gram import Gram
from kernwright.linalg.tiles import shared_out, spans, tile_shape
from kernwright.runtime.device import HOST, current, tile
from kernwright.runtime.parameters import Parameters

KERNELS: dict[str, type["Kernel"]] = {}

_EMBEDDED_CELLS = 1 << 19


@dataclass(frozen=True)
class Tags:
    """Facts about a kernel's formula that a fit must allow for."""

    float32: bool = False  # `forward` also takes float32 rows, which makes learning faster.
    grows_trees: bool = False  # It can memorize its labels, so other rows must choose its ridge.
    extrapolates: bool = False  # It carries trends past the training rows.
    unbounded: bool = False  # Its embedding goes on past the training rows, so its posterior doubts them.
    overshoots: bool = False  # An odd row can carry its fit far past every target.
    reads: tuple[str, ...] = ()  # The roles of the features whose texts or vectors it reads.


class Kernel(Parameters, nn.Module):
    """A similarity between rows. Subclass it with a `name`, and write `forward`.

    The constructor only stores its arguments. `prepare` sets whatever depends on the rows, in attributes
    that end in an underscore; parameters that require a gradient are then learned on support rows.

    Examples
    --------
    >>> class Cauchy(Kernel, name="cauchy"):
    ...     def forward(self, a, b):
    ...         return 1 / (1 + torch.cdist(a, b) ** 2)
    """

    name: ClassVar[str] = "kernel"
    tags: ClassVar[Tags] = Tags()
    #: Whether distance between embedded rows says how alike they are. Cells and local batches need it.
    spatial: ClassVar[bool] = True
    #: Whether it computes in PyTorch alone, wherever its tensors lie, and so may run on a GPU. A subclass
    #: from outside this package does not inherit it, and stays on the host unless it sets this itself.
    portable: ClassVar[bool] = True
    _gram: ClassVar[type[Gram]] = Gram

    def __init__(self) -> None:
        super().__init__()

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "portable" not in vars(cls) and not cls.__module__.startswith("kernwright."):
            cls.portable = False
        if name is not None:
            cls.name = name
            KERNELS[name] = cls

    def __add__(self, other: "Kernel") -> "Kernel":
        if not isinstance(other, Kernel):
            return NotImplemented
        (left, u), (right, v) = _terms(self), _terms(other)
        return _built("sum", [*left, *right], None if {*u, *v} == {1} else [*u, *v])

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return _built("product", [self, other])
        if not isinstance(other, Real):
            return NotImplemented
        if not 0 < other < math.inf:
            raise InputError(f"A kernel can be multiplied only by a finite number above 0, not {other!r}.")
        kernels, weights = _terms(self)
        return _built("sum", kernels, [float(other) * weight for weight in weights])

    __rmul__ = __mul__

    def prepare(self, data: Data) -> None:
        """Fit the encoding to the support rows, and create the parameters."""
        self.dense_ = Dense.fit(data)

    def fit(self, data: Data, schedule: Schedule) -> float:
        """Learn the prepared kernel on the support rows, and return its ridge: by default, by `descend`."""
        return descend(self, data, schedule, device_for(self))

    def embed(self, x: Tensor) -> Tensor:
        """Encoded rows (n, d) to the rows that `forward` compares (n, e): by default, plain vectors."""
        return self.dense_(x)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """The block k(a_i, b_j), (n, m), of embedded rows a (n, e) and b (m, e)."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(a, b).")

    def penalty(self) -> Tensor:
        """Minus the log prior of the parameters."""
        return torch.zeros(())

    def width(self, features: Sequence[Feature]) -> int:
        """About how many float64 values an embedded row takes, for planning memory before `prepare`."""
        return sum(min(feature.levels, MAX_LEVELS) or 1 for feature in features)

    def remark(self) -> str:
        """What the ledger should say about the learned kernel, such as the period that it found."""
        return ""

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        """k(z_i, z_i), (n,)."""
        return torch.cat([self(part, part).diagonal() for part in z.split(64)])

    def positive(self, name: str, start: float | Tensor) -> nn.Parameter:
        """The logarithm of the constructor's argument `name`, as a parameter shaped like `start`.

        An argument left as None starts at `start` and is learned. A given one stays, unless `self.learn`.
        """
        given = getattr(self, name)
        value = torch.as_tensor(start, dtype=torch.float64)
        if given is not None:
            wanted = "a number above 0" + (f", or {len(value)} of them" if value.ndim else "")
            fault = InputError(f"{type(self).__name__}'s {name} must be {wanted}, not {given!r}.")
            try:
                value = torch.as_tensor(given, dtype=torch.float64).expand_as(value)
            except (TypeError, ValueError, RuntimeError):
                raise fault from None
            if not ((value > 0) & (value < math.inf)).all():
                raise fault
        return nn.Parameter(value.log(), requires_grad=given is None or bool(getattr(self, "learn", False)))

    @torch.no_grad()
    def embed_all(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """`embed` for any number of rows, without holding their wider encoding whole."""
        step = max(64, tile(x, _EMBEDDED_CELLS) // max(1, 12 * x.shape[1]))
        first = self.embed(x[:step])
        if len(x) <= step:
            return first.to(dtype or first.dtype)
        z = first.new_empty((len(x), first.shape[1]), dtype=dtype)
        for rows in spans(len(x), step):
            z[rows] = self.embed(x[rows]) if rows.start else first
        return z

    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """`forward` for any number of embedded rows, in tiles, as `dtype`."""
        out = torch.empty(len(a), len(b), dtype=dtype, device=a.device)
        height, width = tile_shape(a, b)

        def fill(rows: slice) -> None:
            for columns in spans(len(b), width):
                out[rows, columns] = self(a[rows], b[columns])

        shared_out(fill, spans(len(a), height), a, b)
        return out


def device_for(kernel: Kernel) -> torch.device:
    """Where `kernel` computes in this fit or prediction. One part that cannot move keeps it on the host."""
    if (device := current()) == HOST:
        return device
    return device if all(part.portable and not part.tags.grows_trees for part in within(kernel)) else HOST


def within(kernel: Kernel) -> list[Kernel]:
    """The kernel, and every kernel that it is made of."""
    return [part for part in kernel.modules() if isinstance(part, Kernel)]


def zeros(*shape: int) -> nn.Parameter:
    """A parameter that starts at 0, the centre of its prior."""
    return nn.Parameter(torch.zeros(shape, dtype=torch.float64))


def _built(name: str, *arguments: Any) -> Kernel:
    """A composite, found by name because its module imports this one."""
    return KERNELS[name](*arguments)


def _terms(kernel: Kernel) -> tuple[list[Any], list[float]]:
    """A kernel as the kernels and the weights of a sum."""
    if type(kernel) is not KERNELS["sum"]:
        return [kernel], [1.0]
    params = kernel.get_params(deep=False)
    kernels, weights = list(params["kernels"]), params["weights"]
    return kernels, [1.0] * len(kernels) if weights is None else list(weights)
