"""The fit on a cluster. It is one machine's fit of the sample, with solvers that reach every row."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernwright.cluster import cells, centers, nystrom
from kernwright.cluster.cells import SolvedCells
from kernwright.cluster.rows import Part, Rows
from kernwright.cluster.tasks import gather
from kernwright.data.rows.data import Data
from kernwright.edit.summary import summarized
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion
from kernwright.fit.blend import Fit, blend
from kernwright.fit.plan import Plan, is_auto, resolve
from kernwright.kernels.base import KERNELS, Kernel
from kernwright.model import Fold, Machine, Model, Training
from kernwright.solvers import Cells, Centers, Nystrom, auto
from kernwright.solvers.base import SOLVERS, Solution, Solver
from kernwright.solvers.primal import Primal

log = logging.getLogger("kernwright")

_SOLVES: dict[type, Callable[..., list[Solution]]] = {
    Cells: cells.solve,
    Nystrom: nystrom.solve,
    Centers: centers.solve,
}
_HELD_BYTES = 400_000_000  # A model of cells is sharded from this size.


class _OnCluster(Solver):
    """Wraps a solver to solve on all the cluster's rows. The `data` that it is given is only a sample."""

    nests = True

    def __init__(self, inner: Solver, rows: Rows) -> None:
        self.inner = inner
        self.rows = rows

    @property
    def label(self) -> str:
        return self.inner.label

    @property
    def penalized(self) -> bool:  # type: ignore[override]
        return self.inner.penalized

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        [support] = _SOLVES[type(self.inner)](self.inner, kernel, data, alpha, self.rows)
        return support

    def solve_nested(
        self, kernel: Kernel, data: Data, alpha: float, n_support: int
    ) -> tuple[Solution, Solution]:
        sample = data.take(slice(n_support))
        support, whole = _SOLVES[type(self.inner)](self.inner, kernel, sample, alpha, self.rows)
        return support, whole


def machines_for(kernel: Any, solver: Any) -> tuple[list[Kernel], Solver]:
    """The kernels and the solver that the settings mean on a cluster, if it can fit them."""
    kernel = "metric" if is_auto(kernel) else kernel
    solver = resolve("cells" if is_auto(solver) else solver, SOLVERS, Solver, "solver")
    if type(solver) not in _SOLVES:
        raise InputError(
            f"A cluster does not support the {solver.label} solver. Use 'cells', 'nystrom' or 'centers'."
        )
    listed = kernel if isinstance(kernel, list | tuple) else [kernel]
    kernels = [resolve(each, KERNELS, Kernel, "kernel") for each in listed]
    for each in kernels:
        if each.tags.grows_trees or auto.suits(Primal(), each):
            raise InputError(
                f"A cluster does not support the {each.name} kernel. Use another, such as 'metric'."
            )
        solver.check(each)
    return kernels, solver


def fit(sample: Data, plan: Plan, fold: Fold, rows: Rows) -> Fit:
    """Learn on the `sample`, solve on the `rows`, and score on the fold's query rows.

    Cells stay on the cluster until `collected` takes them.
    """
    members = [replace(each, solver=_OnCluster(each.solver, rows)) for each in plan.members]
    found = blend(sample, replace(plan, members=members, width=1), [fold])
    return replace(found, machines=tuple(map(_plain, found.machines)), encoder=rows.encoder)


def _plain(machine: Machine) -> Machine:
    assert isinstance(machine.solver, _OnCluster)
    solution = machine.solution
    if isinstance(solution.expansion, KernelExpansion):  # Its `rows` are positions in the sample.
        solution = replace(solution, expansion=replace(solution.expansion, rows=None))
    return replace(machine, solver=machine.solver.inner, solution=solution)


def collected(model: Model, rows: Rows, budget: int) -> Model:
    """A model that needs no cluster, from one whose training rows are the sample.

    Cells store their rows anyway, so a small model of cells keeps the whole table, as a local fit would. Any
    other keeps summaries of the sample instead, and its cells in files.
    """
    assert model.training is not None
    sample = model.training.data
    overlap = sum(machine.solver.overlap for machine in model.machines if isinstance(machine.solver, Cells))
    per_row = sample.x.shape[1] + 4 + (1 + sample.y.shape[1]) * (1 + overlap)
    log.info("Collecting the model")
    if overlap and 8 * rows.count * per_row <= min(_HELD_BYTES, budget // 4):
        training, place = _gathered(model.training, rows)
        machines = _each(model.machines, SolvedCells.gathered, training.solved.x, place)
        return replace(model, machines=machines, training=training)
    model = summarized(model, model.training.solved)
    return replace(model, machines=_each(model.machines, SolvedCells.on_disk))


def _gathered(sample: Training, rows: Rows) -> tuple[Training, Tensor]:
    """Every training row, support rows first, and the place among them of each position in the table."""
    [fold] = sample.held_out.folds
    parts: list[Part] = gather(rows.parts)
    positions = torch.cat([*(part.positions[~part.query] for part in parts), sample.positions[fold.query]])
    query = sample.data.take(fold.query)
    # Parts are let go one by one, so that the rows are held twice at most.
    supports = [(part := parts.pop(0)).data.take(~part.query) for _ in rows.parts]
    data = Data.join([*supports, replace(query, weight=query.weights())])
    data = replace(data, weight=None) if (data.weights() == 1).all() else data
    n_support, every = len(data) - len(query), torch.arange(len(data))
    place: Tensor = torch.empty(sample.table_rows, dtype=torch.int64).index_copy_(0, positions, every)
    held_out = replace(sample.held_out, folds=(Fold(every[:n_support].clone(), every[n_support:].clone()),))
    n_solved = n_support if sample.n_solved else 0
    return Training(data, positions, positions.numpy(), held_out, sample.table_rows, n_solved), place


def _each(
    machines: tuple[Machine, ...], bring: Callable[..., Solution], *arguments: Any
) -> tuple[Machine, ...]:
    return tuple(
        replace(machine, solution=bring(machine.solution.expansion, machine.solution, *arguments))
        if isinstance(machine.solution.expansion, SolvedCells)
        else machine
        for machine in machines
    )
