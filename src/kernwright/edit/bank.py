"""One small bank in place of a fitted model's machines, scored as honestly as they were."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from sklearn.base import clone
from torch import Tensor

from kernwright.edit.distillation import distil
from kernwright.errors import InputError
from kernwright.fit.assembly import fit_rows
from kernwright.fit.settings import Settings
from kernwright.kernels import Data, Kernel, Metric
from kernwright.losses import Loss
from kernwright.model import Calibration, Fold, HeldOut, Machine
from kernwright.model.ledger import FUSED, Entry, Scorer
from kernwright.model.level_means import LevelMeans
from kernwright.solvers import Centers, auto

log = logging.getLogger("kernwright")

_SUPPORT_SAMPLE = 2_000  # Support rows behind the support score, over all folds.
_MOST_INNER_QUERY_ROWS = 10_000


@dataclass(frozen=True)
class Student:
    """A distilled machine, with the level means that its rows take."""

    machine: Machine
    level_means: LevelMeans

    def __call__(self, x: Tensor) -> Tensor:
        """The raw prediction for rows of the schema's features."""
        return self.machine.solution.expansion(self.level_means(x))


def student_kernel(machines: Sequence[Machine]) -> Kernel:
    """An unprepared copy of the weightiest kernel whose centers can move, or else a learned metric."""
    for machine in sorted(machines, key=lambda machine: -machine.weight):
        kernel = getattr(machine.solution.expansion, "kernel", None)
        if kernel is not None and auto.suits(Centers(), kernel):
            return clone(kernel)
    return Metric()


def teach(
    machines: Sequence[Machine], level_means: LevelMeans, rows: Data, loss: Loss, n_centers: int
) -> Student:
    """Distil the `machines` on `rows`, whose features end with the level means."""

    def teacher(x: Tensor) -> Tensor:
        return torch.stack([m.weight * m(x) for m in machines]).sum(0)

    log.info("Distilling into %s centers on %s rows", f"{n_centers:,}", f"{len(rows):,}")
    kernel = student_kernel(machines)
    solution = distil(teacher, kernel, rows, n_centers)
    if not loss.least_squares:  # Matching logarithms, or a smoother curve, leaves the level a little off.
        bank = solution.expansion
        bank = replace(bank, intercept=bank.intercept + loss.shift(bank(rows.x), rows))
        solution = replace(solution, expansion=bank)
    return Student(Machine(kernel.name, Centers(n_centers), 0.0, solution, Calibration(), 1.0), level_means)


def rehearse(
    settings: Settings, data: Data, folds: Sequence[Fold], loss: Loss, n_centers: int
) -> list[tuple[Fold, Callable[[], Student]]]:
    """For each fold, the task that teaches a student from a model fitted on the support rows alone.

    The fitted model will not do as that teacher: it has seen the query rows' labels, and would pass them on.
    """
    tasks: list[tuple[Fold, Callable[[], Student]]] = []
    for fold in folds:
        support = data.take(fold.support)
        inner = Fold(*support.holdout(_MOST_INNER_QUERY_ROWS))
        if len(inner.query):
            fit = fit_rows(support, [inner], settings)
            rows = fit.data.take(slice(fit.n_solved or None))
            tasks.append((fold, partial(teach, fit.machines, fit.level_means, rows, loss, n_centers)))
    if not tasks:
        raise InputError("The model has too few rows, groups or times to score a compressed copy of it.")
    return tasks


def scored(
    students: Sequence[Student], folds: Sequence[Fold], data: Data, loss: Loss, name: str
) -> tuple[tuple[Entry, ...], HeldOut]:
    """The ledger and the held-out record, from each fold's student."""
    supports = [data.take(fold.support) for fold in folds]
    samples = [support.sample(_SUPPORT_SAMPLE // len(folds) + 1) for support in supports]
    queries = [data.take(fold.query) for fold in folds]
    inside, raw = (
        torch.cat([student(rows.x) for student, rows in zip(students, side, strict=True)])
        for side in (samples, queries)
    )
    scorer = Scorer(loss, [loss.baseline(support) for support in supports], samples, queries)
    entry = scorer.entry(name, inside, raw, solver=Centers.name)
    return (entry, replace(entry, kernel=FUSED, solver="")), HeldOut(tuple(folds), {name: raw}, raw)
