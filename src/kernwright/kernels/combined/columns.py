"""A kernel on chosen columns."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from pandas.api.types import is_list_like
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.names import listing
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.kernels.combined.base import Composite
from kernwright.kernels.labels import narrowed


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
