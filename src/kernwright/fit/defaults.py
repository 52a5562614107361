"""What `kernel="auto"` fits on a table of a given shape, and for how long kernels learn."""

from dataclasses import replace
from typing import Any

import torch

from kernwright.fit.candidate import Proposal
from kernwright.fit.learning import Schedule
from kernwright.fit.risk import Problem, Spectrum
from kernwright.kernels import Additive, Data, InContext, Kernel, Leaf, Metric, Smooth, Spectral
from kernwright.kernels.spectral.periodogram import find_periods
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.solvers import Boosting, Solver, auto

_SMALL = 1_500  # Rows. Below this, each fifth takes a turn as the query rows, so kernels learn five times.
_LARGE, _HUGE = 20_000, 100_000
_FEWEST_FOR_METRIC = 400  # Rows. On fewer, gradient steps add nothing to the in-context kernel.
_WIDEST_ADDITIVE = 1_500
_PROBED_ROWS = 256
# Shares of the variance left unexplained. Above these, gradient steps, or a tiny ridge, have nothing to add.
_CLEAR, _NOISELESS = 0.45, 0.02
_FEWEST_ROUNDS = 15
_MOST_HASTE = 1.7  # Times the trees' learning rate.
# Rows of evidence in the fusion. They gave the least test error over 88 tables.
_MAIN_TRUST, _KERNEL_TRUST, _TREE_TRUST = 2.4, 0.8, 0.4
_COPY_TRUST = 0.25  # For each query row that repeats another.


def proposals(data: Data, fold: Fold, asked: Solver | None) -> list[Proposal]:
    """The default kernels, less those that the table's shape or the asked solver rules out."""
    found = _monotone(data, asked) if any(data.task.monotone) else _free(data, fold, asked)
    suited = [each for each in found if asked is None or auto.suits(asked, each.kernel)]
    return suited if any(each.shipped for each in suited) else found


def schedule(data: Data) -> Schedule:
    """How a kernel learns on these rows."""
    if len(data) < _SMALL:
        return Schedule(steps=min(50, 20 + len(data) // 2), batch=448, rough=0.8)
    if len(data) <= auto.EXACT_UP_TO:
        return Schedule(rough=0.45, prior=0.35)
    return Schedule(steps=160, batch=1024, rough=0.75, prior=0.35)  # It ends on batches as large as a cell.


def seasonal_kernel(support: Data) -> Kernel | None:
    """The spectral kernel, if the support rows have a time order or show a period.

    The other default kernels go flat past the last row, so a trend needs it even without a season.
    """
    timed = support.times is not None and any(feature.role == "trend" for feature in support.features)
    return Spectral() if timed or find_periods(support) else None


def _free(data: Data, fold: Fold, asked: Solver | None) -> list[Proposal]:
    support, others = data.take(fold.support), list[Kernel | None]()
    main = InContext() if len(data) <= _HUGE else Metric()
    if len(data.features) > len(support) / 2:  # So few rows are well served by a kernel of two numbers.
        others.append(Smooth())
    elif len(data) <= _HUGE:
        others += _for_clear_signal(data, support)
    if loss_for(data).censored and Additive().width(data.features) <= _WIDEST_ADDITIVE:
        others.append(Additive())
    return [
        Proposal(main, {main.name: asked}, trust=_MAIN_TRUST + _remembered(data, fold)),
        *(
            Proposal(kernel, {kernel.name: asked}, trust=_KERNEL_TRUST)
            for kernel in filter(None, [*others, seasonal_kernel(support)])
        ),
        *_boosters(data, beside_kernels=data.times is None and not loss_for(data).censored),
    ]


def _for_clear_signal(data: Data, support: Data) -> list[Kernel]:
    """The kernels that help only where there is little noise, if a probe of the support rows finds little."""
    plain = data.labels is None and loss_for(data).least_squares and data.times is None
    helpers: list[tuple[Kernel, float]] = [(Metric(), _CLEAR)] if len(data) >= _FEWEST_FOR_METRIC else []
    if plain and len(data) <= auto.EXACT_UP_TO:
        helpers.append((Smooth(), _NOISELESS))
    left = _unexplained(support.sample(_PROBED_ROWS)) if helpers else 1.0
    return [kernel for kernel, most in helpers if left < most]


def _remembered(data: Data, fold: Fold) -> float:
    """The main kernel's further trust if new rows will repeat old ones. It recalls them, and trees do not.

    The query rows cannot show that, since each is held out with its copies.
    """
    plain = data.labels is None and loss_for(data).least_squares and len(data) <= _HUGE
    if not (plain and data.task.recurring and data.groups is not None):
        return 0.0
    return _COPY_TRUST * len(fold.query) * (1 - len(data.groups.unique()) / len(data))


def _unexplained(rows: Data) -> float:
    """The share of the targets' variance that the in-context kernel misses when it leaves each row out."""
    (kernel := InContext()).prepare(rows)
    rows = loss_for(rows).working(rows)
    problem = Problem.of(kernel, replace(rows, y=rows.y / rows.spread()).with_task(origin=()), rows.sample(1))
    missed = Spectrum(problem).left_out(torch.tensor([kernel.ridge_], dtype=torch.float64))
    return float(missed / problem.y.square().mean())


def _monotone(data: Data, asked: Solver | None) -> list[Proposal]:
    """The kernels that can hold the constraint, and two free ones that show what it costs."""
    held = [Proposal(Additive(), {"additive": asked}), *_boosters(data)]
    free = [Proposal(Metric(), {"free metric": None})]
    free += [replace(each, solvers={"free booster": Boosting()}) for each in held[1:2]]
    return held + [replace(each, shipped=False) for each in free]


def _boosters(data: Data, *, beside_kernels: bool = False) -> list[Proposal]:
    """A booster, and one of random splits. The rows set how many trees each may grow, over all outputs.

    `beside_kernels` that are likely to lead, they take fewer and longer steps, and are scored as early
    stopping left them. That halves their time, and costs the fusion nothing.
    """
    each_round = 1 if data.labels is not None and data.outputs() == 2 else data.outputs()
    rounds = min(max(200, len(data) // 8), 1_500, (200 + len(data) // 2) // each_round)
    if rounds < _FEWEST_ROUNDS:
        return []
    shape: dict[str, Any] = {"max_depth": 7, "learning_rate": 0.075, "l2": 0.3, "column_share": 0.35}
    if len(data) > _HUGE:
        shape = {"max_leaves": 64, "learning_rate": 0.07, "min_rows": 20}
    elif len(data) > _LARGE:
        shape = {"learning_rate": 0.05, "l2": 0.3, "min_rows": 10}
    elif loss_for(data).censored:
        shape = {"max_leaves": 8, "learning_rate": 0.07, "min_rows": 15}
    elif data.outputs() > 2:
        shape["learning_rate"] = min(0.3, max(0.12, 8 / rounds))
    haste = min(_MOST_HASTE, max(1.0, _LARGE / len(data)) ** (1 / 3)) if beside_kernels else 1.0
    shape |= {"max_rounds": round(rounds / haste), "learning_rate": min(0.3, haste * shape["learning_rate"])}
    rate = max(0.1, shape["learning_rate"])
    random: dict[str, Any] = shape | {"learning_rate": rate, "column_share": 0.8, "random_splits": True}
    kinds = {"booster": shape, "random booster": random}
    if len(data) > _LARGE:  # So many rows smooth the best splits.
        del kinds["random booster"]
    elif len(data.features) >= 2 * len(data):  # The best of so many splits is noise.
        del kinds["booster"]
    kernels = {name: Leaf(**own) for name, own in kinds.items()}
    for kernel in kernels.values():
        kernel.regrows = not beside_kernels or len(data) > auto.EXACT_UP_TO
    return [Proposal(kernel, {name: Boosting()}, trust=_TREE_TRUST) for name, kernel in kernels.items()]
