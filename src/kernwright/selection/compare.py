"""One kernel, fitted by each solver."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.table import read_any_task
from kernwright.errors import InputError
from kernwright.fit.folds import find_copies, grouping, make_folds
from kernwright.fit.members import KernelMember, Member
from kernwright.fit.plan import is_auto, make_plan, resolve
from kernwright.fit.settings import Settings, ridge_of
from kernwright.fit.stacking import scorer_for, stack
from kernwright.fit.trials import FoldRows, Trial
from kernwright.kernels import Kernel
from kernwright.kernels.base import KERNELS
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.runtime import memory
from kernwright.runtime.parameters import count_of
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.solvers import Cholesky, Solver
from kernwright.solvers.base import SOLVERS, Shape

_SOLVERS = ("cholesky", "cg", "cells", "nystrom", "random_features", "centers")
_COLUMNS = ("error", "seconds", "memory", "size", "correlation", "rms_difference", "residual", "iterations")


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
    scale: bool = True,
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
    if max_support is not None:
        count_of("max_support", max_support, 2)
    kernel = resolve("metric" if is_auto(kernel) else kernel, KERNELS, Kernel, "kernel")
    named, budget = _named(solvers), memory.budget(max_memory)
    ridge_of(alpha)
    settings = Settings(
        scale=scale, categorical=categorical, ignore=ignore, time=time, random_state=random_state
    )
    read = read_any_task(X, y, task, sample_weight, groups, settings)
    data = grouping(read.data, find_copies(read.data))
    [fold] = make_folds(data, "auto", refit=False)
    kept = fold.support[torch.randperm(len(fold.support), generator=data.generator())[:max_support]]
    rows = FoldRows.of(data, Fold(kept.sort().values, fold.query))
    support, query = rows.support, rows.query
    lines: dict[str, dict[str, Any]] = {}
    members: dict[str, Member] = {}
    for name, solver in named.items():
        try:
            asked = Settings(kernel=kernel, solver=solver, alpha=alpha)
            members[name] = make_plan(support, fold, asked, budget).members[0]
        except InputError as refusal:
            lines[name] = {"status": str(refusal)}
    if not members:
        raise InputError(f"No solver can run. {lines[next(iter(named))]['status']}")
    [found] = run_tasks([partial(_solve_by_each, members, rows)], threads=thread_count(n_jobs))
    table = pd.DataFrame([(lines | found)[name] for name in named], pd.Index(named, name="solver"))
    table = table.reindex(columns=[*_COLUMNS, "status"])
    table.attrs["notes"] = [
        *read.notes,
        *read.warnings,
        f"The {kernel.name} kernel was learned once and solved on {len(support):,} support rows.",
        f"The error is the {loss_for(support).measure} on {len(query):,} query rows.",
    ]
    return table


def _named(given: Sequence[str | Solver]) -> dict[str, Solver]:
    """The solvers by their names, or by their settings too where names repeat. The exact one comes first."""
    listed = [given] if isinstance(given, str | Solver) else given
    solvers = [resolve(each, SOLVERS, Solver, "solver") for each in listed]
    solvers.sort(key=lambda solver: solver.name != Cholesky.name)
    if not solvers or solvers[0].name != Cholesky.name:
        solvers.insert(0, Cholesky())
    names = [solver.name for solver in solvers]
    return {each.name if names.count(each.name) == 1 else repr(each): each for each in solvers}


def _solve_by_each(members: dict[str, Member], rows: FoldRows) -> dict[str, dict[str, Any]]:
    """Each solver's figures, on the kernel that the first member learns."""
    support, lines, exact = rows.support, {}, None
    learned, loss = next(iter(members.values())).learn(support), loss_for(support)
    assert isinstance(learned, KernelMember)
    learned.kernel.requires_grad_(False)  # Or the centers solver would go on learning the kernel.
    shape = Shape(len(support), learned.kernel.width(support.features), support.outputs())
    scorer = scorer_for([rows], loss)
    for name, member in members.items():
        solver, start = member.solver, perf_counter()
        solution = replace(learned, solver=solver).solve(support)
        seconds = perf_counter() - start
        fused = stack([[Trial.predicting(learned, solution, rows)]], scorer, loss.baseline(support))
        predicted = loss.link(fused.on_query[-1])
        if exact is None and solver.core().name == Cholesky.name:
            exact = predicted
        lines[name] = {
            "error": scorer.entry(name, fused.on_sample[-1], fused.on_query[-1]).error,
            "seconds": seconds,
            "memory": solver.memory(shape),
            "size": _bytes(solution.expansion),
            "residual": solution.residual,
            "iterations": solution.iterations,
            "status": solution.status,
        }
        if exact is not None:  # The correlation is the mean over the targets or classes.
            own, theirs = predicted - predicted.mean(0), exact - exact.mean(0)
            correlations = (own * theirs).sum(0) / (own.norm(dim=0) * theirs.norm(dim=0))
            lines[name]["correlation"] = float(correlations.nanmean().clamp(-1, 1))
            lines[name]["rms_difference"] = float((predicted - exact).square().mean().sqrt())
    return lines


def _bytes(part: Any) -> int:
    """The bytes of the arrays that a prediction reads, apart from the kernel's own."""
    if is_dataclass(part):
        return sum(_bytes(getattr(part, field.name)) for field in fields(part) if field.name != "places")
    return part.nbytes if isinstance(part, Tensor | np.ndarray) else 0
