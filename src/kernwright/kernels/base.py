"""What every kernel shares: its name, its parameters, its encoding, and blocked evaluation."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from kernwright.errors import InputError
from kernwright.kernels.data import Data
from kernwright.kernels.dense import MAX_LEVELS, Dense
from kernwright.runtime.settings import Settings
from kernwright.runtime.threads import checkpoint
from kernwright.tables import Feature

KERNELS: dict[str, type["Kernel"]] = {}

TILE = 1 << 17  # Kernel values computed at once: the passes over them stay in the cache.
_EMBEDDED_CELLS = 1 << 19


def spans(n: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover range(n). An interrupted fit stops between them."""
    step = max(1, step)
    for start in range(0, n, step):
        checkpoint()
        yield slice(start, min(n, start + step))


class Kernel(Settings, nn.Module):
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
    #: Whether `forward` also takes float32 rows, which makes learning faster.
    single_precision: ClassVar[bool] = False
    #: Whether distance between embedded rows says how alike they are. Cells and local batches need it.
    spatial: ClassVar[bool] = True
    #: Whether `prepare` grows trees. They are grown again on every row, so no solve is shared with the scoring.
    grows_trees: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            cls.name = name
            KERNELS[name] = cls

    def prepare(self, data: Data) -> None:
        """Fit the encoding to the support rows, and create the parameters."""
        self.dense_ = Dense.fit(data)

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

    def trial(self) -> "tuple[Kernel, Tensor, Tensor] | None":
        """For a kernel that can memorize its labels: a copy built on fewer of the support rows.

        With it come the positions of those rows and of the others, on which the ridge is then chosen.
        """
        return None

    def refitted(self, data: Data) -> "Kernel":
        """The kernel to ship, given every row once the scoring is over: by default, this one."""
        return self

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
        step = max(64, _EMBEDDED_CELLS // max(1, 12 * x.shape[1]))
        first = self.embed(x[:step])
        if len(x) <= step:
            return first.to(dtype or first.dtype)
        z = first.new_empty((len(x), first.shape[1]), dtype=dtype)
        for rows in spans(len(x), step):
            z[rows] = self.embed(x[rows]) if rows.start else first
        return z

    @torch.no_grad()
    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """`forward` for any number of embedded rows, computed in tiles and stored as `dtype`."""
        out = torch.empty(len(a), len(b), dtype=dtype)
        for rows, columns in _tiles(len(a), len(b)):
            out[rows, columns] = self(a[rows], b[columns])
        return out

    def bind(self, centers: Tensor, coef: Tensor) -> Callable[[Tensor], Tensor]:
        """The function z -> K(z, centers) @ coef, which never holds K whole."""

        @torch.no_grad()
        def apply(z: Tensor) -> Tensor:
            out = coef.new_zeros(len(z), coef.shape[1])
            for rows, columns in _tiles(len(z), len(centers)):
                out[rows].addmm_(self(z[rows], centers[columns]), coef[columns])
            return out

        return apply

    def product(self, z: Tensor) -> Callable[[Tensor], Tensor]:
        """The function v -> K(z, z) @ v. K is symmetric, so only half of it is computed."""

        @torch.no_grad()
        def apply(v: Tensor) -> Tensor:
            out = torch.zeros_like(v)
            side = math.isqrt(TILE)
            for rows in spans(len(z), side):
                for columns in spans(rows.stop, side):
                    tile = self(z[rows], z[columns])
                    out[rows].addmm_(tile, v[columns])
                    if rows != columns:
                        out[columns].addmm_(tile.T, v[rows])
            return out

        return apply


def _tiles(n: int, m: int) -> Iterator[tuple[slice, slice]]:
    width = min(m, max(512, TILE // max(1, n)))
    for rows in spans(n, TILE // max(1, width)):
        for columns in spans(m, width):
            yield rows, columns
