"""From a user's `kernel=` and `solver=` to the members to fit, checked against the memory budget."""

import copy
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit import portfolio
from kernwright.fit.kernel_fusion import fused_kernels
from kernwright.fit.members import BoosterMember, KernelMember, Member, Role
from kernwright.fit.settings import Settings, ridge_of
from kernwright.kernels import Kernel
from kernwright.kernels.base import KERNELS
from kernwright.kernels.leaf import Leaf
from kernwright.kernels.linear import Additive
from kernwright.kernels.radial.metric import Metric
from kernwright.kernels.text.joined import Vectors
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.model.ledger import NAIVE
from kernwright.solvers import Newton, Solver, auto
from kernwright.solvers.base import SOLVERS, Shape
from kernwright.solvers.boosting import Boosting
from kernwright.solvers.cells import Cells
from kernwright.solvers.cholesky import Cholesky
from kernwright.solvers.distillation import restatable, restating_bytes
from kernwright.solvers.naive import Naive, time_axis
from kernwright.solvers.primal import Primal

T = TypeVar("T")


_FREE = "not monotone, so not used"


@dataclass(frozen=True)
class Plan:
    """What to fit."""

    members: list[Member]
    notes: dict[str, str]  # Why a member, by name, got its solver.
    width: int  # How many members the memory lets run side by side.
    searched: bool  # Whether the members are the portfolio's, and so may be stopped.
    refit: bool = True  # False ships the machines that were scored.

    def main_only(self) -> "Plan":
        """If there is a main kernel: without its rivals and the trees, and with no search for columns."""
        if self.members[0].role is not Role.MAIN:
            return self
        others = [each.name for each in self.members if each.role in (Role.RIVAL, Role.LEARNER, Role.TREES)]
        return replace(self.without(others), searched=False)

    def without(self, names: list[str]) -> "Plan":
        """Without the members of these names."""
        notes = {name: note for name, note in self.notes.items() if name not in names}
        return replace(self, members=[each for each in self.members if each.name not in names], notes=notes)


def make_plan(data: Data, fold: Fold, settings: Settings, budget: int) -> Plan:
    """Resolve names, pick solvers, and refuse what is unsuitable or too large, before any work is done."""
    planner, searched = _Planner(data, settings, budget), is_auto(settings.kernel)
    if not searched:
        listed = list(settings.kernel) if isinstance(settings.kernel, list | tuple) else [settings.kernel]
        if not listed:
            raise InputError("kernel is an empty list. Name at least one kernel, or use 'auto'.")
        members = [planner.member(resolve(each, KERNELS, Kernel, "kernel")) for each in listed]
    elif any(data.task.monotone):
        members = planner.monotone_portfolio()
    else:
        members = planner.portfolio(fold)
    _require_readers(members, data)
    if settings.fusion == "kernels":
        members = fused_kernels(members, settings.criterion)
    else:
        members += _naive_members(data, may_ship=settings.keep_rows and not any(data.task.monotone))
    return Plan(members, planner.notes, max(1, budget // planner.most_memory), searched, settings.refit)


class _Planner:
    """Makes members of kernels, and keeps their names, their memory and why each got its solver."""

    def __init__(self, data: Data, settings: Settings, budget: int) -> None:
        self.data, self.settings, self.budget = data, settings, budget
        self.asked = None if is_auto(settings.solver) else resolve(settings.solver, SOLVERS, Solver, "solver")
        self.names, self.notes, self.most_memory = Counter[str](), dict[str, str](), 1

    def portfolio(self, fold: Fold) -> list[Member]:
        """The default members, less the kernels that the asked solver cannot solve."""
        found, trees = portfolio.kernels(self.data, fold), self._boosters()
        suited = [pair for pair in found if self.asked is None or auto.suits(self.asked, pair[0])]
        if trees and self.settings.fusion == "kernels":  # A sum of kernels takes the trees' leaves.
            suited, trees = [*suited, (Leaf(**vars(trees[0].booster(self.data))), Role.TREES)], []
        kernels = [replace(self.member(kernel), role=role) for kernel, role in suited or found * (not trees)]
        return [*map(self._with_low_rank, kernels), *trees]

    def _with_low_rank(self, member: Member) -> Member:
        free = self.asked is None and self.settings.fusion == "machines"
        plain = free and isinstance(member.solver, Cholesky | Cells)
        return replace(member, exact=member.solver) if plain and isinstance(member, KernelMember) else member

    def monotone_portfolio(self) -> list[Member]:
        """The members that can hold the constraint, and two free ones that show what it costs."""
        trees = self._boosters()
        held = [self.member(Additive())] if self.asked is None or auto.suits(self.asked, Additive()) else []
        free = [self.member(Metric(), shipped=False), *trees]
        return [*held, *trees, *(replace(m, name=f"free {m.name}", shipped=False, note=_FREE) for m in free)]

    def _boosters(self) -> list[BoosterMember]:
        return [replace(each, keep_rows=self.settings.keep_rows) for each in portfolio.boosters(self.data)]

    def member(self, kernel: Kernel, *, shipped: bool = True) -> Member:
        """The member that solves this kernel."""
        data, keep_rows = self.data, self.settings.keep_rows
        name, monotone = numbered(kernel.name, self.names), shipped and any(data.task.monotone)
        kernel = kernel if keep_rows else restatable(kernel)
        shape = Shape(len(data), kernel.width(data.features), data.outputs())
        solver = (self.asked if shipped else None) or self._solver(name, kernel, shape, monotone=monotone)
        _require_suited(solver.core(), kernel, data, monotone=monotone)
        if isinstance(solver, Boosting) and isinstance(kernel, Leaf):
            return BoosterMember(name=name, booster=lambda _: kernel.booster(), keep_rows=keep_rows)
        # The additive kernel's solve is cheap enough to take two classes through the link.
        logistic = auto.suits(Primal(), kernel) and data.labels is not None and data.outputs() == 2
        linked = logistic or solver.links or not loss_for(data).least_squares
        if linked and solver.penalized and not solver.links:
            # On a large table each step is dear, and the last ones move no score.
            solver = Newton(solver) if len(data) <= auto.EXACT_UP_TO else Newton(solver, tol=0.05, max_iter=8)
        solver.check(kernel)
        auto.require_room(solver, kernel, shape, self.budget)
        self.most_memory = max(self.most_memory, solver.memory(shape))
        if not keep_rows and kernel.spatial:
            self.most_memory = max(self.most_memory, restating_bytes(shape, self.budget))
        alpha = ridge_of(self.settings.alpha)
        return KernelMember(
            name=name, solver=solver, kernel=kernel, alpha=alpha, linked=linked, keep_rows=keep_rows
        )

    def _solver(self, name: str, kernel: Kernel, shape: Shape, *, monotone: bool) -> Solver:
        if monotone and auto.suits(Boosting(), kernel):
            return Boosting()
        solver, why = auto.choose(kernel, shape, self.budget, cells=not loss_for(self.data).censored)
        self.notes[name] = f"Solver for {name}: {solver!r}, because {why}."
        return solver


def _naive_members(data: Data, *, may_ship: bool) -> list[Member]:
    """The forecasts that the rows bring; or else, for an amount in time, the seasonal naive one."""
    solvers = {name: Naive(name) for name, _ in data.task.guesses}
    if not solvers and data.labels is None and not loss_for(data).censored and time_axis(data) is not None:
        solvers = {NAIVE: Naive()}
    shipped = may_ship or bool(data.task.guesses)
    return [
        Member(name=name, solver=solver, shipped=shipped, role=Role.BASELINE if name == NAIVE else Role.OTHER)
        for name, solver in solvers.items()
    ]


def _require_readers(members: list[Member], data: Data) -> None:
    read = {role for each in members if isinstance(each, KernelMember) for role in each.kernel.tags.reads}
    for feature in data.features:
        if feature.role in Vectors.tags.reads and feature.role not in read:
            held = (
                "a sparse matrix" if feature.role == "sparse" else f"the vectors in {quote(feature.column)}"
            )
            raise InputError(
                f"Only the kernel 'vectors' reads {held}. Name it in kernel, or leave the kernel and the "
                "solver on 'auto' and monotone unset."
            )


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


def is_auto(option: Any) -> bool:
    """Whether a `kernel` or a `solver` is left to us."""
    return option in ("auto", ["auto"]) if isinstance(option, str | list) else False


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
