"""The fit: learn on support rows, score and fuse on query rows, then solve on every row."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernwright.fitting.folds import runs_forward
from kernwright.fitting.fusion import Fusion, cross_fit, fit_fusion
from kernwright.fitting.plan import Member, Plan
from kernwright.fitting.training import carry_over, train
from kernwright.kernels.base import Kernel
from kernwright.losses import Loss
from kernwright.model import Calibration, Fold, HeldOut, Machine
from kernwright.model.ledger import FUSED, UNCONSTRAINED, Entry
from kernwright.model.level_means import LevelMeans, with_level_means
from kernwright.runtime.threads import run_tasks
from kernwright.solvers.base import Solution
from kernwright.tables.data import Data
from kernwright.trees.client import shared_workers

log = logging.getLogger("kernwright")

_SUPPORT_SAMPLE = 1_000  # Support rows behind the support scores, over all folds.
_QUICK_TREES = 12_000  # Up to this many rows, trees regrow before it is known whether they earned a weight.
_FREE_MEMBER = "not monotone, so not used"
_FREE_FUSION = "every line above, fused"


@dataclass(frozen=True)
class Fit:
    """The outcome of `fit`."""

    machines: tuple[Machine, ...]  # Those with weight.
    ledger: tuple[Entry, ...]
    held_out: HeldOut
    level_means: LevelMeans
    data: Data  # The training rows as the machines hold them: reordered, with their level means.
    order: Tensor  # (n,) where each of those rows stood in the data given.
    n_solved: int = 0  # The leading rows that the machines were solved on; 0 for all of them.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Trial:
    """A member after one fold. Each dict is keyed by its machines' names."""

    kernel: Kernel
    alpha: float
    outputs: dict[str, Tensor]  # On the fold's probe rows.
    linked: dict[str, bool]
    finished: dict[str, Solution]  # What will ship, where the scoring gave it already.
    regrown: Kernel | None = None  # Its trees on every row, where they grew while a kernel was learning.


@dataclass(frozen=True)
class _Stage:
    """A fold's rows, support first."""

    data: Data
    n_support: int
    probe: Tensor  # Positions to predict: the query rows, then a sample of the support rows.
    n_query: int
    level_means: LevelMeans

    @property
    def support(self) -> Data:
        return self.data.take(slice(self.n_support))

    @property
    def support_means(self) -> LevelMeans:
        """The level means of the support rows alone, which the query rows were given."""
        return self.level_means.refitted(self.support)


@dataclass(frozen=True)
class _Credit:
    """What the query rows decided."""

    ledger: tuple[Entry, ...]
    shares: dict[str, tuple[Calibration, float]]  # Of the machines that earned a weight.
    members: dict[str, Tensor]  # Cross-fitted raw predictions of each machine,
    fused: Tensor  # and of the fusion.


@shared_workers()
def fit(data: Data, plan: Plan, folds: list[Fold], loss: Loss, alpha: float | None) -> Fit:
    """Fit the plan's machines. `alpha` is the ridge, or None to learn one for each kernel.

    With one fold, each kernel ships as learned on its support rows. With several, the last fold's kernel
    goes on learning on every row.
    """
    if data.times is None and runs_forward(data, folds):
        data = replace(data, times=torch.arange(len(data), dtype=torch.float64))
    covered = torch.cat([folds[0].support, folds[0].query])
    single = len(folds) == 1 and len(covered) == len(data)
    stages = [_stage(data, fold, _SUPPORT_SAMPLE // len(folds)) for fold in folds]
    trials = _try_all(plan, stages, alpha, nest=single and plan.refit)

    log.info("Choosing weights on the query rows")
    [credit] = run_tasks([partial(_credit, plan, stages, trials, loss)], threads=1)
    if single or not plan.refit:
        whole, order = stages[0].data, covered
        level_means = stages[0].level_means if plan.refit else stages[0].support_means
    else:
        (whole, level_means), order = with_level_means(data, len(data)), torch.arange(len(data))
    finishes = [
        partial(_finish, member, own[-1], whole, alpha, credit.shares, relearn=not single)
        for member, own in zip(plan.members, trials, strict=True)
        if credit.shares.keys() & member.solvers.keys()
    ]
    machines = tuple(machine for group in run_tasks(finishes, width=plan.width) for machine in group)
    place = torch.empty(len(data), dtype=torch.int64).index_copy_(0, order, torch.arange(len(order)))
    moved = tuple(Fold(place[fold.support], place[fold.query]) for fold in folds)
    held_out = HeldOut(moved, credit.members, credit.fused)
    n_solved = 0 if plan.refit else stages[0].n_support
    return Fit(machines, credit.ledger, held_out, level_means, whole, order, n_solved)


def _stage(data: Data, fold: Fold, n_sampled: int) -> _Stage:
    n_support, n_query = len(fold.support), len(fold.query)
    rows, level_means = with_level_means(data.take(torch.cat([fold.support, fold.query])), n_support)
    sample = torch.randperm(n_support, generator=data.generator())[: max(1, n_sampled)]
    probe = torch.cat([n_support + torch.arange(n_query), sample])
    return _Stage(rows, n_support, probe, n_query, level_means)


def _try_all(plan: Plan, stages: list[_Stage], alpha: float | None, *, nest: bool) -> list[list[_Trial]]:
    """Each member's trial on each fold. `nest` allows work on every row to be done along the way.

    Learning gains little from threads, so kernels learn side by side while the trees grow. Factorizations
    gain much, and so come after.
    """
    pairs = [(member, stage) for member in plan.members for stage in stages]

    def start(member: Member, stage: _Stage) -> _Trial:
        log.info("Learning %s on %s support rows", " and ".join(member.solvers), f"{stage.n_support:,}")
        trial = _Trial(*train(member, stage.support, alpha), {}, {}, {})
        if member.kernel.grows_trees:
            _solve(member, stage, trial, nest=False, ship=not plan.refit)
            if nest and member.shipped and len(stage.data) <= _QUICK_TREES and stage.data.outputs() <= 2:
                regrown, _ = carry_over(member, trial.kernel, trial.alpha, stage.data, alpha, relearn=False)
                return replace(trial, regrown=regrown)
        return trial

    trials = run_tasks([partial(start, *pair) for pair in pairs], width=plan.width)
    solves = [
        partial(_solve, member, stage, trial, nest=nest and member.shipped, ship=not plan.refit)
        for (member, stage), trial in zip(pairs, trials, strict=True)
        if not trial.outputs
    ]
    run_tasks(solves, width=plan.width if len(stages) > 1 else 1)
    return [trials[k : k + len(stages)] for k in range(0, len(trials), len(stages))]


def _solve(member: Member, stage: _Stage, trial: _Trial, *, nest: bool, ship: bool) -> None:
    """Solve on the support rows, and fill in the trial."""
    for name, solver in member.solvers.items():
        log.info("Solving %s by %s", name, solver.label)
        if nest and solver.nests:
            solutions = solver.solve_nested(trial.kernel, stage.data, trial.alpha, stage.n_support)
            scored, trial.finished[name] = solutions
        else:
            scored = solver.solve(trial.kernel, stage.support, trial.alpha)
        if ship:
            trial.finished[name] = scored
        trial.outputs[name], trial.linked[name] = scored.expansion(stage.data.x[stage.probe]), scored.linked


def _credit(plan: Plan, stages: list[_Stage], trials: list[list[_Trial]], loss: Loss) -> _Credit:
    """Score every machine and their fusion, and choose the weights to ship."""
    machines = [
        (name, member, own)
        for member, own in zip(plan.members, trials, strict=True)
        for name in member.solvers
    ]
    outputs = torch.stack([torch.cat([trial.outputs[name] for trial in own]) for name, _, own in machines])
    probed = Data.join([stage.data.take(stage.probe) for stage in stages])
    baselines = torch.cat([loss.baseline(stage.support).expand(len(stage.probe), -1) for stage in stages])
    is_query = torch.cat([torch.arange(len(stage.probe)) < stage.n_query for stage in stages])
    query, support = probed.take(is_query), probed.take(~is_query)

    def entry(name: str, weight: float, on_support: Tensor, on_query: Tensor) -> Entry:
        inside, _ = loss.score(on_support, baselines[~is_query], support)
        error = loss.error(on_query, query.y, query.weights())
        return Entry(name, inside, *loss.score(on_query, baselines[is_query], query), weight, "", error)

    def fuse(chosen: list[int]) -> tuple[Fusion, Tensor, Tensor, Tensor]:
        linked = [machines[k][2][0].linked[machines[k][0]] for k in chosen]
        setting = (outputs[chosen][:, is_query], linked, query, loss)
        fusion = fit_fusion(*setting, loss.baseline(stages[-1].data if plan.refit else stages[-1].support))
        crossed = cross_fit(*setting, baselines[is_query].mean(0))
        return fusion, fusion.members(outputs[chosen][:, ~is_query]), *crossed

    shipped = [k for k, (_, member, _) in enumerate(machines) if member.shipped]
    fusion, inside, members, fused = fuse(shipped)
    totals = [entry(FUSED, 1.0, fusion.mix(inside), fused)]
    if len(shipped) < len(machines):
        free, inside, members, free_fused = fuse(list(range(len(machines))))
        totals.insert(0, replace(entry(UNCONSTRAINED, 0.0, free.mix(inside), free_fused), note=_FREE_FUSION))
    weighed = zip(shipped, fusion.calibrations, fusion.weights.tolist(), strict=True)
    shares = {machines[k][0]: (calibration, weight) for k, calibration, weight in weighed if weight}
    ledger = [
        replace(
            entry(name, shares[name][1] if name in shares else 0.0, on_support, on_query),
            solver=member.solvers[name].label,
            note=own[-1].kernel.remark() if member.shipped else _FREE_MEMBER,
        )
        for (name, member, own), on_support, on_query in zip(machines, inside, members, strict=True)
    ]
    by_name = {line.kernel: raw for line, raw in zip(ledger, members, strict=True)}
    return _Credit((*ledger, *totals), shares, by_name, fused)


def _finish(
    member: Member,
    trial: _Trial,
    whole: Data,
    alpha: float | None,
    shares: dict[str, tuple[Calibration, float]],
    *,
    relearn: bool,
) -> list[Machine]:
    """The member's machines that earned a weight, solved on every row."""
    solvers = {name: solver for name, solver in member.solvers.items() if name in shares}
    kernel, ridge = trial.regrown or trial.kernel, trial.alpha
    if solvers.keys() - trial.finished.keys():
        log.info("Refitting %s on all %s rows", " and ".join(solvers), f"{len(whole):,}")
        if trial.regrown is None:
            kernel, ridge = carry_over(member, kernel, ridge, whole, alpha, relearn=relearn)
    return [
        Machine(
            name, solver, ridge, trial.finished.get(name) or solver.solve(kernel, whole, ridge), *shares[name]
        )
        for name, solver in solvers.items()
    ]
