"""Each form of expansion, taken apart into one term per training row or center."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.evidence import smoother
from kernwright.evidence.cache import remembered
from kernwright.evidence.leaves import LeafRows
from kernwright.evidence.neighbours import normalized
from kernwright.expansions import CellExpansion, KernelExpansion, TreeExpansion
from kernwright.expansions.shards import ShardedCells
from kernwright.kernels.additive import Additive
from kernwright.model import Machine, Model
from kernwright.runtime.threads import run_tasks
from kernwright.solvers.bank import Bank
from kernwright.solvers.newton import Newton

_FITTED_UP_TO = 20_000


@dataclass(frozen=True)
class Votes:
    """For n rows, against every training row and then every numbered center: (n, m) each."""

    terms: Tensor  # They sum to the raw prediction, less the base.
    shares: Tensor
    similarities: Tensor


def has_own_centers(model: Model, machine: Machine) -> bool:
    """Whether the machine's centers are witnesses in their own right, rather than training rows."""
    expansion = machine.solution.expansion
    if not isinstance(expansion, KernelExpansion):
        return False
    return isinstance(expansion, Bank) or (model.training is None and not expansion.free)


def _on_rows(model: Model, machine: Machine) -> bool:
    """Whether the machine's terms belong to training rows. Bare weights, and leaves alone, belong to none."""
    return model.training is not None and not getattr(machine.solution.expansion, "free", False)


def witness_rows(model: Model) -> int:
    """How many of the leading training rows are witnesses."""
    if model.training is None or not any(_on_rows(model, machine) for machine in model.machines):
        return 0
    return len(model.training.solved)


def own_columns(model: Model) -> dict[str, slice]:
    """Where in `Votes` the centers lie that are not training rows, by machine."""
    columns, start = {}, witness_rows(model)
    for machine in model.machines:
        expansion = machine.solution.expansion
        if isinstance(expansion, KernelExpansion) and has_own_centers(model, machine):
            columns[machine.name] = slice(start, start := start + len(expansion.centers))
    return columns


def require_witnesses(model: Model) -> None:
    """Refuse a model with a machine that is no sum over rows or centers."""
    for machine in model.machines:
        if isinstance(machine.solution.expansion, ShardedCells):
            raise InputError("This model's cells are sharded on disk, so it has no witnesses. Use reasons.")
        if not isinstance(machine.solution.expansion, KernelExpansion | CellExpansion | TreeExpansion):
            raise InputError(
                f"The {machine.solver.label} solver (of {machine.name}) keeps no rows or centers, so its "
                "predictions have no witnesses to explain them. Fit with another solver, such as 'nystrom'."
            )
    if not witness_rows(model) and not own_columns(model):
        raise InputError("This model keeps no rows or centers, so it has no witnesses. Use reasons.")


def add_votes(votes: Votes, model: Model, machine: Machine, x: Tensor, gain: Tensor) -> Tensor:
    """Add the machine's part, its terms counting by `gain` (n, t). Returns what no witness holds, (n,)."""
    expansion = machine.solution.expansion
    if not _on_rows(model, machine) and not has_own_centers(model, machine):
        return ((expansion(x) - expansion.intercept) * gain).sum(1)
    if isinstance(expansion, TreeExpansion):
        return _add_leaves(votes, model, machine, expansion, x, gain)
    if isinstance(expansion, CellExpansion):
        _add_cells(votes, model, machine, expansion, x, gain)
    else:
        assert isinstance(expansion, KernelExpansion)
        _add_centers(votes, model, machine, expansion, x, gain)
    return torch.zeros(len(x), dtype=torch.float64)


def _add_centers(
    votes: Votes, model: Model, machine: Machine, expansion: KernelExpansion, x: Tensor, gain: Tensor
) -> None:
    kernel, centers = expansion.kernel, expansion.embedded
    z = kernel.embed_all(x)
    # The leaf kernel is far faster with the few rows second. A free center may hold more than a row does.
    block = kernel.block(z, centers) if expansion.free else kernel.block(centers, z).T
    terms = block * (gain @ expansion.dual_coef.T)
    similarities = machine.weight * normalized(kernel, block, z, _diagonal(expansion))
    if (columns := own_columns(model).get(machine.name)) is not None:
        votes.terms[:, columns] += terms
        votes.similarities[:, columns] += similarities
        votes.shares[:, columns] += (
            machine.weight * terms / terms.abs().sum(1, keepdim=True).clamp(min=1e-300)
        )
        return
    votes.terms[:, slice(len(centers)) if expansion.rows is None else expansion.rows] += terms
    if expansion.rows is not None:
        rows, z_rows, diagonal, shares_of = _landmarks(model, machine)
        votes.similarities[:, rows] += machine.weight * normalized(
            kernel, kernel.block(z_rows, z).T, z, diagonal
        )
        _add_shares(votes, model, machine, rows, shares_of(block))
        return
    votes.similarities[:, : len(centers)] += similarities
    if isinstance(kernel, Additive):
        shares = z @ _additive_inverse(model, machine) @ centers.T / ridge_of(model, machine)
        _add_shares(votes, model, machine, slice(len(centers)), shares)
        return
    if len(centers) <= smoother.EXACT_UP_TO:
        _add_shares(votes, model, machine, slice(len(centers)), _exact(model, machine)(block))
        return
    shares = torch.zeros_like(block)
    for row, near in enumerate(similarities.topk(min(smoother.LOCAL_ROWS, len(centers))).indices):
        shares[row, near] = smoother.local_row(
            kernel, centers[near], ridge_of(model, machine)[near], block[row, near]
        )
    _add_shares(votes, model, machine, slice(len(centers)), shares)


def _add_cells(
    votes: Votes, model: Model, machine: Machine, expansion: CellExpansion, x: Tensor, gain: Tensor
) -> None:
    kernel, z = expansion.kernel, expansion.kernel.embed_all(x)
    values, similarities = torch.zeros(2, len(x), len(expansion.centers), dtype=torch.float64)
    reached: list[list[Tensor]] = [[] for _ in x]
    for run, rows, share in expansion.visits(x):
        members = expansion.members[run]
        centers = kernel.embed_all(expansion.centers[members])
        block, pairs = kernel.block(z[rows], centers), (rows[:, None], members)
        votes.terms[pairs] += share[:, None] * block * (gain[rows] @ expansion.dual_coef[run].T)
        values[pairs], similarities[pairs] = (
            block,
            normalized(kernel, block, z[rows], kernel.diagonal(centers)),
        )
        for row in rows.tolist():
            reached[row].append(members)
    votes.similarities[:, : values.shape[1]].add_(similarities, alpha=machine.weight)
    for row, cells in enumerate(reached):
        members = torch.cat(cells).unique()
        near = members[similarities[row, members].topk(min(smoother.LOCAL_ROWS, len(members))).indices]
        shares = smoother.local_row(
            kernel,
            kernel.embed_all(expansion.centers[near]),
            ridge_of(model, machine)[near],
            values[row, near],
        )
        votes.shares[row, near] += machine.weight * shares


def _add_leaves(
    votes: Votes, model: Model, machine: Machine, expansion: TreeExpansion, x: Tensor, gain: Tensor
) -> Tensor:
    unheld = torch.zeros(len(x), dtype=torch.float64)
    grown = torch.from_numpy(np.unique(expansion.forest.output)).long()
    counting = gain[:, grown] != 0
    for output, used in zip(grown.tolist(), counting.T, strict=True):
        if used.any():
            rows, leaves = used.nonzero()[:, 0], _leaf_rows(model, machine, output)
            found, rest = (torch.from_numpy(part) for part in leaves.votes(x[rows].numpy()))
            pairs = (rows[:, None], torch.from_numpy(leaves.rows))
            part = machine.weight / counting[rows].sum(1, keepdim=True).double()
            votes.terms[pairs] += found[0] * gain[rows, output, None]
            votes.shares[pairs] += part * found[1]
            votes.similarities[pairs] += part * found[2]
            unheld[rows] += rest * gain[rows, output]
    return unheld


def _add_shares(votes: Votes, model: Model, machine: Machine, rows: slice | Tensor, shares: Tensor) -> None:
    """The intercept is the labels' mean, so what the kernel leaves of the vote is spread over all rows."""
    assert model.training is not None
    votes.shares[:, rows] += machine.weight * shares
    if not machine.solution.linked:
        weight = model.training.solved.weights()
        votes.shares[:, : len(weight)].addr_(1 - shares.sum(1), weight / weight.sum(), alpha=machine.weight)


@remembered
def ridge_of(model: Model, machine: Machine) -> Tensor:
    """What the machine's solve added to the Gram matrix's diagonal, (n,)."""
    assert model.training is not None
    data = model.training.solved
    if isinstance(machine.solver, Newton):
        # Its last step weighed rows by the loss's curvature. On a large table, an average row's stands in.
        near = len(data) <= _FITTED_UP_TO
        raw = machine.solution.expansion(data.x) if near else model.baseline.expand(len(data), -1)
        data = model.loss.quadratic(raw, data)
    return machine.alpha / data.weights() + machine.solution.added_ridge


@remembered
def _additive_inverse(model: Model, machine: Machine) -> Tensor:
    """(Zᵀ R⁻¹ Z + I)⁻¹. With it the smoother's row is z M Zᵀ R⁻¹, for any number of rows Z."""
    expansion = machine.solution.expansion
    assert isinstance(expansion, KernelExpansion)
    z = expansion.embedded
    return torch.linalg.inv(z.T @ (z / ridge_of(model, machine)[:, None]) + torch.eye(z.shape[1]))


@remembered
def _exact(model: Model, machine: Machine) -> Callable[[Tensor], Tensor]:
    """The smoother of a machine that has a center on every training row."""
    expansion = machine.solution.expansion
    assert isinstance(expansion, KernelExpansion)
    build = partial(smoother.exact_smoother, expansion.kernel, expansion.embedded, ridge_of(model, machine))
    return run_tasks([build])[0]  # Its thread flushes denormals, which slow a factorization severalfold.


@remembered
@torch.no_grad()
def _diagonal(expansion: KernelExpansion) -> Tensor:
    return expansion.kernel.diagonal(expansion.embedded)


@remembered
@torch.no_grad()
def _landmarks(model: Model, machine: Machine) -> tuple[Tensor, Tensor, Tensor, Callable[[Tensor], Tensor]]:
    expansion = machine.solution.expansion
    assert model.training is not None and isinstance(expansion, KernelExpansion)
    rows, shares_of = smoother.landmark_smoother(expansion, model.training.solved, ridge_of(model, machine))
    z = expansion.kernel.embed_all(model.training.solved.x[rows])
    return rows, z, expansion.kernel.diagonal(z), shares_of


@remembered
def _leaf_rows(model: Model, machine: Machine, output: int) -> LeafRows:
    assert model.training is not None and isinstance(machine.solution.expansion, TreeExpansion)
    return LeafRows.build(machine.solution.expansion.forest, output, model.training.solved)
