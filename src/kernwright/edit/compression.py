"""Models that hold learned centers in place of their training rows."""

from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from kernwright.edit import bank as compression
from kernwright.edit.distillation import distilling_bytes
from kernwright.edit.summary import summarized
from kernwright.errors import InputError
from kernwright.fit.assembly import finished
from kernwright.fit.settings import Settings
from kernwright.kernels import Data
from kernwright.model import Machine, Model
from kernwright.model.outline import schema_rows
from kernwright.model.variants import without_variants
from kernwright.runtime import memory
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.solvers import Centers
from kernwright.solvers.anonymous import GROUP, blurred
from kernwright.solvers.base import Shape
from kernwright.solvers.row_free import RowFree


def compressed(model: Model, n_centers: int, settings: Settings) -> Model:
    """A bank of centers that imitates the model, scored by banks whose teachers never saw the query rows."""
    data = _rows_to_distil(model)
    width = _room(model, data, n_centers, memory.budget(settings.max_memory))
    folds, tasks = zip(
        *compression.rehearse(settings, data, model.kept.held_out.folds, model.loss, n_centers),
        strict=True,
    )
    whole = partial(
        compression.teach, model.machines, model.level_means, model.kept.solved, model.loss, n_centers
    )
    # Without a refit, the student that was scored is the one that ships.
    tasks += (whole,) if settings.refit else ()
    students = run_tasks(tasks, threads=thread_count(settings.n_jobs), width=width)
    machine = students[-1].machine
    ledger, held_out = compression.scored(students[: len(folds)], folds, data, model.loss, machine.name)
    note = (
        f"Compressed: {machine.solution.status}. Its scores come from {len(held_out.rows):,} query rows, "
        "predicted by banks whose teachers were fitted without them."
    )
    small = replace(
        model,
        machines=(machine,),
        level_means=students[-1].level_means,
        ledger=ledger,
        training=replace(model.kept, held_out=held_out),
        notes=(*(line for line in model.notes if not line.startswith("Solver for")), note),
        evaluation={},
    )
    return _without_rows(finished(small, settings.threshold))


def centers_of(model: Model) -> pd.DataFrame:
    """The learned centers in the table's own columns and units."""
    found = (m.solution.expansion.own_centers(rows_kept=True) for m in model.machines)
    if not (banks := [places for places in found if places is not None]):
        raise AttributeError(
            "This model has no learned centers. Use compress, solver='centers' or keep_rows=False."
        )
    return model.decode(torch.cat(banks)).rename_axis("center")


def dropping_rows(model: Model) -> Model:
    """The last step of a fit with `keep_rows=False`."""
    if kept := [m.name for m in model.machines if m.solution.expansion.holds_rows()]:
        raise InputError(f"keep_rows=False cannot be met: {kept[0]} is solved on the rows themselves.")
    return _without_rows(model)


def _rows_to_distil(model: Model) -> Data:
    """The training rows, in the schema's features alone."""
    if model.training is None:
        raise InputError(
            "This model keeps no training rows to distil on. Compress the model that it came from, or one "
            "fitted with keep_rows=True."
        )
    data, count = model.training.data, len(model.schema.features)
    if any(data.task.monotone):
        raise InputError(
            "A bank of centers cannot promise a monotone column. Fit with keep_rows=False instead."
        )
    return replace(data, x=data.x[:, :count], features=data.features[:count]).with_task(monotone=())


def _room(model: Model, data: Data, n_centers: int, budget: int) -> int:
    """How many students can be taught side by side. A request that cannot be met is refused."""
    kernel = compression.student_kernel(model.machines)
    Centers(n_centers).check(kernel)
    needed = distilling_bytes(Shape(len(data), kernel.width(data.features), data.outputs()), n_centers)
    if needed > budget:
        raise InputError(
            f"Compressing into {n_centers:,} centers needs {memory.size_text(needed)}, but "
            f"{memory.size_text(budget)} is allowed. Use fewer centers, or raise max_memory."
        )
    return budget // needed


def _without_rows(model: Model) -> Model:
    """The model with blurred summaries in place of its rows, and no other trace of a single row."""
    model, data, held_out = without_variants(model), model.kept.data, model.kept.held_out
    if model.loss.censored:  # The baseline hazard steps at the rows' own times.
        times = blurred(Data(data.y[:, :1], data.y, (replace(data.features[0], levels=0),))).x
        told = replace(data, y=torch.cat([times, data.y[:, 1:]], 1))
        model = finished(replace(model, training=replace(model.kept, data=told)))
    model = replace(model, machines=tuple(_discreet(m, schema_rows(model, data)) for m in model.machines))
    return summarized(model, blurred(data), data.take(held_out.rows), held_out.raw)


def _discreet(machine: Machine, x: Tensor) -> Machine:
    expansion = machine.solution.expansion.without_traces(x, GROUP)
    solver = machine.solver.solver if isinstance(machine.solver, RowFree) else machine.solver
    return replace(machine, solver=solver, solution=replace(machine.solution, expansion=expansion))
