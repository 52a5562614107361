"""From a user's `kernel=` and `solver=` to the machines to fit, checked against the memory budget."""

import copy
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from kernwright.errors import InputError
from kernwright.kernels import Kernel, Leaf, Metric, Split
from kernwright.kernels.base import KERNELS
from kernwright.kernels.data import Data
from kernwright.selection.folds import Fold
from kernwright.selection.learning import Schedule
from kernwright.selection.periods import seasonal_kernel
from kernwright.solvers import Boosting, Solver, auto
from kernwright.solvers.base import SOLVERS, Shape

T = TypeVar("T")

_WIDEST_SPLIT = 3_000  # Ramps. Past this, each distance of the split kernel costs more than it earns.
_MOST_BOOSTED_TARGETS = 32  # Boosting grows a tree per class or target in every round.
_LEAF_KERNEL_UP_TO = 20_000


@dataclass(frozen=True)
class Member:
    """A kernel, learned once, and the solver of each machine made from it, by the machine's name."""

    kernel: Kernel
    solvers: dict[str, Solver]
    schedule: Schedule


@dataclass(frozen=True)
class Plan:
    """What to fit."""

    members: list[Member]
    notes: list[str]  # Why these solvers.
    width: int  # How many members the memory lets run side by side.


def make_plan(kernel: Any, solver: Any, data: Data, fold: Fold, budget: int) -> Plan:
    """Resolve names, pick solvers, and refuse what is unsuitable or too large, before any work is done."""
    asked = None if _is_auto(solver) else resolve(solver, SOLVERS, Solver, "solver")
    if _is_auto(kernel):
        candidates = _default_members(data, fold, asked)
    else:
        listed = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
        if not listed:
            raise InputError("kernel is an empty list. Name at least one kernel, or use 'auto'.")
        kernels = [resolve(each, KERNELS, Kernel, "kernel") for each in listed]
        candidates = [(k, {k.name: asked}) for k in kernels]
    members, reasons, needs, seen = [], {}, [], Counter[str]()
    for each, wishes in candidates:
        shape = Shape(len(data), each.width(data.features), data.y.shape[1])
        solvers = {}
        for name, picked in wishes.items():
            seen[name] += 1
            name = name if seen[name] == 1 else f"{name}_{seen[name]}"
            if picked is None:
                picked, why = auto.choose(each, shape, budget)
                reasons[name] = f"{picked!r}, because {why}"
            picked.check(each)
            auto.require_room(picked, each, shape, budget)
            needs.append(picked.memory(shape))
            solvers[name] = picked
        members.append(Member(each, solvers, _schedule(each, data)))
    # On a large table each member can use every thread, and memory is better spent on one at a time.
    width = max(1, budget // max(needs)) if len(data) <= auto.EXACT_UP_TO else 1
    notes = [f"Solver for {name}: {why}." for name, why in reasons.items()]
    return Plan(members, notes, width)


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


def _default_members(
    data: Data, fold: Fold, asked: Solver | None
) -> list[tuple[Kernel, dict[str, Solver | None]]]:
    """The kernels of `kernel="auto"`, less those that the table's shape or the asked solver rules out."""
    members: list[tuple[Kernel, dict[str, Solver | None]]] = [(Metric(), {"metric": asked})]
    if Split().width(data.features) <= _WIDEST_SPLIT:
        members.append((Split(), {"split": asked}))
    if (seasonal := seasonal_kernel(data.take(fold.support))) is not None:
        members.append((seasonal, {seasonal.name: asked}))
    if data.y.shape[1] <= _MOST_BOOSTED_TARGETS:
        members += _default_trees(data, asked)
    return [member for member in members if asked is None or auto.suits(asked, member[0])] or members


def _default_trees(data: Data, asked: Solver | None) -> list[tuple[Kernel, dict[str, Solver | None]]]:
    if len(data) > _LEAF_KERNEL_UP_TO:
        return [(Leaf(max_leaves=64, learning_rate=0.1, min_rows=20), {"booster": Boosting()})]
    leaf = {} if isinstance(asked, Boosting) else {"leaf": asked}
    return [(Leaf(), {**leaf, "booster": Boosting()})]


def _schedule(kernel: Kernel, data: Data) -> Schedule:
    schedule = Schedule()
    return replace(schedule, steps=min(schedule.steps, 20 + len(data) // 2))
