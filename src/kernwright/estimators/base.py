"""What the estimators share: their settings, `fit`, the fitted attributes, saving and loading."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from kernwright.errors import InputError, KernwrightWarning
from kernwright.estimators.compression import CompressionMixin
from kernwright.estimators.evidence import EvidenceMixin
from kernwright.estimators.inputs import Targets, provenance_of, read_rows, require_rows, ridge_of, weights_of
from kernwright.evidence.importance import column_importances
from kernwright.kernels.data import Data
from kernwright.losses import loss_for
from kernwright.model import Model, Training
from kernwright.runtime import memory
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.selection import fitting, folds, kernel_fusion, ledger
from kernwright.selection.plan import make_plan
from kernwright.storage import read_model, write_model

_ESTIMATORS: dict[str, type["KernelEstimator"]] = {}


class KernelEstimator(EvidenceMixin, CompressionMixin, BaseEstimator):
    """The settings and methods of every kernwright estimator.

    Parameters
    ----------
    kernel : "auto", a name, a `Kernel`, or a list of them to fuse
    solver : "auto", a name or a `Solver`
    alpha : "auto" or float
        The ridge, not scaled by the number of rows. "auto" learns one per kernel on the support rows.
    cv : "auto", int, splitter, or pairs of index arrays
        The support and query rows. "auto" holds out a fifth, or each fifth in turn on a small table.
    fusion : "machines" or "kernels"
        Weigh each kernel's own machine, or solve once on a weighted sum of the kernels.
    criterion : "query" or "sure"
        What chooses the weights of `fusion="kernels"`. SURE over-credits a kernel built from the labels.
    scale : "auto" or bool
        False gives the numbers to the plain kernels as they are, not standardized.
    categorical, ignore : column names or positions
    time : column name or position
        Query rows are then later than support rows.
    device : "auto" or "cpu"
    max_memory : "auto", bytes, or a size such as "2GB"
        What the solvers may allocate.
    n_jobs : int, optional
        Threads. By default, as many as PyTorch uses.
    random_state : int, RandomState or None
    verbose : bool
        Print progress, which otherwise goes only to the "kernwright" logger.
    """

    model_: Model
    _saved_as: ClassVar[str]

    def __init__(
        self,
        *,
        kernel: Any = "auto",
        solver: Any = "auto",
        alpha: float | str = "auto",
        cv: Any = "auto",
        fusion: str = "machines",
        criterion: str = "query",
        scale: bool | str = "auto",
        categorical: Any = None,
        ignore: Any = None,
        time: str | int | None = None,
        device: str = "auto",
        max_memory: float | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.solver = solver
        self.alpha = alpha
        self.cv = cv
        self.fusion = fusion
        self.criterion = criterion
        self.scale = scale
        self.categorical = categorical
        self.ignore = ignore
        self.time = time
        self.device = device
        self.max_memory = max_memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "_saved_as" in vars(cls):
            _ESTIMATORS[cls._saved_as] = cls

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _targets(self, y: Any, fitted: Model | None = None) -> Targets:
        """Check `y`: as a new target, or as one to score the `fitted` model against."""
        raise NotImplementedError

    def _measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        """The task's own figures for `evaluate`."""
        raise NotImplementedError

    def _procedure(self) -> Callable[..., fitting.Fit]:
        """The function that fits, called as `fitting.fit` is."""
        match self.fusion, self.criterion:
            case "machines", "query":
                return fitting.fit
            case "kernels", "query" | "sure":
                return partial(kernel_fusion.fit, criterion=self.criterion)
        raise InputError(
            "fusion must be 'machines', with criterion='query', or 'kernels', with 'query' or 'sure'; "
            f"not {self.fusion!r} with {self.criterion!r}."
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn kernels on support rows, weigh them on query rows, and solve them on every row.

        Rows with no target, or no weight, are skipped. Rows of one of the `groups` are held out together.
        """
        if str(self.device) not in ("auto", "cpu"):
            raise InputError(f"device must be 'auto' or 'cpu', not {self.device!r}.")
        threads, alpha, budget = (
            thread_count(self.n_jobs),
            ridge_of(self.alpha),
            memory.budget(self.max_memory),
        )
        procedure, targets = self._procedure(), self._targets(y)
        table = read_rows(X, targets, sample_weight, groups, self.get_params(deep=False))
        data, loss = table.data, loss_for(table.data)
        splits = folds.make_folds(data, self.cv)
        plan = make_plan(self.kernel, self.solver, data, splits[0], budget)
        with _progress(self.verbose):
            [fit] = run_tasks([lambda: procedure(data, plan, splits, loss, alpha)], threads=threads)
        order = fit.order.numpy()
        cautions = [f"{m.name}: {m.solution.warning}" for m in fit.machines if m.solution.warning]
        self.model_ = Model(
            schema=table.schema,
            level_means=fit.level_means,
            machines=fit.machines,
            loss=loss,
            baseline=loss.baseline(data),
            ledger=fit.ledger,
            target_names=targets.names,
            flat=targets.flat,
            classes=targets.classes,
            training=Training(
                fit.data, torch.from_numpy(table.positions[order]), table.labels[order], fit.held_out
            ),
            notes=(*table.notes, folds.describe(data, splits), *plan.notes),
            warnings=(*table.warnings, *cautions),
            provenance=provenance_of(data),
        )
        for message in self.model_.warnings:
            warnings.warn(message, KernwrightWarning, stacklevel=2)
        return self

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _raw(self, X: Any) -> Tensor:
        return self._model.raw(self._model.encode(X), thread_count(self.n_jobs))

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """Score the model on labelled rows: their count, the ledger's `score` and `error`, and the task's own figures."""
        model = self._model
        targets, raw = self._targets(y, model), self._raw(X)
        require_rows("y", targets.values, len(raw))
        known = np.flatnonzero(targets.known)
        if not len(known):
            raise InputError("No row has a target, so there is nothing to score.")
        values, labels = targets.tensors(known)
        rows = Data(
            values[:, :0], values, (), labels, torch.from_numpy(weights_of(sample_weight, len(raw))[known])
        )
        score, se = ledger.score(model.loss, raw[known], model.baseline, rows)
        figures = {
            "score": score,
            "score_se": se,
            "error": model.loss.error(raw[known], rows.y, rows.weights()),
        }
        return {
            "rows": len(known),
            "skipped": len(raw) - len(known),
            **figures,
            **self._measures(raw[known], rows),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `kernwright.load`. A solved model holds its training rows."""
        settings = self.get_params(deep=False)
        for name in ("categorical", "ignore"):
            if np.iterable(settings[name]) and not isinstance(settings[name], str):
                settings[name] = list(settings[name])
        for name in ("cv", "random_state", "device"):  # Objects of other libraries are kept as their text.
            if not isinstance(settings[name], str | Integral | None):
                settings[name] = repr(settings[name])[:200]
        write_model(path, self._model, self._saved_as, settings)

    @property
    def ledger_(self) -> pd.DataFrame:
        """Per machine and "fused": support, query, query_se, gap, weight, solver and error."""
        return ledger.as_frame(self._model.ledger)

    @property
    def solves_(self) -> pd.DataFrame:
        """Per machine that earned a weight: solver, alpha, added_ridge, status, residual and iterations."""
        reported = ("added_ridge", "status", "residual", "iterations")
        lines = [
            {
                "kernel": m.name,
                "solver": m.solver.name,
                "alpha": m.alpha,
                **{k: getattr(m.solution, k) for k in reported},
            }
            for m in self._model.machines
        ]
        return pd.DataFrame(lines).set_index("kernel")

    @property
    def columns_(self) -> pd.DataFrame:
        """What was done with each input column."""
        return self._model.schema.describe()

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of how far predictions move when a column is shuffled. Computed when first read."""
        return column_importances(self._model)

    @property
    def notes_(self) -> list[str]:
        """Which rows were skipped, which scored the model, and why each solver was picked."""
        return list(self._model.notes)

    @property
    def warnings_(self) -> list[str]:
        """The warnings that the fit raised."""
        return list(self._model.warnings)

    @property
    def target_names_(self) -> list[str]:
        """The name of each target."""
        return list(self._model.target_names)

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return len(self._model.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The input columns' names, for a model fitted on a frame."""
        if not self._model.schema.named:
            raise AttributeError("The model was fitted on an array, so its columns have no names.")
        return np.array(self._model.schema.columns, dtype=object)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote, as its estimator. No code from the file is run."""
    model, kind, settings = read_model(path)
    if kind not in _ESTIMATORS or settings.keys() - _ESTIMATORS[kind]().get_params().keys():
        raise InputError(
            f"{path} holds an estimator or settings that this release does not know. Upgrade kernwright."
        )
    estimator = _ESTIMATORS[kind](**settings)
    estimator.model_ = model
    return estimator


@contextmanager
def _progress(verbose: bool) -> Iterator[None]:
    """Show the fit's log on standard error, if asked."""
    if not verbose:
        yield
        return
    log, handler = logging.getLogger("kernwright"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
