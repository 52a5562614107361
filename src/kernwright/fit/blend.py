"""One blend: members learn on support rows, are stacked on query rows, and are then solved on every row."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernwright.data.names import listing
from kernwright.data.rows.data import Data
from kernwright.fit.derive import with_chosen_columns
from kernwright.fit.plan import Plan
from kernwright.fit.stacking import scorer_for, stack
from kernwright.fit.text_score import with_text_score
from kernwright.fit.trials import FoldRows, Trial, run_trials
from kernwright.losses import Calibration, Loss, loss_for
from kernwright.model import Fold, HeldOut, Machine
from kernwright.model.encoder import TargetEncoder
from kernwright.model.ledger import FUSED, UNCONSTRAINED, Entry
from kernwright.runtime.progress import expect
from kernwright.runtime.threads import run_tasks
from kernwright.solvers.auto import EXACT_UP_TO
from kernwright.solvers.nystrom import Nystrom

log = logging.getLogger("kernwright")

_SUPPORT_SAMPLE = 1_000  # Support rows behind the support scores, over all folds.
_FREE_FUSION = "every line above, fused"
_BEHIND_MEMBERS = (
    "behind its members, because each part of the query rows is scored with weights chosen on other parts, "
    "which favoured other machines"
)


@dataclass(frozen=True)
class Fit:
    """The outcome of `blend`."""

    machines: tuple[Machine, ...]  # Those with weight.
    ledger: tuple[Entry, ...]
    held_out: HeldOut
    encoder: TargetEncoder
    data: Data  # The training rows as the machines hold them: reordered, with their target encodings.
    order: Tensor  # (n,) where each of those rows stood in the data given.
    n_solved: int = 0  # The leading rows that the machines were solved on; 0 for all of them.
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def blend(data: Data, plan: Plan, folds: list[Fold]) -> Fit:
    """Fit the plan's members.

    With one fold, each kernel ships as it learned on the support rows. With several, it learns on every row.
    """
    expect(1)  # The solve on every row.
    covered = torch.cat([folds[0].support, folds[0].query])
    single = len(folds) == 1 and len(covered) == len(data)
    divided = [FoldRows.of(data, fold, _SUPPORT_SAMPLE // len(folds)) for fold in folds]
    adds_columns = plan.searched and not data.task.guesses
    if adds_columns:
        divided = with_chosen_columns([with_text_score(rows) for rows in divided])
    trials = run_trials(plan.members, divided, plan.width, nest=single and plan.refit, keep=not plan.refit)

    log.info("Choosing weights on the query rows")
    [credit] = run_tasks([partial(credit_of, trials, divided, loss_for(data), refit=plan.refit)], threads=1)
    if single or not plan.refit:
        first = divided[0]
        whole, order = first.data, covered
        encoder = first.encoder if plan.refit else first.encoder.refitted(first.support)
    else:
        order = torch.arange(len(data))
        every = FoldRows.of(data, Fold(order, order[:0]))
        every = (with_text_score(every) if adds_columns else every).with_derived(divided[-1].encoder.derived)
        whole, encoder = every.data, every.encoder
    solved = whole if plan.refit else divided[0].support
    ships = [partial(_ship, *earned, solved, anew=not single) for earned in credit.earned]
    machines = tuple(run_tasks(ships, width=plan.width if len(data) <= EXACT_UP_TO else 1))
    place = torch.empty(len(data), dtype=torch.int64).index_copy_(0, order, torch.arange(len(order)))
    moved = tuple(Fold(place[fold.support], place[fold.query]) for fold in folds)
    held_out = HeldOut(moved, credit.members, credit.fused)
    names = [feature.name for feature in whole.features if feature.role == "derived"]
    notes: tuple[str, ...] = (
        (f"Derived columns, chosen on the support rows: {listing(names)}.",) if names else ()
    )
    notes += tuple(
        f"{it.name} is solved on {it.solver.n_centers} landmarks instead: noise hides what more would add."
        for it in machines
        if plan.searched and isinstance(it.solver, Nystrom) and it.solver.pivoted
    )
    n_solved = 0 if plan.refit else len(solved)
    return Fit(machines, credit.ledger, held_out, encoder, whole, order, n_solved, notes)


@dataclass(frozen=True)
class Credit:
    """What the query rows decided."""

    ledger: tuple[Entry, ...]
    earned: list[tuple[Trial, Calibration, float]]  # The last trial of each member that earned a weight.
    members: dict[str, Tensor]  # Cross-fitted raw predictions of each member,
    fused: Tensor  # and of the fusion.


def credit_of(trials: list[list[Trial]], folds: list[FoldRows], loss: Loss, *, refit: bool = True) -> Credit:
    """Score every member and their fusion, and choose the weights to ship."""
    scorer, baseline = scorer_for(folds, loss), loss.baseline(folds[-1].data if refit else folds[-1].support)
    members, shipped = [own[-1].member for own in trials], [own for own in trials if own[-1].member.shipped]
    every = fused = stack(shipped, scorer, baseline)
    if len(shipped) < len(trials):
        every = stack(trials, scorer, baseline)
    weighed = zip(shipped, fused.fusion.calibrations, fused.fusion.weights.tolist(), strict=True)
    earned = [(own[-1], calibration, weight) for own, calibration, weight in weighed if weight]
    weights = {
        name: weight * share for trial, _, weight in earned for name, share in trial.member.shares().items()
    }
    lines = {
        it.name: scorer.entry(
            it.name, on_sample, on_query, weights.get(it.name, 0.0), it.solver.label, it.note
        )
        for it, on_sample, on_query in zip(members, every.on_sample, every.on_query, strict=False)
    }
    total = lines.pop(FUSED, None) or scorer.entry(FUSED, fused.on_sample[-1], fused.on_query[-1])
    if all(total.error > 1.01 * line.error for line in lines.values() if line.weight):
        total = replace(total, note=_BEHIND_MEMBERS)
    predictions = {it.name: raw for it, raw in zip(members, every.on_query, strict=False) if it.name in lines}
    if any(scorer.query.task.monotone) and any(it.note for it in members if not it.shipped):
        free = every.on_sample[-1], every.on_query[-1]
        lines[UNCONSTRAINED] = scorer.entry(UNCONSTRAINED, *free, weight=0.0, note=_FREE_FUSION)
    return Credit((*lines.values(), replace(total, weight=1.0)), earned, predictions, fused.on_query[-1])


def _ship(trial: Trial, calibration: Calibration, weight: float, rows: Data, *, anew: bool) -> Machine:
    """The machine of a member that earned a weight."""
    member, solution = trial.member, trial.shippable
    if solution is None:
        log.info("Refitting %s on all %s rows", member.name, f"{len(rows):,}")
        solution = (member := member.relearn(rows, anew=anew)).solve(rows)
    solution = replace(solution, warning=f"{member.warning} {solution.warning}".strip())
    return Machine(
        member.name, member.solver, member.ridge, solution, member.limited(calibration, rows), weight
    )
