"""From a dataset and an estimator's settings to a fitted `Model`, and from both to predictions."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
import ray.data
import torch
from torch import Tensor

from kernwright.cluster.cells import RemoteCells
from kernwright.cluster.rows import Roles, Rows, Sample, distribute, draw_sample, gather_rows
from kernwright.cluster.solvers import SOLVES, OnCluster
from kernwright.cluster.table import Table
from kernwright.cluster.tasks import plain_errors, scatter, submit
from kernwright.data.columns.schema import Schema
from kernwright.data.names import find_column, match_names, quote
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import seed_of
from kernwright.edit.summary import summarized
from kernwright.errors import InputError
from kernwright.expansions import Expansion
from kernwright.expansions.shards import ShardedCells
from kernwright.fit import advice
from kernwright.fit.assembly import assemble, finished
from kernwright.fit.blend import blend
from kernwright.fit.folds import dates_of, find_copies
from kernwright.fit.plan import is_auto, make_plan, resolve
from kernwright.fit.settings import Settings
from kernwright.kernels.base import KERNELS, Kernel
from kernwright.losses import Calibration
from kernwright.model import Fold, Model
from kernwright.model.encoder import TargetEncoder
from kernwright.model.outputs import answer_columns
from kernwright.model.variants import routed_raw
from kernwright.runtime import memory
from kernwright.runtime.progress import showing_progress
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.solvers import Cells, Primal, auto
from kernwright.solvers.base import SOLVERS, Solver

log = logging.getLogger("kernwright")

#: The settings that a cluster honours. Any other must be left as it is by default.
SETTINGS = frozenset(
    {"kernel", "solver", "alpha", "scale", "categorical", "ignore", "special_values", "refit", "threshold"}
    | {"pos_label", "max_memory", "n_jobs", "random_state", "verbose"}
)
_HELD_BYTES = 400_000_000  # A model of cells is sharded from this size.


def fit_dataset(dataset: Any, target: Any, weight: str | None, settings: Settings) -> Model:
    """Learn kernels on a sample, and have the workers solve them on every row."""
    with showing_progress(settings.verbose):
        log.info("Reading the table")
        table = Table.read(dataset)
        task = partial(_fit, settings, table, _roles(settings.task, table.names, target, weight))
        return run_tasks([task], threads=thread_count(settings.n_jobs))[0]


def predict_dataset(model: Model, dataset: Any, keep: str | list[str] | None) -> Any:
    """A Ray Dataset of the columns in `keep`, and the model's answers, in the table's order.

    The model travels to the rows, but rows travel to the shards of a large one.
    """
    if model.schema.exposure_column is not None:
        raise InputError("A cluster cannot predict with an exposure. Use predict, on one machine.")
    if any(kernel.tags.reads for _, kernel in model.kernels()):
        raise InputError("A cluster cannot predict with a kernel that reads texts or vectors. Use predict.")
    table = Table.read(dataset)
    kept = _find(table.names, [] if keep is None else keep, "keep")
    if clash := [name for name in kept if name in answer_columns(model, model.baseline[None])]:
        raise InputError(f"Cannot keep the column {clash[0]!r}: the output has one of that name. Rename it.")
    columns = list(dict.fromkeys([*model.schema.needed_in(table.names), *kept]))
    encoding = ray.put(model.schema), ray.put(model.encoder)
    encoded = [scatter(2, *part.task(_encode, columns), *encoding, kept) for part in table.parts]
    whole, scales, outputs = [], [], []
    for machine in model.machines:
        if isinstance(cells := machine.solution.expansion, ShardedCells):
            scales.append((machine.weight, machine.calibration))
            outputs.append(RemoteCells.of(cells).outputs([x for x, _ in encoded]))
        else:
            whole.append(machine)
    if not (model.structure and model.structure.variants):  # Only variants need the training rows.
        model = replace(model, training=None, structure=None)
    shared = ray.put(replace(model, machines=tuple(whole), summaries={}))
    answers = [
        submit(_answer, shared, x, frame, scales, *own)
        for (x, frame), *own in zip(encoded, *outputs, strict=True)
    ]
    with plain_errors():
        answered = ray.data.from_arrow_refs(answers)
    answered.context.execution_options.preserve_order = True
    return answered


def check_for_cluster(settings: Settings) -> None:
    """Refuse, by name, what a cluster cannot fit."""
    if settings.task == "survival":
        raise InputError("A cluster cannot fit survival, since a risk set spans every part of the table.")
    for name, usual in vars(Settings(task=settings.task)).items():
        value = getattr(settings, name)
        if name not in SETTINGS and repr(value) != repr(usual) and (name, value) != ("device", "cpu"):
            raise InputError(f"A cluster does not support {name}={value!r}. Leave it out, or use fit.")
    _machines_for(settings.kernel, settings.solver)


def _machines_for(kernel: Any, solver: Any) -> tuple[list[Kernel], Solver]:
    """The kernels and the solver that the settings mean on a cluster, if it can fit them."""
    kernel = "metric" if is_auto(kernel) else kernel
    solver = resolve("cells" if is_auto(solver) else solver, SOLVERS, Solver, "solver")
    if type(solver) not in SOLVES:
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


def _find(names: list[str], wanted: Any, purpose: str) -> list[str]:
    listed = wanted if isinstance(wanted, list | tuple) else [wanted]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(
            f"{purpose} must name columns of the dataset; it cannot be a {type(wanted).__name__}."
        )
    return list(dict.fromkeys(names[find_column(name, names, purpose)] for name in listed))


def _roles(task: str, names: list[str], target: Any, weight: str | None) -> Roles:
    targets, weights = _find(names, target, "target"), _find(names, weight or [], "weight")
    if not targets or len(weights) > 1:
        raise InputError("target must name at least one column, and weight at most one.")
    if clash := [name for name in weights if name in targets]:
        raise InputError(f"The target {quote(clash[0])} cannot also be the weight.")
    inputs = [name for name in names if name not in (*targets, *weights)]
    return Roles(task, inputs, targets, weight=weights[0] if weights else None)


def _fit(settings: Settings, table: Table, roles: Roles) -> Model:
    seed = seed_of(settings.random_state)
    kernels, solver = _machines_for(settings.kernel, settings.solver)
    settings = replace(settings, random_state=seed, kernel=kernels, solver=solver)
    budget = memory.budget(settings.max_memory)
    codes = settings.special_values
    if isinstance(codes, dict) and any(
        np.size(codes[it]) for it in match_names([*map(str, codes)], roles.targets)
    ):
        raise InputError("A cluster cannot skip a target's special values. Make those cells missing first.")
    sample = draw_sample(table, roles, seed)
    frame = sample.frame
    if settings.task == "classification":
        # The classes are the whole table's, since a rare one may miss the sample.
        every_label = pd.concat([frame[roles.targets], sample.distinct])
        roles = replace(roles, classes=roles.read_targets(every_label).classes)
    among = f"In a random sample of {len(frame):,} rows, numbered on their own: "
    try:
        targets = roles.read_targets(frame)
        read = settings.read(frame[roles.inputs], targets, frame.get(roles.weight), None, payloads=False)
    except InputError as fault:
        raise InputError(f"{among}{fault}") from fault
    data, every = read.data, torch.arange(len(frame))
    fold = Fold(every[: sample.n_support], every[sample.n_support :])
    plan = make_plan(data, fold, settings, budget)
    rows = distribute(table, roles, sample, data, read.schema, refit=settings.refit)
    members = [replace(each, solver=OnCluster(solver, rows)) for each in plan.members]
    fit = blend(data, replace(plan, members=members, width=1), [fold])
    machines = tuple(replace(machine, solver=solver) for machine in fit.machines)
    fit = replace(fit, machines=machines, encoder=rows.encoder)
    sampled = [among + message if "in row" in message else message for message in read.warnings]
    read = replace(read, positions=frame.index.to_numpy())
    model = assemble(read, data, fit, _notes(len(table), sample), (*sampled, *_doubts(data)))
    digest = hashlib.sha256("".join(rows.digests).encode()).hexdigest()
    model = replace(
        model,
        baseline=model.loss.baseline(data.with_task(origin=tuple(rows.intercepts[-1].tolist()))),
        training=replace(model.kept, table_rows=len(table)),
        provenance=model.provenance | {"rows": sample.n_usable, "data_sha256": digest},
    )
    return _collected(finished(model, settings.threshold, settings.pos_label), rows, budget)


def _collected(model: Model, rows: Rows, budget: int) -> Model:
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
        training, place = gather_rows(model.kept, rows)
        model = replace(model, training=training)
        bring = partial(RemoteCells.in_memory, x=training.solved.x, place=place)
    else:
        model = summarized(model, model.kept.solved)
        bring = RemoteCells.on_disk
    machines = list(model.machines)
    for k, machine in enumerate(machines):
        if isinstance(cells := machine.solution.expansion, RemoteCells):
            machines[k] = replace(machine, solution=replace(machine.solution, expansion=bring(cells)))
    return replace(model, machines=tuple(machines))


def _doubts(data: Data) -> list[str]:
    """Warnings that the score of a random fold, the only kind on a cluster, may be optimistic."""
    found = [] if find_copies(data) is None else ["copies of rows"]
    found += [f"dates in {name!r}" for name in list(dates_of(data))[:1]]
    doubts = [
        f"The table has {what}, but the query rows were taken at random, so the score may be too good "
        "for new rows. Only a fit on one machine allows for that."
        for what in found
    ]
    return [*doubts, *advice.on_weights(data)]


def _notes(table_rows: int, sample: Sample) -> tuple[str, ...]:
    n, n_query = sample.n_usable, len(sample.frame) - sample.n_support
    skipped = f"Skipped {table_rows - n:,} of the {table_rows:,} rows for having no target, or zero weight."
    return (
        *([skipped] if n < table_rows else []),
        f"Query scores come from {n_query:,} of the {n:,} rows, held out in one fold.",
        f"Fitted on a cluster. Kernels learned on {sample.n_support:,} of {n - n_query:,} support rows.",
    )


def _encode(
    frame: pd.DataFrame, schema: Schema, encoder: TargetEncoder, keep: list[str]
) -> tuple[Tensor, pd.DataFrame]:
    return encoder(torch.from_numpy(schema.encode(frame))), frame[keep]


def _answer(
    model: Model, x: Tensor, kept: pd.DataFrame, scales: list[tuple[float, Calibration]], *outputs: Tensor
) -> pa.Table:
    """A part's answers. `model` lacks its sharded machines, whose `outputs` were computed elsewhere."""
    raw = routed_raw(model, x)
    for (weight, calibration), output in zip(scales, outputs, strict=True):
        raw += weight * calibration(output)
    answers = kept.assign(**answer_columns(model, raw))
    return pa.Table.from_pandas(answers, preserve_index=False).replace_schema_metadata()
