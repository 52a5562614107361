"""What every kernel shares: its name, its parameters, its encoding, and blocked evaluation."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.encodings.dense import MAX_LEVELS, Dense
from kernwright.kernels.labels import fingerprints, overlaps, watched
from kernwright.runtime.device import HOST, current, tile
from kernwright.runtime.settings import Settings
from kernwright.runtime.threads import checkpoint, run_tasks

T = TypeVar("T")

KERNELS: dict[str, type["Kernel"]] = {}

TILE = 1 << 17  # Kernel values computed at once: the passes over them stay in the cache.
_SHARED_FROM = 8 * TILE  # Fewer values are not worth starting threads for.
_EMBEDDED_CELLS = 1 << 19
_REMEMBERED_ROWS = 4096


def spans(n: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover range(n). An interrupted fit stops between them."""
    step = max(1, step)
    for start in range(0, n, step):
        checkpoint()
        yield slice(start, min(n, start + step))


def shared_out(work: Callable[[slice], T], parts: Iterable[slice], a: Tensor, b: Tensor) -> list[T]:
    """`work` on each part of the block of rows `a` and `b`, without gradients.

    A large block's parts go to a thread each, since one tile is too small to keep several busy.
    """
    tasks = [partial(torch.no_grad()(work), part) for part in parts]
    threaded = a.is_cpu and len(a) * len(b) >= _SHARED_FROM and min(len(tasks), torch.get_num_threads()) > 1
    return run_tasks(tasks) if threaded else [task() for task in tasks]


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
    #: Whether `forward` is the plain product of embedded rows.
    plain_product: ClassVar[bool] = False
    #: Whether `prepare` grows trees. They are regrown on every row, so the scoring's solve is not reused.
    grows_trees: ClassVar[bool] = False
    #: Whether it carries trends past the training rows. Leaving a row out tests only filling in between them.
    extrapolates: ClassVar[bool] = False
    #: Whether it computes in PyTorch alone, wherever its tensors lie, and so may run on a GPU. A subclass
    #: from outside this package does not inherit it, and stays on the host unless it sets this itself.
    portable: ClassVar[bool] = True
    #: Whether the fit learns its parameters and ridge by gradient steps. If not, it calls `settle`.
    descends: ClassVar[bool] = True
    #: Whether an odd row can carry its fit far past every target. A regression is then held near them.
    overshoots: ClassVar[bool] = False
    #: Whether it stands for a naive forecast, which costs nothing and is scored on every row.
    reference: ClassVar[bool] = False
    #: The roles of the features whose texts or vectors it reads.
    reads: ClassVar[tuple[str, ...]] = ()
    #: The solver that "auto" means for it at any size, if there is one, and the one for monotone columns.
    suited_solver: ClassVar[str] = ""
    monotone_solver: ClassVar[str] = ""
    #: Hashes of the labelled rows that built the kernel, or of a sample of them. None if no label did.
    built_on_: Tensor | None = None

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

    def parts(self) -> "list[Kernel]":
        """The kernels that a sum, a product or the like is made of."""
        return []

    def build(self, data: Data) -> None:
        """`prepare`, and record the rows if it read their labels or left parameters to be learned on them."""
        rows, reads = watched(data)
        self.prepare(rows)
        learns = any(parameter.requires_grad for parameter in self.parameters())
        self.built_on_ = fingerprints(data.sample(_REMEMBERED_ROWS)) if reads or learns else None

    def record_labels(self, data: Data) -> None:
        """Note that a kernel which is built from labels has now been built on these rows."""
        if self.built_on_ is not None:
            self.built_on_ = fingerprints(data.sample(_REMEMBERED_ROWS))

    def saw_labels(self, data: Data) -> bool:
        """Whether labels of these rows built the kernel, so that a score on them would flatter it."""
        return self.built_on_ is not None and overlaps(self.built_on_, fingerprints(data))

    def prepare(self, data: Data) -> None:
        """Fit the encoding to the support rows, and create the parameters."""
        self.dense_ = Dense.fit(data)

    def settle(self, data: Data, *, linked: bool) -> float:
        """For a kernel that does not descend: finish learning on the support rows, and return the ridge.

        `linked` says that the solves will go through the loss's link.
        """
        raise NotImplementedError(f"{type(self).__name__} does not descend, so it must define settle.")

    def first_ridge(self) -> float | None:
        """The ridge from which gradient steps start, if `prepare` found one."""
        return None

    def ridge_growth(self) -> float:
        """The most by which the ridge that a batch teaches is raised for a table larger than the batch."""
        return 1.0

    def wants_link(self, data: Data) -> bool:
        """Whether to solve through the link even where least squares would do, as it would for classes."""
        return False

    def embed(self, x: Tensor) -> Tensor:
        """Encoded rows (n, d) to the rows that `forward` compares (n, e): by default, plain vectors."""
        return self.dense_(x)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """The block k(a_i, b_j), (n, m), of embedded rows a (n, e) and b (m, e)."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(a, b).")

    def penalty(self) -> Tensor:
        """Minus the log prior of the parameters."""
        return torch.zeros(())

    def count_parameters(self, z: Tensor) -> int:
        """How many numbers the labels chose: those learned, and a tree kernel's leaves among the rows `z`."""
        leaves = sum(len(tree.unique()) for tree in z.T) if self.grows_trees else 0
        return leaves + sum(p.numel() for p in self.parameters() if p.requires_grad)

    def width(self, features: Sequence[Feature]) -> int:
        """About how many float64 values an embedded row takes, for planning memory before `prepare`."""
        return sum(min(feature.levels, MAX_LEVELS) or 1 for feature in features)

    def remark(self) -> str:
        """What the ledger should say about the learned kernel, such as the period that it found."""
        return ""

    def hurried(self, share: float) -> "Kernel":
        """This kernel, set to do about a `share` of the work that `prepare` would, if it can."""
        return self

    def unhurried(self) -> "Kernel":
        """The kernel to fit beside this one when there is time to spare: by default, the same again."""
        return self

    def trial(self) -> "tuple[Kernel, Tensor, Tensor] | None":
        """For a kernel that can memorize its labels: a copy built on fewer of the support rows.

        With it come the positions of those rows and of the others, on which the ridge is then chosen.
        """
        return None

    def without_rows(self) -> Self:
        """This kernel, before it is prepared, set for a model that will keep no training row."""
        return self

    def refitted(self, data: Data) -> "Kernel":
        """The kernel to ship, given every row once the scoring is over: by default, this one."""
        return self

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        """k(z_i, z_i), (n,)."""
        return torch.cat([self(part, part).diagonal() for part in z.split(64)])

    @torch.no_grad()
    def normalized(self, block: Tensor, z: Tensor, diagonal: Tensor) -> Tensor:
        """k(x, c) / √(k(x, x) k(c, c)), for the `block` of rows `z` against centers with that `diagonal`."""
        return block / (self.diagonal(z)[:, None] * diagonal).clamp(min=1e-300).sqrt()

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
        """`forward` for any number of embedded rows, computed in tiles and stored as `dtype`."""
        out = torch.empty(len(a), len(b), dtype=dtype, device=a.device)
        height, width = _tile_shape(a, b)

        def fill(rows: slice) -> None:
            for columns in spans(len(b), width):
                out[rows, columns] = self.rounded(a[rows], b[columns], dtype)

        shared_out(fill, spans(len(a), height), a, b)
        return out

    def blocks(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Callable[[slice, slice], Tensor]:
        """The function (rows, columns) -> `block` of a[rows] and b[columns], for taking many of them."""
        return lambda rows, columns: self.block(a[rows], b[columns], dtype)

    def rounded(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        """`forward`, for a block that will be stored as `dtype` and so may be computed as coarsely."""
        return self(a, b)

    def bind(self, centers: Tensor, coef: Tensor) -> Callable[[Tensor], Tensor]:
        """The function z -> K(z, centers) @ coef, which never holds K whole."""
        coef = coef.T.contiguous().T  # A product with a few columns is thrice as fast if each is one run.

        def apply(z: Tensor) -> Tensor:
            out, (height, width) = coef.new_zeros(len(z), coef.shape[1]), _tile_shape(z, centers)

            def fill(rows: slice) -> None:
                for columns in spans(len(centers), width):
                    out[rows].addmm_(self(z[rows], centers[columns]), coef[columns])

            shared_out(fill, spans(len(z), height), z, centers)
            return out

        return apply

    def product(self, z: Tensor) -> Callable[[Tensor], Tensor]:
        """The function v -> K(z, z) @ v."""
        return symmetric_product(lambda rows, columns: self(z[rows], z[columns]), z)


def symmetric_product(block: Callable[[slice, slice], Tensor], z: Tensor) -> Callable[[Tensor], Tensor]:
    """The function v -> K @ v, from the blocks of K between runs of the rows `z`. Only half is computed."""
    side = math.isqrt(tile(z, TILE))

    def add_up(v: Tensor, turn: slice) -> Tensor:
        out = torch.zeros_like(v)
        for rows in list(spans(len(z), side))[turn]:
            for columns in spans(rows.stop, side):
                values = block(rows, columns)
                out[rows].addmm_(values, v[columns])
                if rows != columns:
                    out[columns].addmm_(values.T, v[rows])
        return out

    def apply(v: Tensor) -> Tensor:
        count = torch.get_num_threads() if z.is_cpu else 1
        turns = [slice(first, None, count) for first in range(count)]
        return reduce(torch.add, shared_out(partial(add_up, v), turns, z, z))

    return apply


def device_for(kernel: Kernel) -> torch.device:
    """Where `kernel` computes in this fit or prediction. One part that cannot move keeps it on the host."""
    if (device := current()) == HOST:
        return device
    return device if all(part.portable and not part.grows_trees for part in within(kernel)) else HOST


def within(kernel: Kernel) -> list[Kernel]:
    """The kernel, and every kernel that it is made of."""
    return [part for part in kernel.modules() if isinstance(part, Kernel)]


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


def _tile_shape(a: Tensor, b: Tensor) -> tuple[int, int]:
    size = tile(a, TILE)
    width = min(len(b), max(512, size // max(1, len(a))))
    return size // max(1, width), width
