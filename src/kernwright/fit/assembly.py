"""From a table and an estimator's settings to a fitted `Model`."""

import hashlib
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import torch

import kernwright
from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.fit import advice, folds
from kernwright.fit.blend import Fit
from kernwright.fit.candidates import Entities
from kernwright.fit.members import BoosterMember, KernelMember
from kernwright.fit.plan import Plan, make_plan
from kernwright.fit.search import TimeLimit, search
from kernwright.fit.settings import Settings
from kernwright.fit.structure import familiar_folds, find_structure
from kernwright.fit.threshold import with_decision
from kernwright.fit.trends import with_trends
from kernwright.losses import loss_for
from kernwright.losses.cox import RiskSets
from kernwright.model import Fold, Model, Training
from kernwright.model.fitted import Structure, Variant
from kernwright.runtime import memory
from kernwright.runtime.device import HOST, resolve, room, using
from kernwright.runtime.progress import showing_progress
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.trees.client import NoTreesError


def fit_rows(
    data: Data, splits: list[Fold], settings: Settings, limit: TimeLimit | None = None, *, lean: bool = False
) -> Fit:
    """Plan the members that the settings ask for, and search among them. `lean` tries the main one alone."""
    budget, data = memory.budget(settings.max_memory), folds.as_divided(data, splits)

    def run(plan: Plan) -> Fit:
        task = partial(search, data, plan, splits, limit or TimeLimit())
        [fit] = run_tasks([task], threads=thread_count(settings.n_jobs))
        memory.release_freed()
        return fit

    with using(device := resolve(settings.device)), showing_progress(settings.verbose):
        if device != HOST and settings.max_memory == "auto":
            budget = min(budget, room(device, data.x))
        plan = make_plan(data, splits[0], settings, budget)
        plan = plan.main_only() if lean else plan
        try:
            return run(plan)
        except NoTreesError as fault:
            kernels = [each for each in plan.members if not isinstance(each, BoosterMember)]
            if not plan.searched or not any(
                isinstance(each, KernelMember) and each.shipped for each in kernels
            ):
                raise
            warning = f"The model has no trees, and may be less accurate. {fault}"
            return replace(run(replace(plan, members=kernels)), warnings=(warning,))


def fit_model(table: TrainingTable, settings: Settings, limit: TimeLimit) -> Model:
    """The model of a table. One with entities, copies or dates gets a variant for each kind of row."""
    data, automatic = table.data, isinstance(settings.cv, str)
    if data.groups is not None or data.times is not None:
        return _fit_split(replace(table, data=folds.grouping(data, folds.find_copies(data))), settings, limit)
    threads = thread_count(settings.n_jobs)
    [found] = run_tasks([partial(find_structure, table, copies_only=not automatic)], threads=threads)
    if not (cases := found.cases(table)):
        return _fit_split(table, settings, limit)
    keys = found.entities.keys if found.entities else ()
    names = {kind: name for kind, (name, _) in cases.items()}
    if automatic and settings.keep_rows and settings.refit and found.tells_familiar_rows():
        cases[0], names[0] = ("", table), "familiar rows"
    models = {}
    for k, (kind, (_, own)) in enumerate(cases.items()):
        models[kind] = _fit_split(
            own, settings, limit.share(1 / (len(cases) - k)), None if kind else found.entities
        )
    cautious = max((kind for kind in models if kind), key=lambda kind: models[kind].ledger[-1].error)
    model = models.pop(cautious)
    variants = tuple(Variant(kind, names[kind], each) for kind, each in models.items() if 0 in models)
    model = replace(model, structure=Structure(names[cautious], keys, found.time, variants))
    return model if model.classes is None else with_decision(model, settings.threshold)


def _fit_split(
    table: TrainingTable, settings: Settings, limit: TimeLimit, known: Entities | None = None
) -> Model:
    """Divide the rows into folds and fit. With `known` entities, only rows of those are scored."""
    data = table.data
    splits = folds.make_folds(data, settings.cv, refit=settings.refit, table=table)
    if known:
        splits = familiar_folds(data, splits, known.keys) or splits
    # A copy is answered from memory, which the main kernel does as well as any blend.
    fit = fit_rows(data, splits, settings, limit, lean=known is not None and known.copies)
    splits = [Fold(fit.order[fold.support], fit.order[fold.query]) for fold in fit.held_out.folds]
    notes = (*table.notes, *advice.notes(data), advice.describe(data, splits), *fit.notes)
    warnings = (
        *table.warnings,
        *advice.warnings(data, splits),
        *advice.on_negatives(data, fit.held_out.raw),
        *advice.on_naive(fit.ledger),
    )
    model = finished(assemble(table, data, fit, notes, warnings), settings.threshold, settings.pos_label)
    return replace(model, notes=(*model.notes, *_monotone_note(model, data)))


def _monotone_note(model: Model, data: Data) -> list[str]:
    """What the constraints mean for the class of interest."""
    if model.classes is None or model.positive is None or not any(data.task.monotone):
        return []
    ways = [
        f"only {'rises' if (sign > 0) == model.positive else 'falls'} with {quote(feature.column)}"
        for feature, sign in zip(data.features, data.task.monotone, strict=True)
        if sign
    ]
    return [f"The chance of {quote(model.classes[model.positive])} {', and '.join(ways)}."]


def finished(model: Model, threshold: float | str | None = None, pos_label: Any = None) -> Model:
    """The model with what follows from its machines and rows: a decision, a baseline hazard or trends."""
    if model.classes is not None:
        return with_decision(model, threshold, pos_label)
    if not model.loss.censored:
        return with_trends(model)
    rows = model.kept.solved
    sets, raw = RiskSets.of(rows.y), model.raw(rows.x)[:, 0]
    steps = sets.at[sets.events].unique()
    hazard = torch.stack([sets.times, sets.hazard(raw.exp())], 1)[steps]
    return replace(model, hazard=hazard, follow_up=float(sets.times[-1]))


def assemble(
    table: TrainingTable, data: Data, fit: Fit, notes: tuple[str, ...], warnings: tuple[str, ...]
) -> Model:
    """The model that records a fit of `data`, which is the table's rows with their loss named."""
    order, targets, loss = fit.order.numpy(), table.targets, loss_for(data)
    positions = torch.from_numpy(table.positions[order])
    cautions = [f"{m.name}: {m.solution.warning}" for m in fit.machines if m.solution.warning]
    return Model(
        schema=table.schema,
        encoder=fit.encoder,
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
