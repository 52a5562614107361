"""A prediction as a sum over training rows or centers, and the few of them that a person should read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansions.base import Attribution, Votes
from kernwright.explain.witnesses import (
    disagreement,
    own_columns,
    require_witnesses,
    witness_frame,
    witness_rows,
    witnesses_of,
)
from kernwright.linalg.tiles import spans
from kernwright.model import Machine, Model
from kernwright.model.outputs import direction, output_names
from kernwright.runtime.cache import remembered
from kernwright.runtime.memory import size_text
from kernwright.uncertainty.familiarity import UNFAMILIAR, familiarity, faults

_CELLS_AT_ONCE = 1 << 20
_FITTED_UP_TO = 20_000
_BYTES_A_TERM = 24  # A value and its column, held twice while the blocks are joined.


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The attribution of n predictions: `base + contributions.sum(axis=1)` is the raw prediction.

    Attributes
    ----------
    target : (n,) array
        The class, or the name of the target, that is explained.
    base : (n,) array
        The part that belongs to no witness: the intercepts, trees or additive weights kept without rows, and
        any trend that is extrapolated past the training rows.
    contributions : (n, m) sparse array
        The term of each training row or center. Those of an exact solve are large and cancel.
    centers : (m,) Index
        The label of each column of `contributions`.
    witnesses : DataFrame
        For each `row`, the top witnesses by the size of their `share`: the hat matrix entry, or how far the
        prediction moves with the witness's label. Then its `target`, its values in the five most important
        columns, its `similarity` and `contribution`, and its other values.
    by_kernel : (n, machines) DataFrame
        Each machine's part of the summed contributions.
    effective_witnesses : (n,) array
        (Σ |share|)² / Σ share², Kish's effective sample size.
    disagreement : (n,) array
        The standard deviation of the witnesses' targets, or for classes the fraction of them in another
        class. Each witness is weighted by its squared share.
    familiarity : (n,) array
    faults : DataFrame
        For each `row` that the model would abstain on, each `column` at fault and the `reason`.
    """

    target: np.ndarray
    base: np.ndarray
    contributions: sparse.csr_array
    centers: pd.Index
    witnesses: pd.DataFrame
    by_kernel: pd.DataFrame
    effective_witnesses: np.ndarray
    disagreement: np.ndarray
    familiarity: np.ndarray
    faults: pd.DataFrame

    def __repr__(self) -> str:
        leading = self.witnesses.drop(columns="contribution").iloc[:, :10].to_string(max_rows=30)
        return f"Explanation of {len(self.base):,} row(s) by {len(self.centers):,} witnesses\n{leading}"


@torch.no_grad()
def explain(model: Model, x: Tensor, *, top: int, target: Any, budget: int) -> Explanation:
    """Explain encoded rows, within `budget` bytes. Faults are named for the unfamiliar ones."""
    require_witnesses(model)
    if not len(x):
        raise InputError("There is no row to explain.")
    outputs = [machine.expansion(x) for machine in model.machines]
    members = [m.weight * m.calibration(own) for m, own in zip(model.machines, outputs, strict=True)]
    chosen, mix = direction(model, torch.stack(members).sum(0), target)
    lines = [_linearized(machine, own, mix) for machine, own in zip(model.machines, outputs, strict=True)]
    base = torch.stack([start for start, _ in lines]).sum(0) + (mix * model.carried(x)).sum(1)
    known, parts = witnesses_of(model), torch.empty(len(x), len(lines), dtype=torch.float64)
    blocks, picks, effective, dispersion = [], [], [], []
    for rows in spans(len(x), _CELLS_AT_ONCE // len(known.labels)):
        votes = Votes.none(rows.stop - rows.start, len(known.labels))
        for k, (machine, (_, gain)) in enumerate(zip(model.machines, lines, strict=True)):
            remainder = _add_votes(votes, model, machine, x[rows], gain[rows])
            moved = outputs[k][rows] - machine.expansion.intercept
            base[rows] += remainder
            parts[rows, k] = (moved * gain[rows]).sum(1) - remainder
        blocks.append(sparse.csr_array(votes.terms.numpy().take(known.order.numpy(), 1)))
        _require_room(blocks[0], len(x), budget)
        sizes = votes.shares.abs()
        found = sizes.topk(min(top, len(known.labels))).indices
        picks.append([found, *(v.gather(1, found) for v in (votes.shares, votes.similarities, votes.terms))])
        total, squares = sizes.sum(1), sizes.square_()
        mass = squares.sum(1).clamp(min=1e-300)
        effective.append(total.square() / mass)
        dispersion.append(disagreement(model, squares.div_(mass[:, None]), chosen[rows]))
    ranks = familiarity(model, x)
    return Explanation(
        target=output_names(model)[chosen.numpy()],
        base=base.numpy(),
        contributions=sparse.vstack(blocks, "csr"),
        centers=known.ordered_labels,
        witnesses=witness_frame(model, chosen, *(torch.cat(side) for side in zip(*picks, strict=True))),
        by_kernel=pd.DataFrame(parts.numpy(), columns=[machine.name for machine in model.machines]),
        effective_witnesses=torch.cat(effective).numpy(),
        disagreement=torch.cat(dispersion).numpy(),
        familiarity=ranks.numpy(),
        faults=faults(model, x, (ranks <= UNFAMILIAR).nonzero()[:, 0]),
    )


def _linearized(machine: Machine, outputs: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
    """The machine's part of the base, (n,), and the gain (n, t) on each output's terms.

    A nonlinear calibration is replaced by its secant from the intercept, which scales all terms alike.
    """
    intercept, calibrate = machine.expansion.intercept[None], machine.calibration
    run = outputs - intercept
    run = torch.where(run.abs() > 1e-9, run, 1e-9)
    rise = calibrate(intercept + run) - calibrate(intercept)
    chord = calibrate.slope if calibrate.straight else rise / run
    return machine.weight * (mix * calibrate(intercept)).sum(1), machine.weight * mix * chord


def _add_votes(votes: Votes, model: Model, machine: Machine, x: Tensor, gain: Tensor) -> Tensor | float:
    """Add the machine's attribution, with outputs weighted by `gain` (n, t). Returns the remainder, (n,)."""
    if (attribute := _attribution(model, machine)) is None:  # Such as primal weights, or trees without rows.
        return ((machine.expansion(x) - machine.expansion.intercept) * gain).sum(1)
    own, columns = attribute(x, gain), own_columns(model).get(machine.name, slice(witness_rows(model)))
    votes.terms[:, columns] += own.terms
    votes.shares[:, columns].add_(own.shares, alpha=machine.weight)
    votes.similarities[:, columns].add_(own.similarities, alpha=machine.weight)
    return own.remainder


@remembered
def _attribution(model: Model, machine: Machine) -> Attribution | None:
    if machine.name in own_columns(model):
        return machine.expansion.center_attribution()
    if model.training is None or not machine.expansion.votes_by_rows():
        return None
    weighted = data = model.training.solved
    if machine.solver.links:
        # The last IRLS step weighted rows by the loss's curvature. A large table takes it at the baseline.
        near = len(data) <= _FITTED_UP_TO
        raw = machine.expansion(data.x) if near else model.baseline.expand(len(data), -1)
        weighted = model.loss.quadratic(raw, data)
    ridge = machine.alpha / weighted.weights() + machine.solution.added_ridge  # On the Gram's diagonal.
    return machine.expansion.row_attribution(data, ridge, linked=machine.solution.linked)


def _require_room(first: sparse.csr_array, n: int, budget: int) -> None:
    each = _BYTES_A_TERM * first.nnz / first.shape[0]
    if each * n > budget:
        raise InputError(
            f"The contributions to {n:,} rows would take {size_text(each * n)}, but {size_text(budget)} is "
            f"allowed. Explain at most {int(budget / each):,} rows at a time, or raise max_memory."
        )
