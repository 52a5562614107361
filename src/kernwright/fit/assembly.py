"""From a table and an estimator's settings to a fitted `Model`."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from time import monotonic
from typing import Any

import torch

import kernwright
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.fit import advice, folds, loop
from kernwright.fit.generous import efforts
from kernwright.fit.pacing import Procedure, fit_within
from kernwright.fit.plan import Plan, make_plan
from kernwright.fit.references import references
from kernwright.fit.settings import procedure_for, ridge_of
from kernwright.losses import loss_for
from kernwright.model import Fold, Model, Training
from kernwright.runtime import memory
from kernwright.runtime.device import HOST, resolve, room, using
from kernwright.runtime.progress import showing_progress
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.trees.client import NoTreesError


@dataclass(frozen=True)
class Request:
    """What an estimator asks for. It is all that the layers below know of one."""

    task: str  # "regression", "classification" or "survival"
    settings: dict[str, Any]  # The estimator's parameters.
    with_loss: Callable[[Data], Data]  # Checks the task's own settings, and names its loss in the rows.
    completed: Callable[[Model], Model]  # Adds what else the task keeps: a threshold, a baseline hazard.
    started: float = field(default_factory=monotonic)  # When the time limit began to run.

    def fit_rows(self, data: Data, splits: list[Fold]) -> loop.Fit:
        """Plan and fit the machines that the settings ask for."""
        settings = self.settings
        procedure = procedure_for(settings["fusion"], settings["criterion"], data, refit=settings["refit"])
        alpha, budget = ridge_of(settings["alpha"]), memory.budget(settings["max_memory"])
        with using(device := resolve(settings["device"])), showing_progress(settings["verbose"]):
            if device != HOST and settings["max_memory"] == "auto":
                budget = min(budget, room(device, data.x))
            plan = make_plan(
                settings["kernel"],
                settings["solver"],
                data,
                splits[0],
                budget,
                alpha=alpha,
                keep_rows=settings["keep_rows"],
                refit=settings["refit"],
            )
            if settings["fusion"] == "machines":
                naive = references(data, may_ship=settings["keep_rows"] and not any(data.task.monotone))
                plan = replace(plan, candidates=plan.candidates + naive)
            try:
                fit = self._run(procedure, data, plan, splits)
            except NoTreesError as fault:
                if not plan.chosen or not (plan := plan.without_trees()).candidates:
                    raise
                fit = self._run(procedure, data, plan, splits)
                fit = replace(fit, warnings=(f"The model has no trees, and may be less accurate. {fault}",))
        return replace(fit, notes=(*fit.notes, *plan.notes))

    def _run(self, procedure: Procedure, data: Data, plan: Plan, splits: list[Fold]) -> loop.Fit:
        """The plan as it is; or as much of it, or more, as the time limit allows."""
        data, limit, cv = folds.as_divided(data, splits), self.settings["time_limit"], self.settings["cv"]
        task = partial(procedure, data, plan, splits)
        if limit is not None:
            ways = efforts(data, plan, splits, own_folds=isinstance(cv, str))
            task = partial(fit_within, float(limit), self.started, procedure, data, ways)
        return run_tasks([task], threads=thread_count(self.settings["n_jobs"]))[0]


def fit_model(table: TrainingTable, request: Request) -> Model:
    """Divide the rows into folds, fit the machines, and record how it went."""
    data = request.with_loss(table.data)
    loss_for(data).check(data.y, table.positions)
    data = folds.grouping(data, copies := folds.find_copies(data))
    splits = folds.make_folds(data, request.settings["cv"], refit=request.settings["refit"], table=table)
    fit = request.fit_rows(data, splits)
    splits = [
        Fold(fit.order[fold.support], fit.order[fold.query]) for fold in fit.held_out.folds
    ]  # As fitted.
    notes = (*table.notes, *advice.notes(data), advice.describe(data, splits), *fit.notes)
    warnings = (
        *table.warnings,
        *advice.warnings(data, splits),
        *advice.on_negatives(data, fit.held_out.raw),
        *advice.on_copies(copies, splits, fit.ledger[-1]),
        *advice.on_naive(fit.ledger),
    )
    return request.completed(assemble(table, data, fit, notes, warnings))


def assemble(
    table: TrainingTable, data: Data, fit: loop.Fit, notes: tuple[str, ...], warnings: tuple[str, ...]
) -> Model:
    """The model that records a fit of `data`, which is the table's rows with their loss named."""
    order, targets, loss = fit.order.numpy(), table.targets, loss_for(data)
    positions = torch.from_numpy(table.positions[order])
    cautions = [f"{m.name}: {m.solution.warning}" for m in fit.machines if m.solution.warning]
    return Model(
        schema=table.schema,
        level_means=fit.level_means,
        machines=fit.machines,
        loss=loss,
        baseline=loss.baseline(data),
        ledger=fit.ledger,
        target_names=targets.names,
        flat=targets.flat,
        classes=targets.classes,
        training=Training(
            fit.data, positions, table.labels[order], fit.held_out, len(targets.values), fit.n_solved
        ),
        notes=notes,
        warnings=(*warnings, *fit.warnings, *cautions),
        provenance=provenance_of(data),
    )


def provenance_of(data: Data) -> dict[str, Any]:
    """Which rows and which libraries made a model."""
    digest = hashlib.sha256()
    for values in (data.x, data.y, data.weights()):
        digest.update(values.contiguous().numpy().data)
    libraries = {name: version(name) for name in ("torch", "numpy", "pandas", "scikit-learn")}
    versions = {"kernwright": kernwright.__version__, **libraries}
    return {"rows": len(data), "data_sha256": digest.hexdigest(), "versions": versions}
