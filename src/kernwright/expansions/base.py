"""The base class of expansions f(x) = c + Σ_j a_j k(x, z_j): evaluation, attribution and editing."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel, device_for, within
from kernwright.kernels.text.joined import Joined
from kernwright.kernels.text.readers import Reader, SparseReader, Vocabulary
from kernwright.linalg.tiles import spans
from kernwright.runtime.device import HOST, sent
from kernwright.runtime.records import record

ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Votes:
    """The attribution of n predictions to m witnesses (training rows or centers): (n, m) each."""

    terms: Tensor  # Each witness's additive contribution.
    shares: Tensor  # How far the output moves with each witness's label: a row of the hat matrix.
    similarities: Tensor  # Normalized kernel values.
    remainder: Tensor | float = 0.0  # (n,) the contribution that belongs to no witness

    @classmethod
    def none(cls, n: int, m: int) -> "Votes":
        """All zeros, to add to."""
        return cls(*torch.zeros(3, n, m, dtype=torch.float64))


#: An attribution function: from encoded rows (n, d), and each output's weight (n, t), to their `Votes`.
Attribution = Callable[[Tensor, Tensor], Votes]


@dataclass(frozen=True, eq=False)
class Expansion:
    """A function from encoded rows (n, d) to outputs (n, t), in float64 so that batches cannot matter."""

    intercept: Tensor  # (t,)
    #: Why its terms cannot be shown as witnesses, if they cannot.
    no_witnesses: ClassVar[str] = ""

    def __call__(self, x: Tensor) -> Tensor:
        # On a GPU a copy is evaluated, so its caches are freed with it and this record stays on the host.
        twin, x = sent((self, x), self.device())
        return twin._evaluate(x).cpu()

    def device(self) -> torch.device:
        """Where it computes in the current fit or prediction."""
        return HOST

    def _evaluate(self, x: Tensor) -> Tensor:
        out = self.intercept.repeat(len(x), 1)
        for rows in spans(len(x), ROWS_AT_ONCE):
            out[rows] += self._sum(x[rows])
        return out

    def _sum(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def costly_to_call(self) -> bool:
        """Whether each call has a fixed overhead, such as a copy to the GPU. Callers then batch rows."""
        return self.device() != HOST

    def holds_rows(self) -> bool:
        """Whether its centers are training rows."""
        return False

    def count_free(self) -> int:
        """The number of parameters fitted by gradient descent: 0, unless its centers were learned."""
        return 0

    def votes_by_rows(self) -> bool:
        """Whether its output can be attributed to training rows."""
        return self.holds_rows()

    def own_centers(self, *, rows_kept: bool) -> Tensor | None:
        """Its centers as encoded rows (m, d), if they serve as witnesses in place of the training rows."""
        return None

    def row_attribution(self, rows: Data, ridge: Tensor, *, linked: bool) -> Attribution:
        """A function that attributes outputs to the training `rows`, given the solve's `ridge` (n,)."""
        raise NotImplementedError

    def center_attribution(self) -> Attribution:
        """A function that attributes outputs to the expansion's own centers."""
        raise NotImplementedError

    def keeping(self, centers: Tensor) -> "Expansion":
        """A copy with only the centers that the boolean mask `centers` (m,) selects."""
        raise NotImplementedError

    def without_traces(self, rows: Data, fewest: int) -> Self:
        """Drop the hashes of training rows, and any word that occurs in fewer than `fewest` of the `rows`."""
        return self

    def closeness(self, x: Tensor) -> Tensor:
        """Each row's largest normalized kernel value at a center, (n,), or 0 if there are no distances."""
        return x.new_zeros(len(x))

    def sketched(self, x: Tensor) -> "Expansion":
        """A cheaper approximation that is accurate on rows like the encoded rows `x`, or else itself."""
        return self

    def refitted(self, data: Data, solve: "Callable[[Kernel], Solution]") -> "Solution":
        """Refit on other rows, with the kernel or the tree splits fixed. `solve` solves on those rows."""
        return solve(Kernel())

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # Without the caches.


@record("solution")
@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's answer."""

    expansion: Expansion
    status: str = "converged"
    residual: float = 0.0  # The largest over the targets, relative to the target's norm.
    iterations: int = 0
    added_ridge: float = 0.0  # Beyond the `alpha` that was asked for.
    linked: bool = False  # Whether the outputs are on the raw scale (such as logits), not the targets' own.
    warning: str = ""  # What the user should know, and what to do about it.


@dataclass(frozen=True, eq=False)
class KernelBased(Expansion):
    """An expansion whose terms come from a `Kernel`, unlike trees and naive forecasts."""

    kernel: Kernel

    def device(self) -> torch.device:
        return device_for(self.kernel)

    def without_traces(self, rows: Data, fewest: int) -> Self:
        kernel = copy.deepcopy(self.kernel)
        for part in within(kernel):
            vars(part).pop("built_on_", None)
            if isinstance(part, Joined):
                vars(part)["readers_"] = [reader for reader, _ in common_terms(part, rows, fewest)]
        return replace(self, kernel=kernel)

    def refitted(self, data: Data, solve: Callable[[Kernel], Solution]) -> Solution:
        return solve(self.kernel)


def common_terms(kernel: Joined, rows: Data, fewest: int) -> Iterator[tuple[Reader, np.ndarray | slice]]:
    """Each reader with only the words or sparse columns found in `fewest` rows or more, and their indices."""
    carrier = {feature.column: j for j, feature in enumerate(rows.features) if feature.payload}
    for reader, column in zip(kernel.readers_, kernel.columns_, strict=True):
        if not isinstance(reader, Vocabulary | SparseReader):
            yield reader, slice(None)
            continue
        held = reader(rows.x[:, carrier[column]].numpy())
        kept = np.flatnonzero(np.bincount(held.indices, minlength=held.shape[1]) >= fewest)
        if isinstance(reader, Vocabulary):
            terms = tuple(reader.terms[k] for k in kept)
            yield replace(reader, terms=terms, rarity=reader.rarity[kept]), kept
        else:
            yield SparseReader(reader.columns[kept], reader.scales[kept]), kept
