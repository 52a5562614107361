"""Expansions in primal form: a weight for each feature of the kernel, and no centers."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions.base import KernelBased, common_terms
from kernwright.kernels.radial.base import Waves
from kernwright.kernels.text.joined import Joined
from kernwright.runtime.records import record


@record("term_expansion")
@dataclass(frozen=True, eq=False)
class TermExpansion(KernelBased):
    """The primal form of a `Joined` kernel with products=False: a weight per word, column or number."""

    kernel: Joined
    slopes: tuple[Tensor, ...]  # (terms, t) for each column that it reads, and then for the other columns

    def _sum(self, x: Tensor) -> Tensor:
        return self.kernel.weigh(self.kernel.embed_all(x), self.slopes)

    def without_traces(self, rows: Data, fewest: int) -> Self:
        terms = zip(self.slopes, common_terms(self.kernel, rows, fewest), strict=False)
        slopes = (*(own[kept] for own, (_, kept) in terms), self.slopes[-1])
        return replace(super().without_traces(rows, fewest), slopes=slopes)


@record("feature_expansion")
@dataclass(frozen=True, eq=False)
class FeatureExpansion(KernelBased):
    """One weight per random Fourier feature."""

    waves: Waves
    coef: Tensor  # (m, t)
    no_witnesses = (
        "The {solver} solver (of {machine}) keeps no rows or centers, so its predictions have no witnesses "
        "to explain them. Fit with another solver, such as 'nystrom'."
    )

    def _sum(self, x: Tensor) -> Tensor:
        return self.waves(self.kernel.embed_all(x)) @ self.coef
