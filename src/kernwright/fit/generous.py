"""What more time buys: longer learning, polished kernels, larger cells and more folds."""

import copy
from dataclasses import replace

from kernwright.data.rows.data import Data
from kernwright.fit.candidate import Candidate
from kernwright.fit.folds import make_folds
from kernwright.fit.pacing import Effort
from kernwright.fit.plan import Plan
from kernwright.model import Fold
from kernwright.solvers import Solver
from kernwright.solvers.base import Shape

_MORE_FOLDS = 5


def efforts(data: Data, plan: Plan, folds: list[Fold], *, own_folds: bool) -> list[Effort]:
    """The usual fit, and then ever larger ones. What the user chose stays: kernels, solvers and folds."""
    size = 1.0 if len(folds) == 1 else len(folds) + 0.5
    longer = _with(plan, data, copies=1, large_cells=False)
    longest = _with(plan, data, copies=2, large_cells=True)
    more = "longer learning" + (" and more kernels" if plan.chosen else "")
    found = [
        Effort(size, plan, folds, "the usual fit"),
        Effort(3.2 * size, longer, folds, more),
        Effort(6 * size, longest, folds, f"much {more}"),
    ]
    if own_folds and len(folds) == 1 and plan.refit and data.times is None:
        in_turn = make_folds(data, _MORE_FOLDS)
        found.append(
            Effort(6 * (_MORE_FOLDS + 0.5), longest, in_turn, f"much {more}, on {len(in_turn)} folds")
        )
    return found


def _with(plan: Plan, data: Data, *, copies: int, large_cells: bool) -> Plan:
    candidates, main = [], max(plan.candidates, key=lambda each: each.trust)
    for each in plan.candidates:
        if each.kernel.reference or not each.shipped:
            candidates.append(each)
            continue
        shape = Shape(len(data), each.kernel.width(data.features), data.outputs())
        solvers = {name: _larger(by, shape, plan) if large_cells else by for name, by in each.solvers.items()}
        schedule = replace(each.schedule, steps=each.schedule.steps * 3 // 2)
        candidates.append(longer := replace(each, solvers=solvers, schedule=schedule))
        if plan.chosen and each is main:  # Further seeds of the other kernels gained next to nothing.
            candidates += [_further(longer, k) for k in range(1, copies + 1)]
    return replace(plan, candidates=candidates)


def _further(candidate: Candidate, k: int) -> Candidate:
    """The kth candidate to fit beside this one, with a seed of its own."""
    kernel, [(name, solver)] = candidate.kernel.unhurried(), candidate.solvers.items()
    name, number = (name, k + 1) if kernel is candidate.kernel else (kernel.name, k)
    solvers = {name if number == 1 else f"{name}_{number}": solver}
    return replace(candidate, kernel=kernel, solvers=solvers, seed=candidate.seed + 1_000 * k)


def _larger(solver: Solver, shape: Shape, plan: Plan) -> Solver:
    """The solver with cells half as large again, if it has cells that we chose and the memory allows."""
    if not (plan.notes and solver.core().local):
        return solver
    larger = copy.deepcopy(solver)
    larger.core().set_params(size=larger.core().get_params()["size"] * 3 // 2)
    return larger if larger.memory(shape) <= plan.budget else solver
