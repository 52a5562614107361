"""Bringing a fitted model's cells from the cluster to the driver: into its memory, or onto its disk."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kernwright.cluster.prediction import RemoteCells
from kernwright.cluster.rows import Part, Rows
from kernwright.cluster.tasks import fetch, gather
from kernwright.data.rows.data import Data
from kernwright.edit.summary import summarized
from kernwright.expansions import CellExpansion, Expansion
from kernwright.expansions.shards import Folder, ShardedCells
from kernwright.model import Fold, Model, Training
from kernwright.solvers import Cells

log = logging.getLogger("kernwright")

_HELD_BYTES = 400_000_000  # A model of cells is sharded from this size.


def collected(model: Model, rows: Rows, budget: int) -> Model:
    """A model that needs no cluster, from one whose training rows are the sample.

    Cells store their rows anyway, so a small model of cells keeps the whole table, as a local fit would. Any
    other keeps summaries of the sample instead, and its cells in files.
    """
    sample = model.kept.data
    overlap = sum(machine.solver.overlap for machine in model.machines if isinstance(machine.solver, Cells))
    per_row = sample.x.shape[1] + 4 + (1 + sample.y.shape[1]) * (1 + overlap)
    log.info("Collecting the model")
    bring: Callable[[RemoteCells], Expansion]
    if overlap and 8 * rows.count * per_row <= min(_HELD_BYTES, budget // 4):
        training, place = _gathered(model.kept, rows)
        model = replace(model, training=training)
        bring = partial(_in_memory, training.solved.x, place)
    else:
        model = summarized(model, model.kept.solved)
        bring = _on_disk
    machines = list(model.machines)
    for k, machine in enumerate(machines):
        if isinstance(cells := machine.solution.expansion, RemoteCells):
            machines[k] = replace(machine, solution=replace(machine.solution, expansion=bring(cells)))
    return replace(model, machines=tuple(machines))


def _gathered(sample: Training, rows: Rows) -> tuple[Training, Tensor]:
    """Every training row, support rows first, and the place among them of each position in the table."""
    [fold] = sample.held_out.folds
    parts: list[Part] = gather(rows.parts)
    positions = torch.cat([*(part.positions[~part.query] for part in parts), sample.positions[fold.query]])
    query = sample.data.take(fold.query)
    # Parts are let go one by one, so that the rows are held twice at most.
    supports = []
    while parts:
        part = parts.pop(0)
        supports.append(part.data.take(~part.query))
    data = Data.join([*supports, replace(query, weight=query.weights())])
    data = replace(data, weight=None) if (data.weights() == 1).all() else data
    n_support, every = len(data) - len(query), torch.arange(len(data))
    place: Tensor = torch.empty(sample.table_rows, dtype=torch.int64).index_copy_(0, positions, every)
    held_out = replace(sample.held_out, folds=(Fold(every[:n_support].clone(), every[n_support:].clone()),))
    n_solved = n_support if sample.n_solved else 0
    return Training(data, positions, positions.numpy(), held_out, sample.table_rows, n_solved), place


def _in_memory(x: Tensor, place: Tensor, cells: RemoteCells) -> CellExpansion:
    """The cells on the rows `x`, given the `place` among them of each position in the table."""
    members, sizes, coef = [], [], []
    for ref, positions in zip(cells.shards, cells.positions, strict=True):
        shard = fetch(ref).for_outputs(cells.columns)
        members.append(place[fetch(positions)][shard.members])
        sizes.append(shard.bounds.diff())
        coef.append(shard.dual_coef)
    bounds = torch.cat([torch.tensor([0]), *sizes]).cumsum(0)
    parts = (cells.centroids, torch.cat(members), bounds, torch.cat(coef))
    return CellExpansion(cells.intercept, cells.kernel, x, *parts)


def _on_disk(cells: RemoteCells) -> ShardedCells:
    """The cells in a temporary folder. Only one shard at a time passes through memory."""
    folder = Folder()
    digests = tuple(folder.write(fetch(ref).for_outputs(cells.columns)) for ref in cells.shards)
    return ShardedCells(cells.intercept, cells.kernel, cells.centroids, cells.starts, digests, folder)
