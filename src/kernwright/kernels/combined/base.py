"""What kernels made of other kernels share. An embedded row is its parts' embeddings, side by side."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import KERNELS, Kernel, Tags
from kernwright.kernels.descent import Schedule


class Composite(Kernel):
    """A kernel whose values are a function, `combine`, of the values of copies of the `_given` kernels."""

    def _given(self) -> Sequence[Kernel | str]:
        raise NotImplementedError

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


class Several(Composite):
    """A composite of a list, `kernels`. A search reaches into it by position: `kernel__0__length_scale`."""

    kernels: Sequence[Kernel | str]

    def _given(self) -> Sequence[Kernel | str]:
        return self.kernels

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for k, each in enumerate(self.kernels if deep and isinstance(self.kernels, list | tuple) else ()):
            if isinstance(each, Kernel):
                params |= {f"{k}__{key}": value for key, value in each.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        nested = {
            key: params.pop(key) for key in list(params) if key[0].isdigit() and key in self.get_params()
        }
        super().set_params(**params)
        for key, value in nested.items():
            position, _, inner = key.partition("__")
            self._resolved()[int(position)].set_params(**{inner: value})
        return self
