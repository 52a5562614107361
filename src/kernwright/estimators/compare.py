"""One kernel, fitted by each solver."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from numbers import Integral
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.estimators.base import KernelEstimator
from kernwright.estimators.classifier import KernelClassifier
from kernwright.estimators.regressor import KernelRegressor
from kernwright.fitting.folds import make_folds
from kernwright.fitting.fusion import cross_fit
from kernwright.fitting.plan import Member, make_plan, resolve
from kernwright.fitting.settings import ridge_of
from kernwright.fitting.training import train
from kernwright.kernels import Data, Kernel
from kernwright.kernels.base import KERNELS
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.model.level_means import with_level_means
from kernwright.runtime import memory
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.solvers import Cholesky, Solver
from kernwright.solvers.base import SOLVERS, Shape
from kernwright.tables import infer_task
from kernwright.tables.outcomes import read_targets, target_frame
from kernwright.tables.rows import read_rows
from kernwright.trees.client import shared_workers

log = logging.getLogger("kernwright")

_SOLVERS = ("cholesky", "cg", "cells", "nystrom", "random_features", "centers")
_COLUMNS = ("error", "seconds", "memory", "size", "correlation", "rms_difference", "residual", "iterations")
_ESTIMATORS = {"regression": KernelRegressor, "classification": KernelClassifier}


def compare(
    X: Any,
    y: Any,
    *,
    kernel: Any = "metric",
    solvers: Sequence[str | Solver] = _SOLVERS,
    task: str = "auto",
    alpha: float | str = "auto",
    max_support: int | None = 10_000,
    sample_weight: Any = None,
    groups: Any = None,
    scale: bool | str = "auto",
    categorical: Any = None,
    ignore: Any = None,
    time: str | int | None = None,
    max_memory: float | str = "auto",
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Learn one kernel on support rows, fit it there by each solver, and score each on the query rows.

    Parameters
    ----------
    kernel : a name or a `Kernel`
    solvers : names or `Solver`s
        The exact solve is added if it is missing. One that does not suit the kernel, or does not fit in
        `max_memory`, gets its reason as its status.
    task : "auto", "regression" or "classification"
    max_support : int or None
        The most rows to solve on; None takes all that are not query rows.

    The other parameters are those of the estimators and their `fit`.

    Returns
    -------
    DataFrame
        A line per solver. `error` is the RMSE or the log loss, and `seconds` the time of the solve.
        `memory` is the bytes that it plans to allocate, and `size` those of its centers and coefficients.
        `correlation` and `rms_difference` compare its predictions, or probabilities, with the exact solve's.
        Then come its `residual`, `iterations` and `status`. `attrs["notes"]` says which rows were used.
    """
    if task not in ("auto", *_ESTIMATORS):
        raise InputError(f"task must be 'auto', 'regression' or 'classification', not {task!r}.")
    if max_support is not None and not (isinstance(max_support, Integral) and max_support >= 2):
        raise InputError(f"max_support must be None or a whole number from 2, not {max_support!r}.")
    kernel = resolve(
        "metric" if isinstance(kernel, str) and kernel == "auto" else kernel, KERNELS, Kernel, "kernel"
    )
    named, ridge, budget = _named(solvers), ridge_of(alpha), memory.budget(max_memory)
    estimator = _ESTIMATORS[infer_task(target_frame(y)[0]) if task == "auto" else task](
        scale=scale, categorical=categorical, ignore=ignore, time=time, random_state=random_state
    )
    support, query, notes = _rows(estimator, X, y, sample_weight, groups, max_support)
    lines: dict[str, dict[str, Any]] = {}
    members: dict[str, Member] = {}
    for name, solver in named.items():
        try:
            fold = Fold(torch.arange(len(support)), torch.arange(0))
            [members[name]] = make_plan(kernel, solver, support, fold, budget).members
        except InputError as refusal:
            lines[name] = {"status": str(refusal)}
    if not members:
        raise InputError(f"No solver can run. {lines[next(iter(named))]['status']}")
    with shared_workers():
        [found] = run_tasks([partial(_race, members, support, query, ridge)], threads=thread_count(n_jobs))
    table = pd.DataFrame([(lines | found)[name] for name in named], pd.Index(named, name="solver"))
    table = table.reindex(columns=[*_COLUMNS, "status"])
    table.attrs["notes"] = [
        *notes,
        f"The {kernel.name} kernel was learned once and solved on {len(support):,} support rows.",
        f"The error is the {loss_for(support).measure} on {len(query):,} query rows.",
    ]
    return table


def _named(given: Sequence[str | Solver]) -> dict[str, Solver]:
    """The solvers by their names, or by their settings too where names repeat. The exact one comes first."""
    listed = [given] if isinstance(given, str | Solver) else given
    solvers = [resolve(each, SOLVERS, Solver, "solver") for each in listed]
    exact = [solver for solver in solvers if isinstance(solver, Cholesky)] or [Cholesky()]
    solvers = exact + [solver for solver in solvers if not isinstance(solver, Cholesky)]
    names = [solver.name for solver in solvers]
    return {each.name if names.count(each.name) == 1 else repr(each): each for each in solvers}


def _rows(
    estimator: KernelEstimator, X: Any, y: Any, sample_weight: Any, groups: Any, max_support: int | None
) -> tuple[Data, Data, list[str]]:
    """The support rows, the query rows, and the notes on reading the table."""
    table = read_rows(
        X, read_targets(estimator._task, y), sample_weight, groups, estimator.get_params(deep=False)
    )
    [fold] = make_folds(table.data, "auto", refit=False)
    kept = fold.support[torch.randperm(len(fold.support), generator=table.data.generator())[:max_support]]
    rows, _ = with_level_means(table.data.take(torch.cat([kept.sort().values, fold.query])), len(kept))
    return rows.take(slice(len(kept))), rows.take(slice(len(kept), None)), [*table.notes, *table.warnings]


@dataclass(frozen=True)
class _Result:
    figures: dict[str, Any]
    predicted: Tensor


def _race(
    members: dict[str, Member], support: Data, query: Data, alpha: float | None
) -> dict[str, dict[str, Any]]:
    log.info("Learning the kernel on %s support rows", f"{len(support):,}")
    kernel, ridge = train(next(iter(members.values())), support, alpha)
    kernel.requires_grad_(False)  # Else descent would go on learning it, and it would not be one kernel.
    results, exact = {}, None
    for name, member in members.items():
        [solver] = member.solvers.values()
        log.info("Solving by %s", name)
        results[name] = _run(solver, kernel, ridge, support, query)
        if exact is None and isinstance(getattr(solver, "inner", solver), Cholesky):
            exact = results[name].predicted
    return {
        name: result.figures | ({} if exact is None else _agreement(result.predicted, exact))
        for name, result in results.items()
    }


def _run(solver: Solver, kernel: Kernel, ridge: float, support: Data, query: Data) -> _Result:
    loss, start = loss_for(support), perf_counter()
    solution = solver.solve(kernel, support, ridge)
    seconds = perf_counter() - start
    raw = solution.expansion(query.x)
    if query.labels is not None:  # Each row's probabilities are calibrated on the other query rows.
        _, raw = cross_fit(raw[None], [solution.linked], query, loss, loss.baseline(support))
    figures = {
        "error": loss.error(raw, query.y, query.weights()),
        "seconds": seconds,
        "memory": solver.memory(Shape(len(support), kernel.width(support.features), support.outputs())),
        "size": _bytes(solution.expansion),
        "residual": solution.residual,
        "iterations": solution.iterations,
        "status": solution.status,
    }
    return _Result(figures, loss.link(raw))


def _agreement(predicted: Tensor, exact: Tensor) -> dict[str, float]:
    """The correlation is the mean over the targets or classes."""
    own, theirs = predicted - predicted.mean(0), exact - exact.mean(0)
    correlation = ((own * theirs).sum(0) / (own.norm(dim=0) * theirs.norm(dim=0))).nanmean().clamp(-1, 1)
    return {
        "correlation": float(correlation),
        "rms_difference": float((predicted - exact).square().mean().sqrt()),
    }


def _bytes(part: Any) -> int:
    """Of the arrays that a prediction reads, apart from the kernel's own."""
    if is_dataclass(part):
        return sum(_bytes(getattr(part, field.name)) for field in fields(part) if field.name != "places")
    return part.nbytes if isinstance(part, Tensor | np.ndarray) else 0
