"""The estimators' settings as a typed value, and their checks."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from kernwright.data.rows.table import TableOptions, TrainingTable, read_rows
from kernwright.data.rows.targets import Targets
from kernwright.errors import InputError
from kernwright.fit.threshold import check_decision
from kernwright.losses import loss_for, with_loss
from kernwright.losses.base import LossOptions
from kernwright.losses.cox import Cox

_FUSIONS = [("machines", "query"), ("kernels", "query"), ("kernels", "sure")]  # Each with a criterion.


@dataclass(kw_only=True, eq=False, repr=False)
class FitOptions(TableOptions):
    """The settings that every estimator takes. `KernelEstimator` documents them."""

    kernel: Any = "auto"
    solver: Any = "auto"
    alpha: float | str = "auto"
    cv: Any = "auto"
    fusion: str = "machines"
    criterion: str = "query"
    refit: bool = True
    device: str = "auto"
    max_memory: float | str = "auto"
    time_limit: float | None = None
    n_jobs: int | None = None
    verbose: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(FitOptions, LossOptions):
    """All that the lower layers know of an estimator: its task and its parameters. Bad values are refused."""

    task: str = "regression"  # Or "classification", or "survival".
    threshold: float | str | None = None
    pos_label: Any = None
    series: Any = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        for name in ("scale", "refit", "keep_rows"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        if not isinstance(gap := self.gap, Real) or not 0 <= float(gap) < np.inf:
            raise InputError(
                f"gap must be a number from 0, in the time column's units or in days, not {gap!r}."
            )
        if (limit := self.time_limit) is not None and not (
            isinstance(limit, Real) and 0 < float(limit) < np.inf
        ):
            raise InputError(f"time_limit must be a number of seconds above 0, or None, not {limit!r}.")
        if gap and self.time is None:
            raise InputError("gap is a stretch of time, so it needs a time column. Name one with time=.")
        if (self.fusion, self.criterion) not in _FUSIONS:
            raise InputError(
                "fusion must be 'machines', with criterion='query', or 'kernels', with 'query' or 'sure'; "
                f"not {self.fusion!r} with {self.criterion!r}."
            )

    def read(
        self, X: Any, targets: Targets, weight: Any, groups: Any, *, payloads: bool = True
    ) -> TrainingTable:
        """The user's table as rows that carry their loss, once the task's own settings are checked."""
        robust = self.loss != "squared_error"
        table = read_rows(
            X, targets, weight, groups, self, exposure=self.exposure, payloads=payloads, robust=robust
        )
        data = early = table.data
        if data.times is not None:  # A loss may take its scale from targets, and so from no held-out one.
            early = data.take(data.parts(max(5, self.cv + 1 if isinstance(self.cv, int) else 0)) == 0)
        if self.task == "regression":
            data = data.with_task(loss=with_loss(early, self).task.loss)
        if self.task == "survival":
            data = data.with_task(loss=Cox.create(data, self))
        classes = targets.classes
        if classes is not None and check_decision(self.threshold, self.pos_label, classes) == 0:
            # The machines hold the second class monotone, and the user has named the first.
            data = data.with_task(monotone=tuple(-sign for sign in data.task.monotone))
        (loss := loss_for(data)).check(data.y, table.positions)
        unsuited = {
            "this loss": not loss.least_squares,
            "monotone columns": data.task.monotone,
            "refit=False": not self.refit,
        }
        if self.fusion == "kernels" and (name := next(filter(unsuited.get, unsuited), None)):
            raise InputError(f"fusion='kernels' cannot serve {name}. Use fusion='machines'.")
        return replace(table, data=data)


def ridge_of(alpha: Any) -> float | None:
    """The ridge that was asked for, or None to learn it."""
    if isinstance(alpha, str) and alpha == "auto":
        return None
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < np.inf:
        raise InputError(f"alpha must be 'auto' or a finite number from 0, not {alpha!r}.")
    return float(alpha)
