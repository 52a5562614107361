"""`compress`: distilling a model into a few learned centers, and what that costs in accuracy.

The fitted model has seen the query rows' labels and would leak them. So a student that is to be scored learns
from a teacher that was solved and stacked on the support rows alone.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor

from kernwright.data.columns.levels import COMMON
from kernwright.data.rows.anonymity import without_copies, without_rare_levels
from kernwright.data.rows.data import Data
from kernwright.edit.summary import dropping_rows
from kernwright.errors import InputError
from kernwright.fit import tuning
from kernwright.fit.assembly import finished
from kernwright.fit.blend import blend
from kernwright.fit.derive import choose_derived
from kernwright.fit.members import KernelMember, Member
from kernwright.fit.plan import make_plan
from kernwright.fit.settings import Settings, ridge_of
from kernwright.fit.stacking import scorer_for
from kernwright.fit.text_score import with_text_score
from kernwright.fit.trials import FoldRows
from kernwright.kernels import Kernel, Metric
from kernwright.losses import Calibration
from kernwright.model import Fold, HeldOut, Machine, Model
from kernwright.model.ledger import FUSED, size_of
from kernwright.model.outline import schema_rows
from kernwright.model.variants import LATER, each_variant, full_ledger
from kernwright.runtime import memory
from kernwright.runtime.device import resolve, using
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.solvers import Centers, Solution, auto
from kernwright.solvers.base import Shape
from kernwright.solvers.centers import refit_intercept
from kernwright.solvers.distillation import MOST_ROWS, distil, distilling_bytes
from kernwright.solvers.kmeans import starting_centers

log = logging.getLogger("kernwright")

#: The summary that lists, for each kind of held-out row, its name (`rows`), `count`, `before` and `after`.
COST = "compression"
_OUTDATED = ("Solver for", "Query scores come from")  # Prefixes of notes that compression makes false.
_SUPPORT_SAMPLE = 1_000  # Support rows behind the support score, in each fold.
_FEWEST_STEPS, _CENTER_STEPS = 32, 5_000  # More centers need fewer steps.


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
    own = model.kept.positions.sort().values  # A time limit may have given a variant other rows.
    same = [it for it in model.variants if it.model.kept.positions.sort().values.equal(own)]
    with using(resolve(settings.device, required=False)):
        task = partial(_compressed, model.with_variants(same), n_centers, settings)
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
    found = (m.expansion.own_centers(rows_kept=True) for m in model.machines)
    if not (banks := [places for places in found if places is not None]):
        raise AttributeError(
            "This model has no learned centers. Use compress, solver='centers' or keep_rows=False."
        )
    return model.decode(torch.cat(banks)).rename_axis("center")


@dataclass(frozen=True, kw_only=True, eq=False)
class _Learned(KernelMember):
    """A member whose kernel and ridge are learned already."""

    def learn(self, support: Data) -> Self:
        return self


@dataclass(frozen=True)
class Student:
    """How to distil the `teacher` into `n_centers` centers."""

    teacher: Model
    n_centers: int
    settings: Settings

    @property
    def member(self) -> KernelMember:
        """The student's kernel: the teacher's highest-weighted one that suits `Centers`, or else `Metric`."""
        movable = [(m.weight, m.name, it) for m, it in self.teacher.kernels() if auto.suits(Centers(), it)]
        _, name, kernel = max(movable, key=lambda it: it[0], default=(0, "", Metric()))
        alpha = ridge_of(self.settings.alpha)
        return KernelMember(name=name, solver=Centers(), kernel=clone(kernel), alpha=alpha, keep_rows=False)

    def _is_split_by(self, fold: Fold) -> bool:
        """Whether the teacher's own kernels and added columns were learned on this fold's support rows."""
        kept, [own, *others] = self.teacher.kept, self.teacher.kept.held_out.folds
        whole = kept.n_solved or len(own.support) + len(own.query) == len(kept.data)
        return bool(whole) and not others and own.query.equal(fold.query)

    def on_fold(self, fold: Fold) -> tuple[Solution, FoldRows]:
        """A student trained without the fold's query labels, and the fold's rows as encoded for it."""
        rows, learned = self._rows(fold), dict[str, tuple[Kernel, float]]()
        support, own = rows.support, self.member.learn(rows.support.sample(MOST_ROWS))
        if self._is_split_by(fold):
            learned = {m.name: (it, m.alpha) for m, it in self.teacher.kernels() if not it.tags.grows_trees}
        learned.setdefault(own.name, (own.kernel, own.ridge))

        def reusing(member: Member) -> Member:
            if member.name not in learned:
                return member
            solver, (kernel, ridge) = solvers[member.name], learned[member.name]
            return _Learned(name=member.name, solver=solver, role=member.role, kernel=kernel, ridge=ridge)

        inner = Fold(*support.holdout(tuning.MOST_QUERY_ROWS))
        if not len(inner.query):
            raise InputError("The model has too few rows, groups or times to score a compressed copy of it.")
        plan = make_plan(support, inner, self.settings, memory.budget(self.settings.max_memory))
        solvers = {machine.name: machine.solver for machine in self.teacher.machines}
        members = [reusing(it) for it in plan.members if it.name in solvers] or plan.members
        fit = blend(support, replace(plan, members=members, searched=False, refit=True), [inner])
        return self.taught(fit.machines, support, own.kernel), rows

    def _rows(self, fold: Fold) -> FoldRows:
        data, means = self.teacher.kept.data, self.teacher.encoder
        if self._is_split_by(fold):
            return FoldRows.of(data, fold, _SUPPORT_SAMPLE)
        plain = replace(data, x=schema_rows(self.teacher, data), features=self.teacher.schema.features)
        rows = FoldRows.of(plain, fold, _SUPPORT_SAMPLE)
        rows = with_text_score(rows) if means.text else rows
        return rows.with_derived(choose_derived(rows.support) if means.derived else ())

    def shipped(self, scored: Solution, seen: Data) -> Solution:
        """The final student, of the full teacher. It reuses the centers of the one `scored` on `seen`."""
        teacher, rows, bank = self.teacher, self.teacher.kept.solved, vars(scored.expansion)
        if seen.features != rows.features:  # The fold chose other columns to add.
            return self.taught(teacher.machines, rows, self.member.learn(rows.sample(MOST_ROWS)).kernel)
        if teacher.kept.n_solved:  # Without a refit, what was scored is what ships.
            return scored
        return self.taught(teacher.machines, rows, bank["kernel"], bank["centers"])

    def taught(
        self, machines: Sequence[Machine], rows: Data, kernel: Kernel, centers: Tensor | None = None
    ) -> Solution:
        """Distil the `machines` on these rows. Unless given, `centers` are learned with the kernel."""

        def fused(x: Tensor) -> Tensor:
            return torch.stack([machine.weight * machine(x) for machine in machines]).sum(0)

        log.info("Distilling into %s centers on %s rows", f"{self.n_centers:,}", f"{len(rows):,}")
        steps, loss = 0, self.teacher.loss
        if centers is None:
            z = kernel.embed_all(rows.sample(max(2048, 8 * self.n_centers)).x)
            centers = starting_centers(z, self.n_centers, rows.generator())
            steps = min(max(_FEWEST_STEPS, _CENTER_STEPS // self.n_centers), 10 + len(rows) // 12)
        solution = distil(fused, kernel, centers, rows, steps=steps, logits=rows.labels is not None)
        # Matching logarithms, or smoothing, biases the mean prediction.
        return solution if loss.least_squares else refit_intercept(solution, loss, rows)


def _compressed(model: Model, n_centers: int, settings: Settings) -> Model:
    source = _source_of(model)
    student, width = _student_of(source, n_centers, settings)
    teacher, name, loss = student.teacher, student.member.kernel.name, model.loss
    scored, costs = dict[Model, Model](), []
    own_kind = model.structure.name if model.structure else ""
    for each, kind in [(model, own_kind), *((it.model, it.name) for it in model.variants)]:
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
    training = replace(old, data=means.renewed(data, stale, old.averaged))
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
