"""From a user's `kernel=` and `solver=` to the machines to fit, checked against the memory budget."""

import copy
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit import defaults
from kernwright.fit.candidate import Candidate, Proposal
from kernwright.fit.payloads import fitted_to_payloads, with_readers
from kernwright.kernels import Kernel
from kernwright.kernels.base import KERNELS
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.solvers import Newton, Solver, auto
from kernwright.solvers.base import SOLVERS, Shape
from kernwright.solvers.row_free import row_free

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    """What to fit."""

    candidates: list[Candidate]
    notes: list[str]  # Why these solvers.
    width: int  # How many candidates the memory lets run side by side.
    budget: int  # In bytes.
    chosen: bool  # Whether the kernels are our choice, and so may be raced or added to.
    refit: bool = True  # False ships the machines that were scored.

    def without_trees(self) -> "Plan":
        """Less the candidates that grow trees; and with none at all, if no other would ship."""
        kept = [each for each in self.candidates if not each.kernel.grows_trees]
        return replace(self, candidates=kept if any(each.shipped for each in kept) else [])


def make_plan(
    kernel: Any,
    solver: Any,
    data: Data,
    fold: Fold,
    budget: int,
    *,
    alpha: float | None = None,
    keep_rows: bool = True,
    refit: bool = True,
) -> Plan:
    """Resolve names, pick solvers, and refuse what is unsuitable or too large, before any work is done."""
    asked = None if _is_auto(solver) else resolve(solver, SOLVERS, Solver, "solver")
    if _is_auto(kernel):
        proposals = with_readers(defaults.proposals(data, fold, asked), data, asked)
    else:
        proposals = _listed(kernel, asked, data)
    candidates, notes, needs, seen = [], [], [], Counter[str]()
    for proposal in fitted_to_payloads(proposals, data, keep_rows=keep_rows):
        each, shipped, solvers = proposal.kernel, proposal.shipped, {}
        shape = Shape(len(data), each.width(data.features), data.outputs())
        linked = not loss_for(data).least_squares or each.wants_link(data)
        for name, picked in proposal.solvers.items():
            name = numbered(name, seen)
            if picked is None:
                picked, why = auto.choose(each, shape, budget, cells=not loss_for(data).censored)
                notes.append(f"Solver for {name}: {picked!r}, because {why}.")
            _require_suited(picked.core(), each, data, monotone=shipped and any(data.task.monotone))
            linked = linked or picked.links
            picked = _wrapped(picked, data, linked=linked, keep_rows=keep_rows or not shipped)
            picked.check(each)
            auto.require_room(picked, each, shape, budget)
            needs.append(picked.memory(shape))
            solvers[name] = picked
        schedule, seed, trust = proposal.schedule or defaults.schedule(data), data.task.seed, proposal.trust
        if each.extrapolates and data.labels is None:  # Leaving out a period tests only filling it in.
            schedule = replace(schedule, likelihood=1.0)
        candidates.append(Candidate(each, solvers, schedule, alpha, seed, linked, shipped, keep_rows, trust))
    return Plan(candidates, notes, max(1, budget // max(needs)), budget, _is_auto(kernel), refit)


def numbered(name: str, seen: Counter[str]) -> str:
    """`name`, with a number if it has been `seen` before."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}_{seen[name]}"


def resolve(given: Any, registry: dict[str, type[T]], base: type[T], noun: str) -> T:
    """A kernel or solver of our own to work on: built from its name, or a copy of the user's."""
    if isinstance(given, base):
        return copy.deepcopy(given)
    if isinstance(given, str) and given.lower() in registry:
        return registry[given.lower()]()
    raise InputError(
        f"Unknown {noun} {given!r}. Use 'auto', a {base.__name__}, or one of: {', '.join(sorted(registry))}."
    )


def _is_auto(option: Any) -> bool:
    return option in ("auto", ["auto"]) if isinstance(option, str | list) else False


def _listed(kernel: Any, asked: Solver | None, data: Data) -> list[Proposal]:
    listed = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
    if not listed:
        raise InputError("kernel is an empty list. Name at least one kernel, or use 'auto'.")
    kernels = [resolve(each, KERNELS, Kernel, "kernel") for each in listed]
    held = (
        SOLVERS[k.monotone_solver]() if k.monotone_solver and any(data.task.monotone) else None
        for k in kernels
    )
    return [Proposal(k, {k.name: asked or own}) for k, own in zip(kernels, held, strict=True)]


def _require_suited(solver: Solver, kernel: Kernel, data: Data, *, monotone: bool) -> None:
    if monotone and not solver.holds_monotone:
        raise InputError(
            f"The {kernel.name} kernel solved by {solver.name} cannot promise a monotone column. "
            "Leave the kernel and the solver on 'auto', or use the kernels 'additive' and 'leaf'."
        )
    if loss_for(data).censored and solver.local:
        raise InputError(
            "The cells solver cannot fit survival, since a risk set spans every cell. Use 'centers'."
        )


def _wrapped(solver: Solver, data: Data, *, linked: bool, keep_rows: bool) -> Solver:
    """The solver as the task needs it: through the link, and leaving no rows in its answer."""
    if not keep_rows and (own := solver.without_rows()):
        solver, keep_rows = own, True
    if linked and solver.penalized and not solver.links:
        # On a large table each step is dear, and the last ones move no score.
        solver = Newton(solver) if len(data) <= auto.EXACT_UP_TO else Newton(solver, tol=0.05, max_iter=8)
    return solver if keep_rows else row_free(solver)
