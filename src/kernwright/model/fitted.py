"""The fitted model as plain records: all that predicting, explaining and saving work from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.payloads import TextStore, holding
from kernwright.data.columns.schema import Schema
from kernwright.data.rows.data import Data
from kernwright.data.series.panel import Panel
from kernwright.expansions.base import Expansion, Solution
from kernwright.kernels.base import Kernel
from kernwright.linalg.tiles import spans
from kernwright.losses import Calibration, Loss
from kernwright.model.encoder import TargetEncoder
from kernwright.model.extrapolation import Edges
from kernwright.model.ledger import Entry
from kernwright.runtime.device import resolve, using
from kernwright.runtime.records import record
from kernwright.runtime.threads import run_tasks
from kernwright.solvers.base import Solver

_THREADED_FROM = 256
_CELLS_AT_ONCE = 1 << 22


@record("machine")
@dataclass(frozen=True, eq=False)
class Machine:
    """One kernel, solved on every row. It adds weight × calibration(expansion(x)) to the raw prediction."""

    name: str
    solver: Solver
    alpha: float
    solution: Solution
    calibration: Calibration
    weight: float

    @property
    def expansion(self) -> Expansion:
        """The fitted function, before its calibration."""
        return self.solution.expansion

    def __call__(self, x: Tensor) -> Tensor:
        """Its own raw prediction, (n, t), for encoded rows."""
        return self.calibration(self.expansion(x))

    def with_expansion(self, expansion: Expansion) -> "Machine":
        """The same machine around another function."""
        return replace(self, solution=replace(self.solution, expansion=expansion))

    def held_near(self, y: Tensor) -> "Machine":
        """With the limits of its calibration, if it has any, set by these targets."""
        own = self.calibration
        return self if own.limits is None else replace(self, calibration=own.held_near(y))

    def refitted(self, data: Data, *, extend: bool = False) -> "Machine":
        """Solved on other rows, with its kernel or its trees' splits as they are.

        With `extend` they are its own rows followed by new ones, so its solver may keep some of its work.
        """
        solve = partial(self.solver.extend, known=self.expansion) if extend else self.solver.solve
        solution = self.expansion.refitted(data, partial(solve, data=data, alpha=self.alpha))
        return replace(self, solution=solution).held_near(data.y)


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


@record("training")
@dataclass(frozen=True, eq=False)
class Training:
    """The rows that a model was fitted on, in the order in which its machines hold them."""

    data: Data  # The schema's features, then the target encodings.
    positions: Tensor  # (n,) in the table that was given to `fit`
    labels: np.ndarray  # (n,) that table's index
    held_out: HeldOut
    table_rows: int = 0  # Of that table, with the rows that were skipped; 0 if unknown.
    n_solved: int = 0  # The leading rows that the machines were solved on; 0 for all of them.
    text_store: TextStore | None = None  # The rows' texts and vectors, as a file holds them.

    def __post_init__(self) -> None:
        data = self.data.holding_texts()
        vars(self).update(data=data, text_store=TextStore.of(data.texts))

    @cached_property
    def solved(self) -> Data:
        """The rows that the machines were solved on."""
        return self.data.take(slice(self.n_solved)) if self.n_solved else self.data

    @property
    def query(self) -> Data:
        """The row of each held-out prediction."""
        return self.data.take(self.held_out.rows)

    @property
    def averaged(self) -> Tensor:
        """A mask of the rows whose labels enter the target encodings: all but a single fold's query rows."""
        known = torch.ones(len(self.data), dtype=torch.bool)
        return known.index_fill(0, self.held_out.rows, False) if len(self.held_out.folds) == 1 else known


@record("variant")
@dataclass(frozen=True, eq=False)
class Variant:
    """A model for one kind of row. See `variants.py`."""

    kind: int
    name: str  # Of such rows, as in "familiar rows".
    model: "Model"


@record("structure")
@dataclass(frozen=True, eq=False)
class Structure:
    """What makes a row familiar to a model."""

    name: str  # Of the rows that the model itself is scored on, as in "new values of 'patient'".
    keys: tuple[int, ...]  # The features that tell entities apart.
    time: int | None  # The feature that orders the rows.
    variants: tuple[Variant, ...] = ()


@record("model")
@dataclass(frozen=True, eq=False)
class Model:
    """link(Σ_m weight_m × calibration_m(f_m(x))), with the account of how it was made."""

    schema: Schema
    encoder: TargetEncoder
    machines: tuple[Machine, ...]
    loss: Loss
    baseline: Tensor  # (t,) the raw prediction that ignores the columns
    ledger: tuple[Entry, ...]
    target_names: tuple[str, ...]
    flat: bool  # Whether the target came as one column, (n,), and predictions go back so.
    classes: np.ndarray | None
    training: Training | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    provenance: dict[str, Any]  # Library versions, the number of rows, and a hash of the data.
    # What cannot be computed from `training`, because there is none or because other rows gave it.
    summaries: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)  # Figures on the `eval_set`.
    positive: int | None = None  # Of two classes, the position of the one of interest. See `positive_class`.
    threshold: float | None = None  # That class's probability from which it is predicted.
    tuned_for: str = ""  # "f1" or "balanced", if the held-out rows chose the threshold.
    hazard: Tensor | None = None  # (m, 2) event times, and the cumulative hazard at a raw prediction of 0
    follow_up: float | None = None  # The longest time observed, past which the hazard is unknown.
    edges: Edges | None = None  # Of a regressor's training rows.
    panel: Panel | None = None  # The history of a model of series, from which its rows are made.
    structure: Structure | None = None  # Of a table with entities, copies or dates.

    @property
    def inputs(self) -> Schema:
        """The columns that a user gives. Those of `schema` include what is derived from a panel's past."""
        return self.schema if self.panel is None else self.panel.history.schema

    @property
    def kept(self) -> Training:
        """The training rows, of a model that is known to keep them."""
        assert self.training is not None
        return self.training

    @property
    def variants(self) -> tuple[Variant, ...]:
        """The models for other kinds of row than its own."""
        return self.structure.variants if self.structure else ()

    def with_variants(self, variants: Iterable[Variant]) -> "Model":
        """With these in place of its own. A model without a structure has none."""
        return replace(self, structure=self.structure and replace(self.structure, variants=tuple(variants)))

    @property
    def holds_rows(self) -> bool:
        """Whether rows of the training table can be read from it."""
        in_machines = any(machine.expansion.holds_rows() for machine in self.machines)
        return in_machines or self.training is not None or self.panel is not None

    @property
    def has_held_out(self) -> bool:
        """Whether it keeps any held-out prediction."""
        return self.training is not None and len(self.training.held_out.rows) > 0

    def encode(self, X: Any) -> Tensor:
        """A user's table as the machines take it, (n, d)."""
        if self.panel is not None:
            return self.encoder(torch.from_numpy(self.panel.prepare(X, self.schema).x))
        encoded = self.schema.encode(X, new=True)
        return holding(self.encoder(torch.from_numpy(encoded)), self.schema.features)

    def decode(self, x: Tensor) -> pd.DataFrame:
        """Encoded rows, with or without their target encodings, in the user's columns and units."""
        return self.schema.decode(x[:, : len(self.schema.features)].numpy())

    def kernels(self) -> list[tuple[Machine, Kernel]]:
        """Each machine that has a kernel, with it. A booster has none."""
        found = ((machine, vars(machine.expansion).get("kernel")) for machine in self.machines)
        return [(machine, kernel) for machine, kernel in found if kernel is not None]

    def closeness(self, x: Tensor) -> Tensor:
        """Each row's largest normalized kernel value, (n,), over the machines that have distances."""
        return torch.stack([m.weight * m.expansion.closeness(x) for m in self.machines]).sum(0)

    def carried(self, x: Tensor) -> Tensor:
        """What trends add to the raw prediction, (n, t), past the training rows."""
        return x.new_zeros(len(x), len(self.baseline)) if self.edges is None else self.edges(x)

    def raw(self, x: Tensor, threads: int | None = None, device: str = "cpu") -> Tensor:
        """The raw prediction, (n, t), of encoded rows. Memory beyond the input and the answer is bounded.

        A `device` that this machine lacks counts as the CPU. A few rows are not worth the trip to any.
        """
        out = self.carried(x)

        def fill(machines: Sequence[Machine], rows: slice) -> None:
            for machine in machines:
                out[rows].add_(machine(x[rows]), alpha=machine.weight)

        if len(x) < _THREADED_FROM:
            fill(self.machines, slice(None))
            return out
        threads = threads or torch.get_num_threads()
        most = _CELLS_AT_ONCE // (16 + out.shape[1])
        with using(resolve(device, required=False)):
            whole = [machine for machine in self.machines if machine.expansion.costly_to_call()]
            shared = [machine for machine in self.machines if machine not in whole]
            for machines, width in ((whole, 1), (shared, threads)):
                if machines:
                    parts = spans(len(x), min(-(-len(x) // width), most))
                    run_tasks([partial(fill, machines, rows) for rows in parts], threads=threads, width=width)
        return out
