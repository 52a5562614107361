"""The fit: learn on support rows, score and fuse on query rows, then solve on every row."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.fit.candidate import Candidate
from kernwright.fit.plan import Plan
from kernwright.fit.race import race
from kernwright.fit.scoring import fuse, scorer_for
from kernwright.fit.training import carry_over
from kernwright.fit.trials import FoldRows, Output, Trial, run_trials
from kernwright.losses import Loss, loss_for
from kernwright.model import Calibration, Fold, HeldOut, Machine
from kernwright.model.ledger import FUSED, UNCONSTRAINED, Entry
from kernwright.model.level_means import LevelMeans, with_level_means
from kernwright.runtime.progress import progress
from kernwright.runtime.threads import run_tasks

log = logging.getLogger("kernwright")

_SUPPORT_SAMPLE = 1_000  # Support rows behind the support scores, over all folds.
_FREE_MEMBER = "not monotone, so not used"
_FREE_FUSION = "every line above, fused"
_BEHIND_MEMBERS = (
    "behind its members, because each part of the query rows is scored with weights chosen on other parts, "
    "which favoured other machines"
)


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
    warnings: tuple[str, ...] = ()


def fit(data: Data, plan: Plan, folds: list[Fold]) -> Fit:
    """Fit the plan's machines.

    With one fold, each kernel ships as learned on its support rows. With several, the last fold's kernel
    goes on learning on every row.
    """
    progress().expect(1)  # The solve on every row.
    plan, stopped = race(data, plan, folds)
    covered = torch.cat([folds[0].support, folds[0].query])
    single = len(folds) == 1 and len(covered) == len(data)
    divided = [FoldRows.of(data, fold, _SUPPORT_SAMPLE // len(folds)) for fold in folds]
    first, nest = divided[0], single and plan.refit
    trials = run_trials(plan.candidates, divided, width=plan.width, nest=nest, keep=not plan.refit)

    log.info("Choosing weights on the query rows")
    [credit] = run_tasks([partial(_credit, plan, trials, stopped, loss_for(data))], threads=1)
    if single or not plan.refit:
        whole, order = first.data, covered
        level_means = first.level_means if plan.refit else first.level_means.refitted(first.support)
    else:
        (whole, level_means), order = with_level_means(data, len(data)), torch.arange(len(data))
    finishes = [
        partial(_finish, candidate, own[-1], whole, credit.shares, relearn=not single)
        for candidate, own in zip(plan.candidates, trials, strict=True)
        if credit.shares.keys() & candidate.solvers.keys()
    ]
    machines = tuple(machine for group in run_tasks(finishes, width=plan.width) for machine in group)
    place = torch.empty(len(data), dtype=torch.int64).index_copy_(0, order, torch.arange(len(order)))
    moved = tuple(Fold(place[fold.support], place[fold.query]) for fold in folds)
    held_out = HeldOut(moved, credit.members, credit.fused)
    return Fit(
        machines, credit.ledger, held_out, level_means, whole, order, 0 if plan.refit else first.n_support
    )


@dataclass(frozen=True)
class _Credit:
    """What the query rows decided."""

    ledger: tuple[Entry, ...]
    shares: dict[str, tuple[Calibration, float]]  # Of the machines that earned a weight.
    members: dict[str, Tensor]  # Cross-fitted raw predictions of each machine,
    fused: Tensor  # and of the fusion.


def _credit(plan: Plan, trials: list[list[Trial]], stopped: list[Entry], loss: Loss) -> _Credit:
    """Score every machine and their fusion, and choose the weights to ship."""
    tried = {name: pair for pair in zip(plan.candidates, trials, strict=True) for name in pair[0].solvers}
    outputs = {name: Output.join([t.outputs[name] for t in own]) for name, (_, own) in tried.items()}
    scorer, last = scorer_for([trial.rows for trial in trials[0]], loss), trials[0][-1].rows
    baseline = loss.baseline(last.data if plan.refit else last.support)
    shipped = [name for name, (candidate, _) in tried.items() if candidate.shipped]
    every = fused = fuse([outputs[name] for name in shipped], scorer, baseline)
    totals = [scorer.entry(FUSED, fused.on_sample[-1], fused.on_query[-1])]
    if len(shipped) < len(tried):
        every = fuse(list(outputs.values()), scorer, baseline)
    if any(not each.shipped and not each.kernel.reference for each in plan.candidates):
        totals.insert(
            0, scorer.entry(UNCONSTRAINED, every.on_sample[-1], every.on_query[-1], 0.0, "", _FREE_FUSION)
        )
    weighed = zip(shipped, fused.fusion.calibrations, fused.fusion.weights.tolist(), strict=True)
    shares = {name: (calibration, weight) for name, calibration, weight in weighed if weight}
    ledger = []
    for k, (name, (candidate, own)) in enumerate(tried.items()):
        weight, solver = shares[name][1] if name in shares else 0.0, candidate.solvers[name].label
        note = own[-1].kernel.remark() if candidate.shipped or candidate.kernel.reference else _FREE_MEMBER
        ledger.append(scorer.entry(name, every.on_sample[k], every.on_query[k], weight, solver, note))
    if all(totals[-1].error > 1.01 * line.error for line in ledger if line.weight):
        totals[-1] = replace(totals[-1], note=_BEHIND_MEMBERS)
    members = dict(zip(tried, every.on_query[:-1], strict=True))
    return _Credit((*ledger, *stopped, *totals), shares, members, fused.on_query[-1])


def _finish(
    candidate: Candidate,
    trial: Trial,
    whole: Data,
    shares: dict[str, tuple[Calibration, float]],
    *,
    relearn: bool,
) -> list[Machine]:
    """The candidate's machines that earned a weight, solved on every row."""
    solvers = {name: solver for name, solver in candidate.solvers.items() if name in shares}
    kernel, ridge = trial.kernel, trial.alpha
    if solvers.keys() - trial.finished.keys():
        log.info("Refitting %s on all %s rows", " and ".join(solvers), f"{len(whole):,}")
        kernel, ridge = carry_over(candidate, kernel, ridge, whole, relearn=relearn)
    machines = []
    for name, solver in solvers.items():
        solution, (calibration, weight) = (
            trial.finished.get(name) or solver.solve(kernel, whole, ridge),
            shares[name],
        )
        machines.append(Machine(name, solver, ridge, solution, trial.limited(calibration, whole), weight))
    return machines
