"""`compress`: a model of a few learned centers in place of a fitted one, and what that costs in accuracy."""

from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from kernwright.data.parsing.words import COMMON
from kernwright.data.rows.anonymity import without_copies, without_rare_levels
from kernwright.edit.student import Student
from kernwright.edit.summary import dropping_rows as dropping_rows
from kernwright.errors import InputError
from kernwright.fit import tuning
from kernwright.fit.assembly import finished
from kernwright.fit.settings import Settings
from kernwright.fit.stacking import scorer_for
from kernwright.model import Calibration, Fold, HeldOut, Machine, Model
from kernwright.model.ledger import FUSED, size_of
from kernwright.model.variants import LATER, each_variant, full_ledger
from kernwright.runtime import memory
from kernwright.runtime.device import resolve, using
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.solvers import Centers
from kernwright.solvers.base import Shape
from kernwright.solvers.distillation import distilling_bytes

#: The summary that lists, for each kind of held-out row, its name (`rows`), `count`, `before` and `after`.
COST = "compression"
_OUTDATED = ("Solver for", "Query scores come from")  # Prefixes of notes that compression makes false.


def compressed(model: Model, n_centers: int, settings: Settings) -> Model:
    """A model of at most `n_centers` learned centers, and no more than one for every five rows."""
    if model.training is None:
        raise InputError(
            "This model keeps no training rows to distil on. Compress the model that it came from, or one "
            "fitted with keep_rows=True."
        )
    if any(model.kept.data.task.monotone):
        raise InputError(
            "A bank of centers cannot promise a monotone column. Fit with keep_rows=False instead."
        )
    if (structure := model.structure) is not None:  # A time limit may have given a variant other rows.
        own = model.kept.positions.sort().values
        same = tuple(it for it in structure.variants if it.model.kept.positions.sort().values.equal(own))
        model = replace(model, structure=replace(structure, variants=same))
    with using(resolve(settings.device, required=False)):
        task = partial(_compressed, model, n_centers, settings)
        return run_tasks([task], threads=thread_count(settings.n_jobs))[0]


def cost_sentence(model: Model) -> str:
    """What compressing did to the error on held-out rows. Empty for a model that was not compressed."""
    costs = [
        f"from {size_of(it['before'])} to {size_of(it['after'])} on {it['count']:,} held-out rows"
        + (f" ({it['rows']})" if it["rows"] else "")
        for it in model.summaries.get(COST, ())
    ]
    return f"Compressing took the {model.loss.measure} {', and '.join(costs)}." if costs else ""


def centers_of(model: Model) -> pd.DataFrame:
    """The learned centers in the table's own columns and units."""
    found = (m.solution.expansion.own_centers(rows_kept=True) for m in model.machines)
    if not (banks := [places for places in found if places is not None]):
        raise AttributeError(
            "This model has no learned centers. Use compress, solver='centers' or keep_rows=False."
        )
    return model.decode(torch.cat(banks)).rename_axis("center")


def _compressed(model: Model, n_centers: int, settings: Settings) -> Model:
    variants = model.structure.variants if model.structure else ()
    source = _source_of(model)
    student, width = _student_of(source, n_centers, settings)
    teacher, name, loss = student.teacher, student.member.kernel.name, model.loss
    scored, costs = dict[Model, Model](), []
    own_kind = model.structure.name if model.structure else ""
    for each, kind in [(model, own_kind), *((it.model, it.name) for it in variants)]:
        place, own = _places(each, teacher), _last_folds(each)
        folds = tuple(Fold(place[fold.support], place[fold.query]) for fold in own)
        students = run_tasks([partial(student.on_fold, fold) for fold in folds], width=width)
        inside = torch.cat([bank.expansion(rows.sample.x) for bank, rows in students])
        raw = torch.cat([bank.expansion(rows.query.x) for bank, rows in students])
        scorer = scorer_for([rows for _, rows in students], loss)
        scorer.query = each.kept.data.take(torch.cat([fold.query for fold in own]))  # With its own groups.
        line = scorer.entry(name, inside, raw, solver=Centers.name)
        before = loss.error(each.kept.held_out.raw[-len(raw) :], scorer.query.y, scorer.query.weights())
        costs.append({"rows": kind, "count": len(raw), "before": before, "after": line.error})
        training = replace(teacher.kept, held_out=HeldOut(folds, {name: raw}, raw))
        scored[each] = replace(each, ledger=(line, replace(line, kernel=FUSED, solver="")), training=training)
        if each is source:
            bank, rows = students[-1]
            solution = student.shipped(bank, rows.data)
    cautious, training = model.kept.data.take(_places(teacher, model)), scored[model].kept
    small = replace(
        model,
        schema=teacher.schema,
        encoder=teacher.encoder,
        machines=(Machine(name, Centers(n_centers), 0.0, solution, Calibration(), 1.0),),
        ledger=full_ledger(each_variant(scored[model], scored.__getitem__)),
        training=replace(training, data=replace(training.data, groups=cautious.groups, times=cautious.times)),
        evaluation={},
    )
    small = dropping_rows(finished(small, settings.threshold))
    small = replace(small, summaries=small.summaries | {COST: costs})
    note = f"Compressed: {solution.status}, and scored with teachers that never saw the held-out rows."
    notes = (*(line for line in model.notes if not line.startswith(_OUTDATED)), note, cost_sentence(small))
    return replace(small, notes=notes)


def _source_of(model: Model) -> Model:
    """The teacher: the model itself, or its variant for known entities if enough have five rows or more."""
    structure = model.structure
    if structure is None or len(structure.keys) != 1 or not model.schema.features[structure.keys[0]].levels:
        return model
    sizes = without_copies(model.kept.data).x[:, structure.keys[0]].unique(return_counts=True)[1]
    wanted, named = 0 if structure.time is None else LATER, sizes[sizes >= COMMON].sum() > sizes.sum() / 4
    return next((it.model for it in structure.variants if named and it.kind == wanted), model)


def _student_of(source: Model, n_centers: int, settings: Settings) -> tuple[Student, int]:
    """The student, with rare levels removed, and how many students fit in memory at once."""
    old, means = source.kept, source.encoder
    schema, data = without_rare_levels(source.schema, old.data)
    stale = data.x[:, means.features] < old.data.x[:, means.features]
    training = replace(old, data=means.renewed(data, stale, old.held_out.folds))
    teacher = replace(source, schema=schema, encoder=means.refitted(training.solved), training=training)
    Centers(n_centers).check(kernel := Student(teacher, n_centers, settings).member.kernel)
    n_centers = min(n_centers, len(without_copies(data)) // COMMON)
    budget = memory.budget(settings.max_memory)
    shape = Shape(len(data), kernel.width(data.features), data.outputs())
    needed = distilling_bytes(shape, n_centers, budget, moving=True)
    return Student(teacher, n_centers, settings), budget // needed


def _last_folds(model: Model) -> tuple[Fold, ...]:
    """As few of the model's folds as hold enough query rows for a score."""
    if not model.has_held_out:
        raise InputError("The model has no held-out rows left to score a compressed copy on. Fit it again.")
    folds = model.kept.held_out.folds
    counts = torch.tensor([len(fold.query) for fold in reversed(folds)]).cumsum(0)
    return folds[-1 - int((counts < tuning.FEWEST_QUERY_ROWS).sum()) :]


def _places(model: Model, other: Model) -> Tensor:
    """The position of each of `model`'s training rows among `other`'s."""
    return other.kept.positions.argsort()[model.kept.positions.argsort().argsort()]
