"""The ledger: what each machine earned on the rows that built it, and on rows that it never saw."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import isclose, nan

import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses import Loss
from kernwright.runtime.records import record

FUSED = "fused"
UNCONSTRAINED = "unconstrained"
NAIVE = "seasonal naive"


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


class Scorer:
    """Writes ledger lines, from predictions for the folds' query rows and for samples of their support rows.

    `baselines` holds, for each fold, the raw prediction (t,) of a model that ignores the columns.
    """

    def __init__(
        self, loss: Loss, baselines: Sequence[Tensor], samples: list[Data], queries: list[Data]
    ) -> None:
        self.loss, self.sample, self.query = loss, Data.join(samples), Data.join(queries)
        self.sample_baseline, self.query_baseline = (
            torch.cat([each.expand(len(rows), -1) for each, rows in zip(baselines, side, strict=True)])
            for side in (samples, queries)
        )

    def entry(
        self,
        name: str,
        on_sample: Tensor,
        on_query: Tensor,
        weight: float = 1.0,
        solver: str = "",
        note: str = "",
    ) -> Entry:
        """The line for these raw predictions, fold after fold."""
        support, _ = self.loss.score(on_sample, self.sample_baseline, self.sample)
        if not len(self.query):
            return Entry(name, support, nan, nan, weight, solver, nan, note)
        query, query_se = self.loss.score(on_query, self.query_baseline, self.query)
        error = self.loss.error(on_query, self.query.y, self.query.weights())
        return Entry(name, support, query, query_se, weight, solver, error, note)


def against_naive(entries: Sequence[Entry], measure: str) -> str:
    """How the fused line compares with the seasonal naive one, in a sentence; empty without that line."""
    naive, own = next((line.error for line in entries if line.kernel == NAIVE), nan), entries[-1].error
    if not naive >= 0:
        return ""
    start = f"The seasonal naive forecast, the same as a season ago, has {measure} {size_of(naive)}"
    if isclose(own, naive, rel_tol=0.005, abs_tol=1e-300):
        return f"{start}: the model is no better."
    if own > naive:
        return f"{start}: the model is worse."
    return f"{start}: the model's is {1 - own / naive:.0%} lower."


def size_of(error: float) -> str:
    """An error as a sentence gives it."""
    return f"{error:,.0f}" if abs(error) >= 1000 else f"{error:.3g}"


class LedgerFrame(pd.DataFrame):
    """A frame that prints every column, however narrow the terminal."""

    @property
    def _constructor(self) -> type["LedgerFrame"]:
        return LedgerFrame

    def __repr__(self) -> str:
        return self.to_string()


def as_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    """The ledger as users see it, indexed by kernel."""
    frame = LedgerFrame(map(asdict, entries)).set_index("kernel")
    frame.insert(3, "gap", frame["support"] - frame["query"])
    return frame if frame["note"].any() else frame.drop(columns="note")
