"""One weight per word, per column of a sparse matrix, or per number of a vector."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions.base import Expansion, common_terms
from kernwright.kernels.text.joined import Joined
from kernwright.runtime.records import record


@record("term_expansion")
@dataclass(frozen=True, eq=False)
class TermExpansion(Expansion):
    """The primal form of a `Joined` kernel with products=False: one weight per term, and no rows."""

    kernel: Joined
    slopes: tuple[Tensor, ...]  # (terms, t) for each column that it reads, and then for the other columns
    no_witnesses = ""

    def _sum(self, x: Tensor) -> Tensor:
        return self.kernel.weigh(self.kernel.embed_all(x), self.slopes)

    def without_traces(self, rows: Data, fewest: int) -> Self:
        terms = zip(self.slopes, common_terms(self.kernel, rows, fewest), strict=False)
        slopes = (*(own[kept] for own, (_, kept) in terms), self.slopes[-1])
        return replace(super().without_traces(rows, fewest), slopes=slopes)
