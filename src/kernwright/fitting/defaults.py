"""What `kernel="auto"` fits on a table of a given shape, and for how long kernels learn."""

from dataclasses import replace
from typing import Any

from kernwright.fitting.candidate import Proposal
from kernwright.fitting.learning import Schedule
from kernwright.fitting.periods import seasonal_kernel
from kernwright.kernels import Additive, Data, InContext, Leaf, Metric
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.solvers import Boosting, Solver, auto

_SMALL = 1_500  # Rows. Below this, each fifth takes a turn as the query rows, so kernels learn five times.
_LARGE, _HUGE = 20_000, 100_000
_WIDEST_ADDITIVE = 1_500
_MOST_BOOSTED_TARGETS = 32  # Boosting grows a tree per class or target in every round.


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


def _free(data: Data, fold: Fold, asked: Solver | None) -> list[Proposal]:
    main = InContext() if len(data) <= _HUGE else Metric()
    found = [Proposal(main, {main.name: asked})]
    if (seasonal := seasonal_kernel(data.take(fold.support))) is not None:
        found.append(Proposal(seasonal, {seasonal.name: asked}))
    if data.outputs() <= _MOST_BOOSTED_TARGETS:
        found += _trees(data, asked, ridge=len(data) <= _LARGE and loss_for(data).least_squares)
    scarce = len(data) < _SMALL or loss_for(data).censored
    if scarce and data.outputs() <= 2 and Additive().width(data.features) <= _WIDEST_ADDITIVE:
        found.append(Proposal(Additive(), {"additive": asked}))
    return found


def _monotone(data: Data, asked: Solver | None) -> list[Proposal]:
    """The kernels that can hold the constraint, and two free ones that show what it costs."""
    held = [Proposal(Additive(), {"additive": asked}), *_trees(data, asked, ridge=False)]
    free = [Proposal(Metric(), {"free metric": None}), replace(held[1], solvers={"free booster": Boosting()})]
    return held + [replace(each, shipped=False) for each in free]


def _trees(data: Data, asked: Solver | None, *, ridge: bool) -> list[Proposal]:
    """A booster. Beside it stands a solve on its leaves if `ridge`, or else a booster of random splits."""
    shape: dict[str, Any] = {"max_depth": 7, "learning_rate": 0.075, "l2": 0.3, "column_share": 0.35}
    if len(data) > _HUGE:
        shape = {"max_leaves": 64, "learning_rate": 0.1, "min_rows": 20}
    elif len(data) > _LARGE:
        shape = {"learning_rate": 0.05, "l2": 0.3, "min_rows": 10}
    elif loss_for(data).censored:
        shape = {"max_leaves": 8, "learning_rate": 0.07, "min_rows": 15}
    elif data.outputs() > 2:
        shape["learning_rate"] = 0.12
    if ridge and not isinstance(asked, Boosting):
        return [Proposal(Leaf(**shape), {"leaf": asked, "booster": Boosting()})]
    random: dict[str, Any] = shape | {"learning_rate": 0.1, "column_share": 0.8, "random_splits": True}
    return [
        Proposal(Leaf(**shape), {"booster": Boosting()}),
        Proposal(Leaf(**random), {"random booster": Boosting()}),
    ]
