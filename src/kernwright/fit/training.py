"""One candidate's kernel: built and learned on support rows, and later carried over to every row."""

import copy
from dataclasses import replace

from kernwright.fit.candidate import Candidate
from kernwright.fit.learning import learn
from kernwright.kernels import Data, Kernel
from kernwright.losses import loss_for
from kernwright.solvers import ConjugateGradient, Newton, Solver
from kernwright.solvers.anonymous import blurred

_LEAF_RIDGES = (16.0, 4.0, 1.0, 0.25)
_QUANTILE_ROWS = 1_500


def train(candidate: Candidate, support: Data) -> tuple[Kernel, float]:
    """A copy of the candidate's kernel, prepared and learned on `support` alone, and its ridge."""
    kernel, alpha = copy.deepcopy(candidate.kernel).double(), candidate.alpha
    support, loss = _learned_from(candidate, support), loss_for(support)
    kernel.build(_shown(candidate, support))
    trial = kernel.trial()
    if kernel.grows_trees and not any(solver.penalized for solver in candidate.solvers.values()):
        return kernel, 0.0
    if trial and kernel.descends:
        copied, kept, held = trial[0], support.take(trial[1]), support.take(trial[2])
        if any(parameter.requires_grad for parameter in kernel.parameters()):
            learn(copied, held, alpha, candidate.schedule)  # The copy shares its parameters with the kernel.
        if alpha is not None:
            return kernel, alpha
        unit, quick = float(loss.working(kept).weights().mean()), ConjugateGradient(tol=3e-2)
        solver = quick if loss.least_squares else Newton(quick, tol=0.05, max_iter=6)
        return kernel, _best_ridge(copied, solver, kept, held, [unit * ridge for ridge in _LEAF_RIDGES])
    if kernel.descends:
        ridge = learn(kernel, support, alpha, candidate.schedule, start=kernel.first_ridge())
    else:
        ridge = kernel.settle(support, linked=candidate.linked)
    if alpha is not None:
        return kernel, alpha
    if loss.ridge_factors and not kernel.suited_solver:  # Its own solver has settled it by the loss itself.
        some = support.sample(_QUANTILE_ROWS)
        kept, held = map(some.take, some.holdout(len(some)))
        ridges = [ridge * factor for factor in loss.ridge_factors]
        ridge = _best_ridge(kernel, Newton(tol=0.05), kept, held, ridges) if len(held) else ridge
    return kernel, ridge


def carry_over(
    candidate: Candidate, kernel: Kernel, ridge: float, whole: Data, *, relearn: bool
) -> tuple[Kernel, float]:
    """The kernel and the ridge to ship. Trees grow again on every row; with `relearn`, the rest learns on."""
    if relearn and not kernel.descends:
        return train(candidate, whole)
    whole = _learned_from(candidate, whole)
    kernel = kernel.refitted(_shown(candidate, whole))
    if relearn and not kernel.grows_trees:
        learned = learn(kernel, whole, candidate.alpha, candidate.schedule.continued(), start=ridge)
        ridge = ridge if loss_for(whole).ridge_factors else learned
    if relearn or kernel.grows_trees:
        kernel.record_labels(whole)
    return kernel, ridge


def _learned_from(candidate: Candidate, data: Data) -> Data:
    """The rows with the candidate's seed. Copies that will recur are not hidden from each other."""
    return replace(data, groups=None if data.task.recurring else data.groups).with_task(seed=candidate.seed)


def _shown(candidate: Candidate, data: Data) -> Data:
    """The rows as the candidate's kernel may see them when it sets its knots or grows its trees."""
    data = loss_for(data).for_trees(data if candidate.shipped else data.with_task(monotone=()))
    return data if candidate.keep_rows else blurred(data)


def _best_ridge(kernel: Kernel, solver: Solver, kept: Data, held: Data, ridges: list[float]) -> float:
    """Of falling `ridges`, the last before the loss on `held` rises, for a solve on `kept`."""
    loss = loss_for(replace(kept, labels=None))  # Classes are judged as they are solved, by least squares.
    best = (float("inf"), ridges[0])
    for ridge in ridges:
        raw = solver.solve(kernel, kept, ridge).expansion(held.x)
        error = float(held.weights() @ loss.pointwise(raw, held.y))
        if error >= best[0]:
            break
        best = (error, ridge)
    return best[1]
