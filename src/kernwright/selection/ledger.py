"""The ledger: what each machine earned on the rows that built it, and on rows that it never saw."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd
import torch
from torch import Tensor

from kernwright.kernels.data import Data
from kernwright.losses import Loss
from kernwright.runtime.records import record

FUSED = "fused"


@record("entry")
@dataclass(frozen=True)
class Entry:
    """One line of the ledger."""

    kernel: str
    support: float
    query: float
    query_se: float
    weight: float
    solver: str
    error: float
    note: str = ""


def score(loss: Loss, raw: Tensor, baseline: Tensor, rows: Data) -> tuple[float, float]:
    """1 - loss / the baseline's loss, and its standard error. Rows of one group count as one observation.

    For squared error this is R², against the mean of the support rows.
    """
    own, base = (rows.weights() * loss.pointwise(r.expand_as(rows.y), rows.y) for r in (raw, baseline))
    if not base.sum() > 0:
        return 0.0, 0.0  # A constant target leaves nothing to explain.
    ratio = own.sum() / base.sum()
    influence = (own - ratio * base) / base.sum()
    if rows.groups is not None:
        influence = rows.groups.unique(return_inverse=True)[1].bincount(influence)
    n = len(influence)
    return float(1 - ratio), float((influence.square().sum() * n / (n - 1)).sqrt()) if n > 1 else torch.nan


def as_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    """The ledger as users see it, indexed by kernel."""
    frame = pd.DataFrame(map(asdict, entries)).set_index("kernel")
    frame.insert(3, "gap", frame["support"] - frame["query"])
    return frame if frame["note"].any() else frame.drop(columns="note")
