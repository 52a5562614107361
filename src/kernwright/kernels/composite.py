"""Kernels made of other kernels. An embedded row is its parts' embeddings, side by side."""

import copy
import math
import operator
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import torch
from pandas.api.types import is_list_like
from torch import Tensor, nn

from kernwright.data.columns.kinds import Feature
from kernwright.data.names import listing
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import KERNELS, Kernel, Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.gram import Gram
from kernwright.kernels.labels import narrowed


class Composite(Kernel):
    """A kernel whose values are a function, `combine`, of the values of copies of the `_given` kernels.

    A search reaches into the list `kernels` by position: `kernel__0__length_scale`.
    """

    def __init__(self, kernels: Sequence[Kernel | str] = ()) -> None:
        super().__init__()
        self.kernels = kernels

    def _given(self) -> Sequence[Kernel | str]:
        return self.kernels

    def combine(self, values: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def _view(self, data: Data) -> Data:
        """The rows as the parts see them."""
        return data

    def parts(self) -> list[Kernel]:
        """The kernels that it is made of."""
        if hasattr(self, "parts_"):
            return [part for part in self.parts_ if isinstance(part, Kernel)]
        return self._resolved()

    def _resolved(self) -> list[Kernel]:
        given, kind = self._given(), type(self).__name__
        if not isinstance(given, list | tuple) or not given:
            raise InputError(f"{kind} needs a list of at least one kernel, not {given!r}.")
        plain = {name: cls for name, cls in KERNELS.items() if not issubclass(cls, Composite)}
        for each in given:
            if not isinstance(each, Kernel) and not (isinstance(each, str) and each.lower() in plain):
                raise InputError(f"{kind} takes a Kernel or one of {', '.join(sorted(plain))}; not {each!r}.")
        return [plain[each.lower()]() if isinstance(each, str) else each for each in given]

    @property
    def tags(self) -> Tags:  # type: ignore[override]
        tags = [part.tags for part in self.parts()]
        return Tags(
            float32=all(each.float32 for each in tags),
            grows_trees=any(each.grows_trees for each in tags),
            extrapolates=any(each.extrapolates for each in tags),
            reads=tuple(role for each in tags for role in each.reads),
        )

    @property
    def spatial(self) -> bool:  # type: ignore[override]
        return all(part.spatial for part in self.parts())

    def prepare(self, data: Data) -> None:
        parts, view = [copy.deepcopy(part).double() for part in self._resolved()], self._view(data)
        for part in parts:
            part.prepare(view)
        self.adopt(parts, view.x)

    def adopt(self, parts: list[Kernel], x: Tensor) -> None:
        """Take prepared kernels as the parts. `x` holds a row or more, as the parts see them."""
        self.parts_ = nn.ModuleList(parts)
        self.probe_ = torch.zeros_like(x[:1])
        embedded = [part.embed_all(self.probe_) for part in parts]
        self.widths_ = [z.shape[1] for z in embedded]
        # Leaf indices are stored as floats beside the other embeddings, and cast back in `split`.
        self.types_ = [None if z.is_floating_point() else torch.zeros(1, dtype=z.dtype) for z in embedded]

    def fit(self, data: Data, schedule: Schedule) -> float:
        """If some parts have trees, fit only those: they memorize the rows, and would mislead the rest."""
        if not self.tags.grows_trees:
            return super().fit(data, schedule)
        ridges = [part.fit(self._view(data), schedule) for part in self.parts() if part.tags.grows_trees]
        self.adopt(self.parts(), self.probe_)
        return ridges[0]

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat([part.embed(x).to(x.dtype) for part in self.parts()], 1)

    def split(self, z: Tensor) -> list[Tensor]:
        """Each part's own columns of the embedded rows."""
        pieces = zip(z.split(self.widths_, 1), self.types_, strict=True)
        return [piece if like is None else piece.detach().to(like.dtype) for piece, like in pieces]

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        left = self.split(a)
        pieces = zip(self.parts(), left, left if a is b else self.split(b), strict=True)
        return self.combine([part(u, v).to(a.dtype) for part, u, v in pieces])

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        pieces = zip(self.parts(), self.split(z), strict=True)
        return self.combine([part.diagonal(u).to(z.dtype) for part, u in pieces])

    def penalty(self) -> Tensor:
        zero = self.probe_.new_zeros(())  # A part without a prior gives its 0 on the host.
        return torch.stack([zero + part.penalty().double() for part in self.parts()]).sum()

    def width(self, features: Sequence[Feature]) -> int:
        return sum(part.width(features) for part in self.parts())

    def remark(self) -> str:
        return "; ".join(filter(None, (part.remark() for part in self.parts())))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for k, each in enumerate(self.kernels if deep and isinstance(self.kernels, list | tuple) else ()):
            if isinstance(each, Kernel):
                params |= {f"{k}__{key}": value for key, value in each.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        positional = [key for key in params if key[0].isdigit() and key in self.get_params()]
        nested = {key: params.pop(key) for key in positional}
        super().set_params(**params)
        for key, value in nested.items():
            position, _, inner = key.partition("__")
            self._resolved()[int(position)].set_params(**{inner: value})
        return self


class _SumGram(Gram):
    """Each part uses its own matrix-vector product, which for the leaf kernel is far cheaper than a block."""

    def _parts(self) -> list[Gram]:
        return list(map(Gram.of, self.kernel.parts(), self.kernel.split(self.z)))

    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        kernel, products = self.kernel, [part.times(coef) for part in self._parts()]
        return torch.no_grad()(lambda a: kernel.combine(list(map(operator.call, products, kernel.split(a)))))

    def product(self) -> Callable[[Tensor], Tensor]:
        products = [part.product() for part in self._parts()]
        return torch.no_grad()(lambda v: self.kernel.combine([apply(v) for apply in products]))


class Sum(Composite, name="sum"):
    """k = Σ_c w_c k_c, which `a + b` and `0.5 * a + b` also make. The weights are not learned.

    Parameters
    ----------
    kernels : sequence of kernels or names
    weights : sequence of float, optional
        Each above 0. Left out, all are 1.
    """

    _gram = _SumGram

    def __init__(self, kernels: Sequence[Kernel | str] = (), weights: Sequence[float] | None = None) -> None:
        super().__init__(kernels)
        self.weights = weights

    def prepare(self, data: Data) -> None:
        self.log_weights_ = self.positive("weights", torch.ones(len(self._resolved()))).requires_grad_(False)
        super().prepare(data)

    @staticmethod
    def of(given: list[Kernel], prepared: list[Kernel], weights: list[float], data: Data) -> "Sum":
        """The sum of the `given` kernels, whose copies were `prepared` already on rows like `data`."""
        kernel = Sum(given, weights)
        kernel.log_weights_ = kernel.positive("weights", torch.ones(len(given)))
        kernel.adopt(prepared, data.x)
        return kernel

    def coefficients(self) -> Tensor:
        """The weights w."""
        return self.log_weights_.exp()

    def combine(self, values: list[Tensor]) -> Tensor:
        terms = [weight * value for weight, value in zip(self.coefficients(), values, strict=True)]
        return sum(terms[1:], terms[0])


class Mixture(Sum, name="mixture"):
    """k = Σ_c w_c k_c with w on the simplex, learned on the support rows together with the parts.

    Parameters
    ----------
    kernels : sequence of kernels or names
    weights : sequence of float, optional
        Each above 0; they are divided by their sum. Left out, they are learned.
    learn : bool
        Take given `weights` only as the starting point.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel | str] = (),
        weights: Sequence[float] | None = None,
        *,
        learn: bool = False,
    ) -> None:
        super().__init__(kernels, weights)
        self.learn = learn

    def prepare(self, data: Data) -> None:
        super().prepare(data)
        x = data.sample(256).x
        with torch.no_grad():  # Each part starts with an equal share of the variance, whatever its scale.
            sizes = torch.stack([part.diagonal(part.embed_all(x)).mean().double() for part in self.parts()])
        self.log_weights_ = self.positive("weights", 1 / torch.where(sizes > 0, sizes, 1.0))

    def coefficients(self) -> Tensor:
        return self.log_weights_.softmax(0)

    def remark(self) -> str:
        shares = zip(self.parts(), self.coefficients().tolist(), strict=True)
        mix = " + ".join(f"{weight:.2f} {part.name}" for part, weight in shares)
        return "; ".join(filter(None, [mix, super().remark()]))


class Product(Composite, name="product"):
    """k = Π_c k_c, which `a * b` also makes: rows are alike only if every part finds them so.

    Parameters
    ----------
    kernels : sequence of kernels or names
    """

    def combine(self, values: list[Tensor]) -> Tensor:
        return math.prod(values[1:], start=values[0])


class Columns(Composite, name="columns"):
    """A kernel that sees only some of the columns.

    Parameters
    ----------
    kernel : Kernel or name
    columns : name or sequence of names
        For an array, positions. A date includes its cyclic features.
    """

    def __init__(self, kernel: Kernel | str = "rbf", columns: str | int | Sequence[str | int] = ()) -> None:
        super().__init__()
        self.kernel = kernel
        self.columns = columns

    def _given(self) -> Sequence[Kernel | str]:
        return [self.kernel]

    def _chosen(self, features: Sequence[Feature]) -> list[int]:
        columns: Any = self.columns
        return features_of(features, list(columns) if is_list_like(columns) else [columns])

    def prepare(self, data: Data) -> None:
        self.features_ = torch.tensor(self._chosen(data.features))
        super().prepare(data)

    def _view(self, data: Data) -> Data:
        chosen = self.features_.tolist()
        signs = data.task.monotone and tuple(data.task.monotone[j] for j in chosen)
        return narrowed(data, chosen, signs)

    def embed(self, x: Tensor) -> Tensor:
        return super().embed(x[:, self.features_])

    def combine(self, values: list[Tensor]) -> Tensor:
        return values[0]

    def width(self, features: Sequence[Feature]) -> int:
        return super().width([features[j] for j in self._chosen(features)])


def features_of(features: Sequence[Feature], columns: Sequence[Any]) -> list[int]:
    """The positions of the features that come from `columns`. An array's column j is called xj."""
    known = list(dict.fromkeys(feature.column for feature in features))
    names = [f"x{c}" if isinstance(c, Integral) and str(c) not in known else str(c) for c in columns]
    if not names:
        raise InputError(f"Name at least one column for the kernel, from {listing(known)}.")
    for column, name in zip(columns, names, strict=True):
        if name not in known:
            raise InputError(
                f"The kernel asks for the column {column!r}, which is absent, ignored or constant. "
                f"The columns in use are {listing(known)}."
            )
    return [j for j, feature in enumerate(features) if feature.column in names]
