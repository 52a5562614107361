"""Knowledge distillation for `compress`: the student, and its score on held-out rows.

The fitted model has seen the query rows' labels and would leak them. So a student that is to be scored learns
from a teacher that was solved and stacked on the support rows alone.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from sklearn.base import clone
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit import tuning
from kernwright.fit.blend import blend
from kernwright.fit.derive import choose_derived
from kernwright.fit.members import KernelMember, Member
from kernwright.fit.plan import make_plan
from kernwright.fit.settings import Settings, ridge_of
from kernwright.fit.text_score import with_text_score
from kernwright.fit.trials import FoldRows
from kernwright.kernels import Kernel, Metric
from kernwright.model import Fold, Machine, Model
from kernwright.model.outline import schema_rows
from kernwright.runtime import memory
from kernwright.solvers import Centers, Solution, auto
from kernwright.solvers.centers import refit_intercept
from kernwright.solvers.descent import starting_centers
from kernwright.solvers.distillation import MOST_ROWS, distil

log = logging.getLogger("kernwright")

_SUPPORT_SAMPLE = 1_000  # Support rows behind the support score, in each fold.
_FEWEST_STEPS, _CENTER_STEPS = 32, 5_000  # More centers need fewer steps.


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
            return _Learned(name=member.name, solver=solver, prior=member.prior, kernel=kernel, ridge=ridge)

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
