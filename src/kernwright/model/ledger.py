"""The ledger: what each machine earned on the rows that built it, and on rows that it never saw."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd
from torch import Tensor

from kernwright.losses import Loss
from kernwright.runtime.records import record
from kernwright.tables.data import Data

FUSED = "fused"
UNCONSTRAINED = "unconstrained"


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
    """The ledger's score of raw predictions for `rows`, and its standard error."""
    return loss.score(raw, baseline, rows)


def as_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    """The ledger as users see it, indexed by kernel."""
    frame = pd.DataFrame(map(asdict, entries)).set_index("kernel")
    frame.insert(3, "gap", frame["support"] - frame["query"])
    return frame if frame["note"].any() else frame.drop(columns="note")
