"""Fusion of kernels: K = Σ w K, and one solve."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.fitting import mixing
from kernwright.fitting.credit import in_sample_leak
from kernwright.fitting.folds import runs_forward
from kernwright.fitting.fusion import cross_fit, fit_fusion
from kernwright.fitting.loop import Fit
from kernwright.fitting.mixing import Choice
from kernwright.fitting.plan import Member, Plan
from kernwright.fitting.risk import Problem, default_alphas
from kernwright.fitting.training import carry_over, train
from kernwright.kernels import Data, Kernel, Sum
from kernwright.losses import Loss
from kernwright.model import Calibration, Fold, HeldOut, Machine
from kernwright.model.ledger import FUSED, Entry
from kernwright.model.level_means import with_level_means
from kernwright.runtime.threads import run_tasks
from kernwright.solvers import Boosting, Solver, auto
from kernwright.trees.client import shared_workers

log = logging.getLogger("kernwright")

_WEIGHING_ROWS = 1_200  # Support rows behind the choice of weights, whose cost grows with their cube.
_JUDGING_ROWS = 2_000  # Query rows behind it, over all folds.
_SUPPORT_SAMPLE = 2_000  # Support rows behind the support scores, over all folds.


@dataclass(frozen=True)
class _Learned:
    """One fold, with every kernel learned on its support rows."""

    support: Data
    query: Data
    sample: Data  # Of the support rows.
    kernels: list[Kernel]
    alphas: list[float]
    sizes: list[float]  # Each kernel's mean diagonal.

    def mixture(self, members: list[Member], choice: Choice) -> Kernel:
        used = [k for k, weight in enumerate(choice.weights) if weight]
        weights = [choice.weights[k] / self.sizes[k] for k in used]
        return Sum.of(
            [members[k].kernel for k in used], [self.kernels[k] for k in used], weights, self.support
        )


@dataclass(frozen=True)
class _Outputs:
    """A machine's outputs, fold after fold."""

    query: Tensor
    sample: Tensor
    linked: bool


@shared_workers()
def fit(data: Data, plan: Plan, folds: list[Fold], loss: Loss, alpha: float | None, criterion: str) -> Fit:
    """Like `fitting.fit`, with one machine on a convex mixture of the plan's kernels.

    The ledger scores each kernel alone and gives its weight in the mixture. For the mixture's own score,
    each part of the query rows is predicted with weights chosen on the other parts, or on the earlier ones.
    """
    if data.times is None and runs_forward(data, folds):
        data = replace(data, times=torch.arange(len(data), dtype=torch.float64))
    members = _mixable(plan, data)
    names, solvers = zip(*(item for member in members for item in member.solvers.items()), strict=True)
    learned = [_learn(members, data, fold, alpha, len(folds), plan.width) for fold in folds]
    query, last = Data.join([each.query for each in learned]), learned[-1]
    solver = _common_solver(solvers, last.mixture(members, Choice((1.0,) * len(members), 1.0)))

    log.info("Weighing the kernels by %s", criterion)
    part = query.parts(5 if len(data) <= auto.EXACT_UP_TO else 2)  # Each part may cost a solve.
    final, choices = _choose(learned, query, part, alpha, criterion)
    alone = [
        _outputs(learned, own, [(each.kernels[k], each.alphas[k]) for each in learned])
        for k, own in enumerate(solvers)
    ]
    runs = {
        choice: _outputs(learned, solver, [(each.mixture(members, choice), choice.alpha) for each in learned])
        for choice in dict.fromkeys(choices.values())
    }
    mixed = replace(runs[choices[max(choices)]], query=torch.empty_like(query.y))
    for k, choice in choices.items():
        mixed.query[part == k] = runs[choice].query[part == k]

    notes = [kernel.remark() for kernel in last.kernels]
    lines = [*zip(names, solvers, final.weights, notes, alone, strict=True), (FUSED, solver, 1.0, "", mixed)]
    entries, raws, calibrations = zip(*(_credit(*line, learned, loss) for line in lines), strict=True)

    log.info("Solving the fused kernel on all %s rows", f"{len(data):,}")
    whole, level_means = with_level_means(data, len(data))
    carried = [
        carry_over(member, kernel, ridge, whole, alpha, relearn=False)[0] if weight else kernel
        for member, kernel, ridge, weight in zip(
            members, last.kernels, last.alphas, final.weights, strict=True
        )
    ]
    solution = solver.solve(replace(last, kernels=carried).mixture(members, final), whole, final.alpha)
    leaks = [name for name, k in zip(names, last.kernels, strict=True) if k.built_on_ is not None]
    if criterion == "sure" and leaks:
        warning = f"{in_sample_leak(*leaks)} Use criterion='query'. {solution.warning}"
        solution = replace(solution, warning=warning.strip())
    machine = Machine(FUSED, solver, final.alpha, solution, calibrations[-1], 1.0)
    held_out = HeldOut(tuple(folds), dict(zip(names, raws[:-1], strict=True)), raws[-1])
    return Fit((machine,), entries, held_out, level_means, whole, torch.arange(len(data)))


def _mixable(plan: Plan, data: Data) -> list[Member]:
    """The plan's kernels, each with one solver. A booster's own output is not a kernel, so it drops out."""
    if data.family or any(data.monotone) or not plan.refit:
        raise InputError(
            "fusion='kernels' needs squared error or classes, no monotone column, and refit=True. "
            "Use fusion='machines'."
        )
    members = [
        replace(member, solvers={name: solver})
        for member in plan.members
        for name, solver in member.solvers.items()
        if not isinstance(solver, Boosting)
    ]
    if not members:
        raise InputError(
            "fusion='kernels' solves a sum of kernels, which boosting cannot. Use another solver."
        )
    return members


def _common_solver(solvers: tuple[Solver, ...], mixture: Kernel) -> Solver:
    """Of the kernels' own solvers, one that suits their sum: an exact one if there is any."""
    ranked = sorted(solvers, key=lambda solver: solver.name != "cholesky")
    solver = next((solver for solver in ranked if auto.suits(solver, mixture)), ranked[0])
    solver.check(mixture)
    return solver


def _learn(
    members: list[Member], data: Data, fold: Fold, alpha: float | None, folds: int, width: int
) -> _Learned:
    n = len(fold.support)
    log.info("Learning the kernels on %s support rows", f"{n:,}")
    rows, _ = with_level_means(data.take(torch.cat([fold.support, fold.query])), n)
    support = rows.take(slice(n))
    sample = support.sample(max(1, _SUPPORT_SAMPLE // folds))
    trained = run_tasks([partial(train, member, support, alpha) for member in members], width=width)
    kernels, alphas = (list(side) for side in zip(*trained, strict=True))
    with torch.no_grad():
        sizes = [float(kernel.diagonal(kernel.embed_all(sample.x)).mean()) or 1.0 for kernel in kernels]
    return _Learned(support, rows.take(slice(n, None)), sample, kernels, alphas, sizes)


def _choose(
    learned: list[_Learned], query: Data, part: Tensor, alpha: float | None, criterion: str
) -> tuple[Choice, dict[int, Choice]]:
    """The choice to ship, and for each part of the query rows one that its labels had no say in."""
    n = round(_WEIGHING_ROWS / len(learned) ** (1 / 3))
    share = max(1, _JUDGING_ROWS // len(learned))
    picks = [torch.randperm(len(each.query), generator=query.generator())[:share] for each in learned]
    problems = [
        [
            replace(Problem.of(kernel, each.support.sample(n), each.query.take(rows)), size=size)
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
    parts = part.split([len(each.query) for each in learned])
    judging = torch.cat([own[rows] for own, rows in zip(parts, picks, strict=True)])
    first, count = learned[0], len(learned[0].kernels)
    ridge = (torch.tensor(first.alphas).clamp(min=1e-4) / torch.tensor(first.sizes)).log().mean().exp()
    prior, choices = Choice((1 / count,) * count, float(ridge)), {}
    for k in part.unique().tolist():
        others = judging != k if query.times is None else judging < k
        choices[k] = settled(search.by_query(others) if others.any() else prior)
    return final, choices


def _outputs(learned: list[_Learned], solver: Solver, settings: list[tuple[Kernel, float]]) -> _Outputs:
    """Solve each fold's kernel, with its ridge, on that fold's support rows."""
    on_query, on_sample = [], []
    for each, (kernel, ridge) in zip(learned, settings, strict=True):
        solution = solver.solve(kernel, each.support, ridge)
        on_query.append(solution.expansion(each.query.x))
        on_sample.append(solution.expansion(each.sample.x))
    return _Outputs(torch.cat(on_query), torch.cat(on_sample), solution.linked)


def _credit(
    name: str,
    solver: Solver,
    weight: float,
    note: str,
    outputs: _Outputs,
    learned: list[_Learned],
    loss: Loss,
) -> tuple[Entry, Tensor, Calibration]:
    """A machine's line of the ledger, its cross-fitted raw predictions, and the calibration to ship."""

    def scored(raw: Tensor, parts: list[Data]) -> tuple[float, float]:
        pairs = zip(learned, parts, strict=True)
        baselines = torch.cat([loss.baseline(each.support).expand(len(rows), -1) for each, rows in pairs])
        return loss.score(raw, baselines, Data.join(parts))

    queries = [each.query for each in learned]
    query = Data.join(queries)
    setting = (outputs.query[None], [outputs.linked], query, loss, loss.baseline(learned[0].support))
    (_, raw), [calibration] = cross_fit(*setting), fit_fusion(*setting).calibrations
    inside, _ = scored(calibration(outputs.sample), [each.sample for each in learned])
    error = loss.error(raw, query.y, query.weights())
    return Entry(name, inside, *scored(raw, queries), weight, solver.label, error, note), raw, calibration
