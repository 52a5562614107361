"""Fusion of kernels: K = Σ w K, and one solve."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.fit import mixing
from kernwright.fit.candidate import Candidate
from kernwright.fit.loop import Fit
from kernwright.fit.mixing import Choice
from kernwright.fit.plan import Plan
from kernwright.fit.risk import Problem, default_alphas, in_sample_leak
from kernwright.fit.scoring import fuse, scorer_for
from kernwright.fit.training import carry_over
from kernwright.fit.trials import FoldRows, Output, Trial, run_trials
from kernwright.kernels import Data, Kernel, Sum
from kernwright.losses import loss_for
from kernwright.model import Fold, HeldOut, Machine
from kernwright.model.ledger import FUSED
from kernwright.model.level_means import with_level_means
from kernwright.solvers import ConjugateGradient, Solver, auto

log = logging.getLogger("kernwright")

_WEIGHING_ROWS = 1_200  # Support rows behind the choice of weights, whose cost grows with their cube.
_JUDGING_ROWS = 2_000  # Query rows behind it, over all folds.
_SUPPORT_SAMPLE = 2_000  # Support rows behind the support scores, over all folds.


class _Learned:
    """One fold, with every kernel learned on its support rows."""

    def __init__(self, candidates: list[Candidate], trials: Sequence[Trial]) -> None:
        self.given, self.trials, self.rows = [each.kernel for each in candidates], trials, trials[0].rows
        self.kernels, x = [trial.kernel for trial in trials], self.rows.sample.x
        self.sizes = [float(k.diagonal(k.embed_all(x)).detach().mean()) or 1.0 for k in self.kernels]

    def mixture(self, choice: Choice) -> Kernel:
        """The chosen sum, of kernels scaled to a mean diagonal of 1."""
        used = [k for k, weight in enumerate(choice.weights) if weight]
        weights = [choice.weights[k] / self.sizes[k] for k in used]
        return Sum.of(
            [self.given[k] for k in used], [self.kernels[k] for k in used], weights, self.rows.support
        )

    def output(self, choice: Choice, solver: Solver) -> Output:
        """What the chosen sum predicts."""
        trial = Trial(self.rows, self.mixture(choice), choice.alpha)
        trial.solve({FUSED: solver})
        return trial.outputs[FUSED]


def fit(data: Data, plan: Plan, folds: list[Fold], criterion: str) -> Fit:
    """Like `loop.fit`, with one machine on a convex mixture of the plan's kernels.

    The ledger scores each kernel alone and gives its weight in the mixture. For the mixture's own score,
    each part of the query rows is predicted with weights chosen on the other parts, or on the earlier ones.
    """
    candidates, loss = _mixable(plan), loss_for(data)
    names, solvers = zip(*(item for each in candidates for item in each.solvers.items()), strict=True)
    divided = [FoldRows.of(data, fold, _SUPPORT_SAMPLE // len(folds)) for fold in folds]
    trials, scorer = run_trials(candidates, divided, width=plan.width), scorer_for(divided, loss)
    learned = [_Learned(candidates, own) for own in zip(*trials, strict=True)]
    last = learned[-1]
    solver = _common_solver(solvers, last.mixture(Choice((1.0,) * len(candidates), 1.0)))

    log.info("Weighing the kernels by %s", criterion)
    part = scorer.query.parts(5 if len(data) <= auto.EXACT_UP_TO else 2)  # Each part may cost a solve.
    final, choices = _choose(learned, scorer.query, part, candidates[0].alpha, criterion)
    outputs = [Output.join([t.outputs[name] for t in own]) for name, own in zip(names, trials, strict=True)]
    outputs.append(_mixed_output(learned, solver, part, choices))
    judged = [fuse([output], scorer, loss.baseline(divided[0].support)) for output in outputs]
    lines = [
        *zip(names, final.weights, solvers, (k.remark() for k in last.kernels), strict=True),
        (FUSED, 1.0, solver, ""),
    ]
    entries = tuple(
        scorer.entry(name, own.on_sample[-1], own.on_query[-1], weight, by.label, note)
        for own, (name, weight, by, note) in zip(judged, lines, strict=True)
    )

    log.info("Solving the fused kernel on all %s rows", f"{len(data):,}")
    whole, level_means = with_level_means(data, len(data))
    last.kernels = [
        carry_over(candidate, trial.kernel, trial.alpha, whole, relearn=False)[0] if weight else trial.kernel
        for candidate, trial, weight in zip(candidates, last.trials, final.weights, strict=True)
    ]
    solution = solver.solve(last.mixture(final), whole, final.alpha)
    leaks = [name for name, k in zip(names, last.kernels, strict=True) if k.built_on_ is not None]
    if criterion == "sure" and leaks:
        warning = f"{in_sample_leak(*leaks)} Use criterion='query'. {solution.warning}"
        solution = replace(solution, warning=warning.strip())
    machine = Machine(FUSED, solver, final.alpha, solution, judged[-1].fusion.calibrations[0], 1.0)
    *alone, mixed = (own.on_query[-1] for own in judged)
    held_out = HeldOut(tuple(folds), dict(zip(names, alone, strict=True)), mixed)
    return Fit((machine,), entries, held_out, level_means, whole, torch.arange(len(data)))


def _mixable(plan: Plan) -> list[Candidate]:
    """The plan's kernels, each with one solver. Of a default booster, the kernel of its leaves is used."""
    if plan.chosen and len(plan.without_trees().candidates) not in (0, len(plan.candidates)):
        trees = next(each for each in plan.candidates if each.kernel.grows_trees)
        leaf = replace(trees, solvers={"leaf": ConjugateGradient(tol=1e-2)})
        plan = replace(plan, candidates=[*plan.candidates, leaf])
    candidates = [
        replace(candidate, solvers={name: solver})
        for candidate in plan.candidates
        for name, solver in candidate.solvers.items()
        if solver.name != "boosting"
    ]
    if not candidates:
        raise InputError(
            "fusion='kernels' solves a sum of kernels, which boosting cannot. Use another solver."
        )
    return candidates


def _common_solver(solvers: tuple[Solver, ...], mixture: Kernel) -> Solver:
    """Of the kernels' own solvers, one that suits their sum: an exact one if there is any."""
    ranked = sorted(solvers, key=lambda solver: solver.name != "cholesky")
    solver = next((solver for solver in ranked if auto.suits(solver, mixture)), ranked[0])
    solver.check(mixture)
    return solver


def _choose(
    learned: list[_Learned], query: Data, part: Tensor, alpha: float | None, criterion: str
) -> tuple[Choice, dict[int, Choice]]:
    """The choice to ship, and for each part of the query rows one that its labels had no say in."""
    n = round(_WEIGHING_ROWS / len(learned) ** (1 / 3))
    share = max(1, _JUDGING_ROWS // len(learned))
    picks = [torch.randperm(len(each.rows.query), generator=query.generator())[:share] for each in learned]
    problems = [
        [
            replace(Problem.of(kernel, each.rows.support.sample(n), each.rows.query.take(rows)), size=size)
            for kernel, size in zip(each.kernels, each.sizes, strict=True)
        ]
        for each, rows in zip(learned, picks, strict=True)
    ]
    unit = float(query.weights().mean())
    # A ridge of 0 cannot be searched, so the weights are chosen just above it.
    alphas = (
        default_alphas(unit, 16, 1) if alpha is None else torch.tensor([max(alpha, 1e-8 * unit)]).double()
    )
    search = mixing.search(problems, alphas)

    def settled(choice: Choice) -> Choice:
        return choice if alpha is None else replace(choice, alpha=alpha)

    final = settled(search.by_sure() if criterion == "sure" else search.by_query())
    if criterion == "sure":
        return final, dict.fromkeys(part.unique().tolist(), final)
    places = torch.arange(len(query)).split([len(each.rows.query) for each in learned])
    judging = torch.cat([own[rows] for own, rows in zip(places, picks, strict=True)])
    first, count = learned[0], len(learned[0].kernels)
    ridge = (
        (torch.tensor([trial.alpha for trial in first.trials]).clamp(min=1e-4) / torch.tensor(first.sizes))
        .log()
        .mean()
        .exp()
    )
    prior, choices = Choice((1 / count,) * count, float(ridge)), {}
    for k in part.unique().tolist():
        others = query.apart_from(part == k)[judging]
        choices[k] = settled(search.by_query(others) if others.any() else prior)
    return final, choices


def _mixed_output(
    learned: list[_Learned], solver: Solver, part: Tensor, choices: dict[int, Choice]
) -> Output:
    """The mixture's output, in which each part of the query rows has its own choice."""
    runs = {
        choice: Output.join([each.output(choice, solver) for each in learned])
        for choice in dict.fromkeys(choices.values())
    }
    last = runs[choices[max(choices)]]
    query = torch.empty_like(last.query)
    for k, choice in choices.items():
        query[part == k] = runs[choice].query[part == k]
    return replace(last, query=query)
