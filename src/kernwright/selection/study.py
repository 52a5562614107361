"""A table divided once, on which any kernel can be judged."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.table import TrainingTable, read_any_task
from kernwright.errors import InputError, warn
from kernwright.fit.folds import find_copies, grouping, in_new_groups
from kernwright.fit.kernel_fusion import choose
from kernwright.fit.members import KernelMember
from kernwright.fit.plan import make_plan, numbered, resolve
from kernwright.fit.risk import AlphaPath, Problem, alpha_path, default_alphas, in_sample_leak
from kernwright.fit.settings import Settings
from kernwright.fit.trials import FoldRows, learn_all
from kernwright.kernels import Data, Kernel
from kernwright.kernels.base import KERNELS
from kernwright.kernels.labels import record_labels, saw_labels
from kernwright.model import Fold
from kernwright.runtime import memory
from kernwright.runtime.parameters import count_of
from kernwright.runtime.threads import run_tasks
from kernwright.selection.credit import (
    KernelFusion,
    LeakWarning,
    capacity_point,
    credit,
    hat_matrix,
    require_axis,
)
from kernwright.solvers import Centers, Cholesky

log = logging.getLogger("kernwright")

T = TypeVar("T")

_SIDES = ("support", "query", "test")
_FEWEST_ROWS = 3
_MOST_SCORED_ROWS = 4_000
_SQUARE_MATRICES = 6  # Held at once by an eigendecomposition and its workspace.


class Study:
    """A table divided into support rows, which build kernels, and query rows, which score them.

    Every fit is exact kernel ridge about the support rows' mean, so time grows with the cube of their
    number. Classes become one-hot targets, and several numeric targets are each divided by their spread.
    A method takes a kernel as a name, as a `Kernel`, or as `build` returned it; several as a list or a dict.

    Parameters
    ----------
    X, y, sample_weight, groups
        As for an estimator's `fit`.
    support, query, test : positions, a slice or a mask, optional
        Left out, they are a half, a quarter and a quarter of the rows, by whole groups or forward in `time`.
        Given only `support` or `query`, the other is the rest. Test rows compare the criteria of `fuse`.
    max_support : int
        The most support rows to draw, when they are not given.
    task : "auto", "regression" or "classification"
    scale, categorical, ignore, time, random_state
        As for an estimator.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from kernwright.kernels import RBF
    >>> study = Study(*load_diabetes(return_X_y=True))
    >>> ledger = study.ledger({"narrow": RBF(0.5), "wide": RBF(5)}, alpha=0.1)
    >>> ledger["support"].idxmax(), ledger["query"].idxmax()
    ('narrow', 'wide')
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        support: Any = None,
        query: Any = None,
        test: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        max_support: int = 1000,
        task: str = "auto",
        scale: bool = True,
        categorical: Any = None,
        ignore: Any = None,
        time: str | int | None = None,
        random_state: int = 0,
    ) -> None:
        count_of("max_support", max_support, 3)
        settings = Settings(
            scale=scale, categorical=categorical, ignore=ignore, time=time, random_state=random_state
        )
        table = read_any_task(X, y, task, sample_weight, groups, settings)
        data = table.data
        if support is None and query is None:
            data = grouping(data, find_copies(data))
        if len(table.targets.names) > 1:  # Else the target with the largest units would decide everything.
            data = replace(data, y=data.y / replace(data, weight=None).spread())
        self._X: Any = X
        self._table: TrainingTable = replace(table, data=data)
        given = {"support": support, "query": query, "test": test}
        self._sides: dict[str, Tensor] = _divide(self._table, given, int(max_support))

    @property
    def rows(self) -> dict[str, np.ndarray]:
        """The positions in the table of the "support", "query" and "test" rows."""
        return {side: self._table.positions[self._sides[side].numpy()] for side in _SIDES}

    @property
    def task(self) -> str:
        """Either "regression" or "classification"."""
        return "regression" if self._table.data.labels is None else "classification"

    @property
    def data(self) -> dict[str, Data]:
        """The same rows, encoded as kernels receive them."""
        rows = self._rows()
        return {"support": rows.support, "query": rows.query, "test": self._rows(scored="test").query}

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(rows):,} {side}" for side, rows in self.rows.items())
        return f"<Study of {len(self._table.data):,} rows: {counts}>"

    def build(self, kernel: Any, *, alpha: float | str = "auto") -> Kernel:
        """A copy of `kernel`, prepared and learned on the support rows, with its ridge as `alpha_`.

        Any study then takes it as it is, and knows which labels built it.
        """
        [built] = self.build_all([kernel], alpha=alpha).values()
        return built

    def build_all(self, kernels: Any, *, alpha: float | str = "auto") -> dict[Any, Kernel]:
        """`build` for several kernels, side by side, as a dict by name. One that came built is left so."""
        named = _named(kernels)
        if not (isinstance(alpha, Real) and 0 < float(alpha) < math.inf) and str(alpha) != "auto":
            raise InputError(f"alpha must be 'auto' or a finite number above 0, not {alpha!r}.")
        fresh = {name: kernel for name, kernel in named.items() if not hasattr(kernel, "schema_")}
        for name, kernel in named.items():
            if name not in fresh and saw_labels(kernel, self._rows(kernel).query):
                warn(
                    f"The {name} kernel was built from labels of this study's query rows, so even its query "
                    "error is too low. Pass it unbuilt, or choose query rows that it never saw.",
                    LeakWarning,
                )
        if fresh:
            named |= zip(fresh, self._build(list(fresh.values()), alpha), strict=True)
        return named

    def ledger(self, kernels: Any, *, alpha: float | str = "auto") -> pd.DataFrame:
        """A line for each kernel, with its scores on the support rows and on the query rows.

        `support`, `query`, `query_se` and `gap` are in R². `error` is the query rows' RMSE, and `left_out`
        the support rows' leave-one-out RMSE with the kernel held fixed. A kernel built `from_labels` is
        `memorizing` if the first, squared, exceeds the second by two standard errors.
        """
        built = self.build_all(kernels, alpha=alpha)
        lines = [_run(credit, kernel, _ridge(kernel, alpha), self._rows(kernel)) for kernel in built.values()]
        return pd.DataFrame(lines, pd.Index(list(built), name="kernel", tupleize_cols=False))

    def smoother(self, kernel: Any, *, alpha: float | str = "auto") -> np.ndarray:
        """The hat matrix S = K (K + alpha I)⁻¹ of the support rows: fitted values are mean + S (y - mean)."""
        built = self.build(kernel, alpha=alpha)
        return _run(hat_matrix, built, _ridge(built, alpha), self._rows(built)).numpy()

    def degrees_of_freedom(self, kernel: Any, *, alpha: float | str = "auto") -> float:
        """The trace of the hat matrix. It does not count the parameters that the kernel learned."""
        return float(self.smoother(kernel, alpha=alpha).trace())

    def alpha_path(
        self, kernel: Any, *, alphas: Any = None, noise: float | None = None, on: str = "support"
    ) -> AlphaPath:
        """The in-sample residual, SURE, GCV, leave-one-out and query error at every ridge.

        Parameters
        ----------
        alphas : sequence of float, optional
            Left out, 31 from 1e-4 to 100 times the kernel's mean diagonal.
        noise : float, optional
            The variance σ² for SURE. Left out, `noise_variance`.
        on : "support" or "query"
            The rows to smooth. On the query rows the estimates hold even for a kernel that was built from
            the support rows' labels; the table then has no `query` column.
        """
        if on not in ("support", "query"):
            raise InputError(f"on must be 'support' or 'query', not {on!r}.")
        ridges = None if alphas is None else _ridges(alphas)
        noise = _noise(noise)
        built = self.build(kernel)
        rows = self._rows(built)
        if on == "query":
            _require_room(len(rows.query), 0, 1)
        elif saw_labels(built, rows.support):
            warn(f"{in_sample_leak(built.name)} Trust the query error, or pass on='query'.", LeakWarning)
        sides = (rows.support, rows.query) if on == "support" else (rows.query, rows.query.take(slice(1)))
        path = _run(lambda: alpha_path(Problem.of(built, *sides), ridges, noise))
        return path if on == "support" else replace(path, table=path.table.drop(columns="query"))

    def noise_variance(self, kernel: Any, *, on: str = "support") -> float:
        """σ², as |y - S y|² / (n - tr S) at the ridge with the lowest GCV."""
        return self.alpha_path(kernel, on=on).noise

    def fuse(
        self, kernels: Any, *, criterion: str = "query", alphas: Any = None, noise: float | None = None
    ) -> KernelFusion:
        """Choose the weights and the ridge of K = Σ w K, by "query" error or by "sure" on the support rows.

        Up to three kernels are tried in steps of a sixth at each of the `alphas` (16 from 1e-4 to 10).
        More are weighed by L-BFGS, with the ridge anywhere in that range.
        """
        if criterion not in ("query", "sure"):
            raise InputError(f"criterion must be 'query' or 'sure', not {criterion!r}.")
        ridges = default_alphas(1.0, 16, 1) if alphas is None else _ridges(alphas)
        noise = _noise(noise)
        built = self.build_all(kernels)
        _require_room(len(self._sides["support"]), len(self._sides["query"]), len(built) + 1)
        leaks = [name for name, kernel in built.items() if saw_labels(kernel, self._rows(kernel).support)]
        if criterion == "sure" and leaks:
            warn(f"{in_sample_leak(*leaks)} Use criterion='query'.", LeakWarning)
        return _run(self._fuse, built, criterion, ridges, noise)

    def capacity_map(self, axis: Any, values: Any = None, *, alpha: float | str = "auto") -> pd.DataFrame:
        """Along an axis: the kernel's `parameters`, the RMSE on the support and query rows, and their `gap`.

        Parameters
        ----------
        axis : str, or a list or dict of kernels
            "depth" (of trees), "banks", "free_frequencies", "density_frequencies" or "centers".
        values : sequence of int, optional
            The points along a named axis.
        """
        if isinstance(axis, str):
            kernel_at, usual = require_axis(axis)
            points = usual if values is None else np.ravel(values).tolist()
            name, kernels = axis, {value: kernel_at(value) for value in points}
        elif values is not None:
            raise InputError("values go with a named axis. To label your own kernels, pass them as a dict.")
        else:
            name, kernels = "kernel", axis
        built = self.build_all(kernels, alpha=alpha)
        lines = []
        for value, kernel in built.items():
            solver = Centers(value) if name == "centers" else Cholesky()
            lines.append(_run(capacity_point, kernel, solver, _ridge(kernel, alpha), self._rows(kernel)))
        return pd.DataFrame(lines, pd.Index(list(built), name=name))

    def _rows(self, kernel: Kernel | None = None, scored: str = "query") -> FoldRows:
        """The support rows and the `scored` rows, encoded as the table that built `kernel` was."""
        table, data = self._table, self._table.data
        if (schema := getattr(kernel, "schema_", table.schema)) != table.schema:
            x = schema.encode(self._X)
            data = replace(data, x=torch.from_numpy(x[table.positions]), features=schema.features)
            data = data.holding_texts()
        return FoldRows.of(data, Fold(self._sides["support"], self._sides[scored]))

    def _build(self, kernels: list[Kernel], alpha: float | str) -> list[Kernel]:
        rows = self._rows()
        _require_room(rows.n_support, len(rows.query), 1)
        everything = Fold(torch.arange(rows.n_support), torch.arange(0))
        settings = Settings(kernel=kernels, solver=Cholesky(), alpha=alpha)
        plan = make_plan(rows.support, everything, settings, memory.budget("auto"))
        learned = [each for each in learn_all(plan.members, rows) if isinstance(each, KernelMember)]
        for member in learned:
            vars(member.kernel).update(schema_=self._table.schema, alpha_=member.ridge)
            if rows.encoder.features:  # Target encodings leak labels into any kernel.
                record_labels(member.kernel, rows.support)
        return [member.kernel for member in learned]

    def _fuse(
        self, built: dict[Any, Kernel], criterion: str, alphas: Tensor, noise: float | None
    ) -> KernelFusion:
        def scored_on(side: str) -> list[Problem]:
            folds = ((kernel, self._rows(kernel, side)) for kernel in built.values())
            return [Problem.of(kernel, rows.support, rows.query) for kernel, rows in folds]

        log.info("Weighing the kernels by %s", criterion)
        problems = scored_on("query")
        choice = choose(problems, alphas, criterion, noise)
        inside, outside = Problem.mixed(problems, choice.weights).errors(choice.alpha)
        on_test = torch.zeros(0)
        if len(self._sides["test"]):
            _, on_test = Problem.mixed(scored_on("test"), choice.weights).errors(choice.alpha)
        shares = pd.Series(choice.weights.numpy(), pd.Index(list(built), name="kernel"), name="weight")
        support, query, test = (float(losses.mean().sqrt()) for losses in (inside, outside, on_test))
        return KernelFusion(shares, choice.alpha, choice.noise, support, query, test, on_test.numpy())


def _divide(table: TrainingTable, given: dict[str, Any], max_support: int) -> dict[str, Tensor]:
    """Where the "support", "query" and "test" rows are in the table's data: as `given`, or as we choose."""
    data, n = table.data, len(table.targets.values)
    named = {side: _positions(rows, side, n) for side, rows in given.items() if rows is not None}
    taken = torch.cat([torch.zeros(0, dtype=torch.int64), *named.values()])
    if len(taken.unique()) < len(taken):
        raise InputError("A row may be listed only once: on two sides, its label would build what it scores.")
    sides = {side: table.places(rows) for side, rows in named.items()}
    rest = table.places(torch.ones(n, dtype=torch.bool).index_fill(0, taken, False).nonzero()[:, 0])
    if "support" in sides or "query" in sides:
        left = {"support": rest, "query": rest, "test": rest[:0]}
    else:
        part = data.take(rest).parts(4) if len(rest) else rest
        # `parts` assigns groups largest first from the last part down, and periods in time order.
        side = torch.tensor([0, 0, 0, 1] if "test" in sides else [0, 0, 1, 2])[part]
        left = {name: rest[side == k] for k, name in enumerate(_SIDES)}
        # A split by time drops the rows that would put a group both in the support rows and after them.
        fold = in_new_groups(data, Fold(left["support"], torch.cat([left["query"], left["test"]])))[0]
        kept = torch.cat([fold.support, fold.query])
        left = {name: rows[torch.isin(rows, kept)] for name, rows in left.items()}
    for name, rows in left.items():
        most = max_support if name == "support" else _MOST_SCORED_ROWS
        generator = data.with_task(seed=data.task.seed + 1).generator()
        drawn = torch.randperm(len(rows), generator=generator)[:most]
        sides.setdefault(name, rows[drawn.sort().values])
    if min(len(sides["support"]), len(sides["query"])) < _FEWEST_ROWS:
        raise InputError(
            f"A study needs at least {_FEWEST_ROWS} support and {_FEWEST_ROWS} query rows with a target, "
            f"but has {len(sides['support'])} and {len(sides['query'])}. Give it more rows, groups or times."
        )
    return sides


def _positions(rows: Any, side: str, n: int) -> Tensor:
    listed = np.arange(n)[rows] if isinstance(rows, slice) else np.asarray(rows)
    try:
        positions = np.arange(n)[listed] if np.size(listed) else np.arange(0)
    except (IndexError, TypeError) as fault:
        raise InputError(f"{side} must be positions, a slice or a mask of the {n:,} rows: {fault}.") from None
    if np.ndim(positions) != 1:
        raise InputError(f"{side} must be a list of positions, a slice or a mask, not {rows!r}.")
    return torch.tensor(positions)


def _named(kernels: Any) -> dict[Any, Kernel]:
    """Copies of the kernels, under a dict's keys or their own names. A repeated name gets a number."""
    if isinstance(kernels, Mapping):
        named = {name: resolve(kernel, KERNELS, Kernel, "kernel") for name, kernel in kernels.items()}
    else:
        named, seen = {}, Counter[str]()
        for given in kernels if isinstance(kernels, Iterable) and not isinstance(kernels, str) else [kernels]:
            kernel = resolve(given, KERNELS, Kernel, "kernel")
            named[numbered(kernel.name, seen)] = kernel
    if not named:
        raise InputError("There is no kernel to judge. Name at least one.")
    return named


def _ridge(built: Kernel, alpha: float | str) -> float:
    """The ridge that was asked for, or else the one that the kernel learned."""
    return float(vars(built)["alpha_"] if alpha == "auto" else alpha)


def _ridges(alphas: Any) -> Tensor:
    """A user's ridges, sorted."""
    values = np.ravel(alphas)
    if values.dtype.kind not in "iuf" or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"Each alpha must be a finite number above 0, not {alphas!r}.")
    return torch.from_numpy(np.unique(values).astype(np.float64))


def _noise(noise: Any) -> float | None:
    if noise is not None and not (isinstance(noise, Real) and 0 <= float(noise) < math.inf):
        raise InputError(f"noise must be a finite variance from 0, or None to estimate it, not {noise!r}.")
    return None if noise is None else float(noise)


def _require_room(n: int, n_scored: int, kernels: int) -> None:
    needed, free = 8 * n * (_SQUARE_MATRICES * n + kernels * (n + n_scored)), memory.budget("auto")
    if needed > free:
        raise InputError(
            f"A study of {n:,} support rows needs {memory.size_text(needed)}, but "
            f"{memory.size_text(free)} is free. Give it fewer rows."
        )


def _run(work: Callable[..., T], *arguments: Any) -> T:
    return run_tasks([partial(work, *arguments)])[0]
