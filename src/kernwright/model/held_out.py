"""Which rows were held out, and what was predicted for them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.runtime.records import record


@record("fold")
@dataclass(frozen=True, eq=False)
class Fold:
    """Positions of rows."""

    support: Tensor
    query: Tensor


@record("held_out")
@dataclass(frozen=True, eq=False)
class HeldOut:
    """Raw predictions for the query rows, fold after fold. No row's label had a part in its own."""

    folds: tuple[Fold, ...]  # Positions in the training rows.
    members: dict[str, Tensor]  # (q, t) for each machine of the ledger
    raw: Tensor  # (q, t) fused

    @property
    def rows(self) -> Tensor:
        """The position of each prediction's row, (q,)."""
        return torch.cat([fold.query for fold in self.folds])
