"""The fit: learn on support rows, score and fuse on query rows, then solve on every row."""

import copy
import logging
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernwright.kernels.base import Kernel
from kernwright.kernels.data import Data
from kernwright.losses import Loss
from kernwright.runtime.records import record
from kernwright.runtime.threads import run_tasks
from kernwright.selection.folds import Fold, runs_forward
from kernwright.selection.fusion import Calibration, Fusion, cross_fit, fit_fusion
from kernwright.selection.learning import learn, ridge_on_held_out
from kernwright.selection.ledger import FUSED, Entry, score
from kernwright.selection.level_means import LevelMeans, with_level_means
from kernwright.selection.plan import Member, Plan
from kernwright.solvers.base import Solution, Solver
from kernwright.trees.client import shared_workers

log = logging.getLogger("kernwright")

_SUPPORT_SAMPLE = 2_000  # Support rows behind the support scores, over all folds.


@record("machine")
@dataclass(frozen=True, eq=False)
class Machine:
    """One kernel, solved on every row. It adds weight × calibration(expansion(x)) to the raw prediction."""

    name: str
    solver: Solver
    alpha: float
    solution: Solution
    calibration: Calibration
    weight: float


@record("held_out")
@dataclass(frozen=True, eq=False)
class HeldOut:
    """Raw predictions for the query rows, fold after fold. No row's label had a part in its own."""

    folds: tuple[Fold, ...]  # Positions in the training rows.
    members: dict[str, Tensor]  # (q, t) for each machine of the ledger
    raw: Tensor  # (q, t) fused

    @property
    def rows(self) -> Tensor:
        """The position of each prediction's row, (q,)."""
        return torch.cat([fold.query for fold in self.folds])


@dataclass(frozen=True)
class Fit:
    """The outcome of `fit`."""

    machines: tuple[Machine, ...]  # Those with weight.
    ledger: tuple[Entry, ...]
    held_out: HeldOut
    level_means: LevelMeans
    data: Data  # The training rows as the machines hold them: reordered, with their level means.
    order: Tensor  # (n,) where each of those rows stood in the data given.


@dataclass(frozen=True)
class _Trial:
    """A member after one fold. Each dict is keyed by its machines' names."""

    kernel: Kernel
    alpha: float
    outputs: dict[str, Tensor]  # On the fold's probe rows.
    linked: dict[str, bool]
    finished: dict[str, Solution]  # On every row, where that came almost free with the scoring.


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


@shared_workers()
def fit(data: Data, plan: Plan, folds: list[Fold], loss: Loss, alpha: float | None) -> Fit:
    """Fit the plan's machines. `alpha` is the ridge, or None to learn one for each kernel.

    With one fold, each kernel ships as learned on its support rows. With several, the last fold's kernel
    goes on learning on every row.
    """
    if data.times is None and runs_forward(data, folds):
        data = replace(data, times=torch.arange(len(data), dtype=torch.float64))
    single = len(folds) == 1 and len(folds[0].support) + len(folds[0].query) == len(data)
    order = torch.cat([folds[0].support, folds[0].query]) if single else torch.arange(len(data))
    stages = [_stage(data, fold, _SUPPORT_SAMPLE // len(folds)) for fold in folds]
    tasks = [partial(_try_member, member, stages, alpha, single) for member in plan.members]
    trials = run_tasks(tasks, width=plan.width)

    log.info("Choosing weights on the query rows")
    [(fusion, ledger, members, fused)] = run_tasks([partial(_credit, plan, stages, trials, loss)], threads=1)
    names = [entry.kernel for entry in ledger[:-1]]
    shares = dict(zip(names, zip(fusion.calibrations, fusion.weights.tolist(), strict=True), strict=True))
    whole, level_means = (
        (stages[0].data, stages[0].level_means) if single else with_level_means(data, len(data))
    )
    finishes = [
        partial(_finish, member, tried[-1], whole, alpha, shares, relearn=not single)
        for member, tried in zip(plan.members, trials, strict=True)
        if any(shares[name][1] for name in member.solvers)
    ]
    machines = tuple(machine for group in run_tasks(finishes, width=plan.width) for machine in group)
    place = order.argsort()
    moved = tuple(Fold(place[fold.support], place[fold.query]) for fold in folds)
    return Fit(
        machines,
        ledger,
        HeldOut(moved, dict(zip(names, members, strict=True)), fused),
        level_means,
        whole,
        order,
    )


def _stage(data: Data, fold: Fold, n_sampled: int) -> _Stage:
    n_support, n_query = len(fold.support), len(fold.query)
    rows, level_means = with_level_means(data.take(torch.cat([fold.support, fold.query])), n_support)
    sample = torch.randperm(n_support, generator=data.generator())[: max(1, n_sampled)]
    return _Stage(
        rows, n_support, torch.cat([n_support + torch.arange(n_query), sample]), n_query, level_means
    )


def train(member: Member, support: Data, alpha: float | None) -> tuple[Kernel, float]:
    """A copy of the member's kernel, prepared and learned on `support` alone, and its ridge."""
    kernel = copy.deepcopy(member.kernel).double()
    kernel.prepare(support)
    trial = kernel.trial()
    if not any(solver.penalized for solver in member.solvers.values()) and kernel.grows_trees:
        return kernel, 0.0
    if trial and alpha is None:
        return kernel, ridge_on_held_out(trial[0], support.take(trial[1]), support.take(trial[2]))
    return kernel, learn(kernel, support, alpha, member.schedule)


def _try_member(member: Member, stages: list[_Stage], alpha: float | None, single: bool) -> list[_Trial]:
    return [_try_fold(member, stage, alpha, single) for stage in stages]


def _try_fold(member: Member, stage: _Stage, alpha: float | None, single: bool) -> _Trial:
    log.info("Learning %s on %s support rows", " and ".join(member.solvers), f"{stage.n_support:,}")
    kernel, ridge = train(member, stage.support, alpha)
    trial = _Trial(kernel, ridge, {}, {}, {})
    for name, solver in member.solvers.items():
        log.info("Solving %s by %s", name, solver.name)
        if single and solver.nests and not kernel.grows_trees:
            scored, trial.finished[name] = solver.solve_nested(kernel, stage.data, ridge, stage.n_support)
        else:
            scored = solver.solve(kernel, stage.support, ridge)
        trial.outputs[name], trial.linked[name] = scored.expansion(stage.data.x[stage.probe]), scored.linked
    return trial


def _credit(
    plan: Plan, stages: list[_Stage], trials: list[list[_Trial]], loss: Loss
) -> tuple[Fusion, tuple[Entry, ...], Tensor, Tensor]:
    """The fusion to ship, the ledger, and the cross-fitted raw predictions of the machines and the fusion."""
    machines = [
        (name, s, tried)
        for m, tried in zip(plan.members, trials, strict=True)
        for name, s in m.solvers.items()
    ]
    outputs = torch.stack(
        [torch.cat([trial.outputs[name] for trial in tried]) for name, _, tried in machines]
    )
    linked = [tried[0].linked[name] for name, _, tried in machines]
    probed = Data.join([stage.data.take(stage.probe) for stage in stages])
    baselines = torch.cat([loss.baseline(stage.support).expand(len(stage.probe), -1) for stage in stages])
    is_query = torch.cat([torch.arange(len(stage.probe)) < stage.n_query for stage in stages])
    query, support = probed.take(is_query), probed.take(~is_query)

    setting = (outputs[:, is_query], linked, query, loss, loss.baseline(stages[0].support))
    members, fused = cross_fit(*setting)
    fusion = fit_fusion(*setting)
    inside = fusion.members(outputs[:, ~is_query])

    def entry(name: str, solver: str, weight: float, on_support: Tensor, on_query: Tensor) -> Entry:
        support_score, _ = score(loss, on_support, baselines[~is_query], support)
        query_score, se = score(loss, on_query, baselines[is_query], query)
        return Entry(
            name,
            support_score,
            query_score,
            se,
            weight,
            solver,
            loss.error(on_query, query.y, query.weights()),
        )

    lines = zip(machines, fusion.weights.tolist(), inside, members, strict=True)
    ledger = [
        replace(entry(name, solver.name, weight, on_support, on_query), note=tried[-1].kernel.remark())
        for (name, solver, tried), weight, on_support, on_query in lines
    ]
    return fusion, (*ledger, entry(FUSED, "", 1.0, fusion.mix(inside), fused)), members, fused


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
    solvers = {name: solver for name, solver in member.solvers.items() if shares[name][1]}
    kernel, ridge = trial.kernel, trial.alpha
    if solvers.keys() - trial.finished.keys():
        log.info("Refitting %s on all %s rows", " and ".join(solvers), f"{len(whole):,}")
        kernel = kernel.refitted(whole)
        if relearn and not kernel.grows_trees:
            ridge = learn(kernel, whole, alpha, member.schedule.continued(), start=ridge)
    return [
        Machine(
            name, solver, ridge, trial.finished.get(name) or solver.solve(kernel, whole, ridge), *shares[name]
        )
        for name, solver in solvers.items()
    ]
