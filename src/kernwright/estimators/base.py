"""What the estimators share: their settings, `fit`, the fitted attributes, saving and loading."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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
from kernwright.estimators import advice
from kernwright.estimators.compression import CompressionMixin
from kernwright.estimators.datasets import DatasetMixin
from kernwright.estimators.evidence import EvidenceMixin
from kernwright.estimators.exporting import ExportMixin
from kernwright.estimators.inputs import (
    Targets,
    labelled,
    pair_of,
    provenance_of,
    read_rows,
    require_rows,
    segments_of,
    target_frame,
    weights_of,
)
from kernwright.estimators.measures import by_segment
from kernwright.estimators.reporting import ReportMixin
from kernwright.estimators.settings import check_settings, procedure_for, ridge_of
from kernwright.evidence.importance import column_importances
from kernwright.fitting import folds, loop
from kernwright.fitting.plan import make_plan
from kernwright.losses import loss_for
from kernwright.model import Model, Training, ledger
from kernwright.runtime import memory
from kernwright.runtime.device import HOST, resolve, room, using
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.storage import read_model, write_model
from kernwright.tables.data import Data

_ESTIMATORS: dict[str, type["KernelEstimator"]] = {}


@dataclass(kw_only=True, eq=False, repr=False)
class KernelEstimator(EvidenceMixin, CompressionMixin, ReportMixin, ExportMixin, DatasetMixin, BaseEstimator):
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
    gap : float
        The time that must pass between them, in the time column's units, or in days for dates.
    monotone : dict, optional
        For each named column, 1 if the prediction may only rise with it, or -1 if it may only fall.
    special_values : dict, optional
        For each named column, the codes that are not numbers. Each gets an indicator of its own.
    refit : bool
        False ships the very machines that the ledger scored, solved on the support rows alone.
    keep_rows : bool
        False ships centers and trees that hold no training row. The ledger scores them in that form.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" takes a CUDA GPU if there is one. The fitted model is held on the CPU, and predicts anywhere.
    max_memory : "auto", bytes, or a size such as "2GB"
        What the solvers may allocate.
    n_jobs : int, optional
        Threads. By default, as many as PyTorch uses.
    random_state : int, RandomState or None
    verbose : bool
        Print progress, which otherwise goes only to the "kernwright" logger.
    """

    kernel: Any = "auto"
    solver: Any = "auto"
    alpha: float | str = "auto"
    cv: Any = "auto"
    fusion: str = "machines"
    criterion: str = "query"
    scale: bool | str = "auto"
    categorical: Any = None
    ignore: Any = None
    time: str | int | None = None
    gap: float = 0
    monotone: Any = None
    special_values: Any = None
    refit: bool = True
    keep_rows: bool = True
    device: str = "auto"
    max_memory: float | str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool = False
    model_: Model = field(init=False)
    _saved_as: ClassVar[str]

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

    def _posed(self, data: Data) -> Data:
        """The rows with the task's loss named, once its settings and targets are checked."""
        return data

    def _completed(self, model: Model) -> Model:
        """The fitted model with whatever else the task keeps."""
        return model

    def _against(self, raw: Tensor, rows: Data) -> tuple[Tensor, Tensor, list[str]]:
        """Predictions and outcomes whose means should agree, (n, k) each, and their names."""
        return self._model.loss.link(raw), rows.y, self.target_names_

    def _answer(self, raw: Tensor, exposure: Tensor | None = None) -> np.ndarray:
        """Raw predictions as users get them."""
        return self._model.loss.link(raw).numpy()

    def _fit_rows(self, data: Data, splits: list[folds.Fold]) -> loop.Fit:
        """Plan and fit the machines that the settings ask for."""
        procedure = procedure_for(self.fusion, self.criterion, data, refit=self.refit)
        alpha, budget = ridge_of(self.alpha), memory.budget(self.max_memory)
        with using(device := resolve(self.device)), _progress(self.verbose):
            if device != HOST and self.max_memory == "auto":
                budget = min(budget, room(device, data.x))
            plan = make_plan(
                self.kernel, self.solver, data, splits[0], budget, keep_rows=self.keep_rows, refit=self.refit
            )
            task = partial(procedure, data, plan, splits, loss_for(data), alpha)
            [fit] = run_tasks([task], threads=thread_count(self.n_jobs))
        return replace(fit, notes=tuple(plan.notes))

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, eval_set: Any = None
    ) -> Self:
        """Learn kernels on support rows, weigh them on query rows, and solve them on every row.

        Rows with no target, or no weight, are skipped. Rows of one of the `groups` are held out together.
        `eval_set` is a pair (X, y) that touches nothing and scores the finished model: see `eval_scores_`.
        """
        settings, targets = self.get_params(deep=False), self._targets(y)
        check_settings(settings)
        table = read_rows(X, targets, sample_weight, groups, settings)
        data, unseen = self._posed(table.data), pair_of(eval_set)
        loss = loss_for(data)
        loss.check(data.y, table.positions)
        if unseen is not None:  # A mistake in these should not wait for the end of the fit.
            require_rows("eval_set's y", target_frame(unseen[1])[0], len(table.schema.encode(unseen[0])))
        splits = folds.make_folds(data, self.cv, refit=self.refit)
        fit = self._fit_rows(data, splits)
        order = fit.order.numpy()
        positions = torch.from_numpy(table.positions[order])
        cautions = [f"{m.name}: {m.solution.warning}" for m in fit.machines if m.solution.warning]
        model = Model(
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
                fit.data, positions, table.labels[order], fit.held_out, len(targets.values), fit.n_solved
            ),
            notes=(*table.notes, *advice.notes(data), folds.describe(data, splits), *fit.notes),
            warnings=(*table.warnings, *advice.warnings(data, splits), *cautions),
            provenance=provenance_of(data),
        )
        self.model_ = self._completed(model)
        if not self.keep_rows:
            self._drop_rows()
        if unseen is not None:
            self.model_ = replace(self.model_, evaluation=self.evaluate(*unseen))
        for message in self.model_.warnings:
            warnings.warn(message, KernwrightWarning, stacklevel=2)
        return self

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _raw(self, X: Any) -> Tensor:
        return self._model.raw(self._model.encode(X), thread_count(self.n_jobs), self.device)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, by: Any = None) -> dict[str, Any]:
        """Score the model on labelled rows: their count, the ledger's `score` and `error`, and more.

        `by` is a column of `X`, or a value for each row. The result's "by" then lists the mean prediction
        against the mean outcome for each of its values, or for each tenth of a number's range of ranks.
        """
        model = self._model
        targets, x = self._targets(y, model), model.encode(X)
        raw = model.raw(x, thread_count(self.n_jobs), self.device)
        require_rows("y", targets.values, len(raw))
        weight = weights_of(sample_weight, len(raw))
        if not len(known := np.flatnonzero(targets.known & (weight > 0))):
            raise InputError("No row has a target, so there is nothing to score.")
        rows = labelled(targets, known, weight, model.schema.exposure(X))
        skipped, raw = len(raw) - len(known), raw[known]
        model.loss.check(rows.y, known)
        if model.training is not None and advice.mostly_seen(model.training.solved, x[known], rows.y):
            warnings.warn(advice.SEEN, KernwrightWarning, stacklevel=2)
        score, se = model.loss.score(raw, model.baseline, rows)
        error = model.loss.error(raw, rows.y, rows.weights())
        figures = {"rows": len(known), "skipped": skipped, "score": score, "score_se": se, "error": error}
        figures |= self._measures(raw, rows)
        if by is None:
            return figures
        predicted, actual, names = self._against(raw, rows)
        column = segments_of(by, X, len(targets.values)).iloc[known]
        segments = by_segment(column, predicted.numpy(), actual.numpy(), rows.weights().numpy(), names)
        return {**figures, "by": segments}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `kernwright.load`. A solved model holds its training rows."""
        settings = self.get_params(deep=False)
        for name in ("categorical", "ignore"):
            if np.iterable(settings[name]) and not isinstance(settings[name], str):
                settings[name] = list(settings[name])
        settings["device"] = str(settings["device"])
        for name in ("cv", "random_state"):  # Objects of other libraries are kept as their text.
            if not isinstance(settings[name], str | Integral | None):
                settings[name] = repr(settings[name])[:200]
        write_model(path, self._model, self._saved_as, settings)

    @property
    def ledger_(self) -> pd.DataFrame:
        """Per machine and "fused": support, query, query_se, gap, weight, solver and error."""
        return ledger.as_frame(self._model.ledger)

    @property
    def eval_scores_(self) -> dict[str, Any]:
        """What `evaluate` gave on the `eval_set`."""
        if not self._model.evaluation:
            raise AttributeError("The model was fitted without an eval_set.")
        return dict(self._model.evaluation)

    @property
    def oof_prediction_(self) -> np.ndarray:
        """For each row given to `fit`, the prediction or the probabilities made without its label.

        A row that was never a query row has NaN. With `cv=5` every row has a turn.
        """
        if (training := self._model.training) is None:
            raise AttributeError("The model keeps no rows, and so no predictions for them.")
        rows = training.held_out.rows
        answers = self._answer(training.held_out.raw, training.data.take(rows).exposure)
        means = pd.DataFrame(answers).groupby(training.positions[rows].numpy()).mean()
        return means.reindex(range(training.table_rows)).to_numpy().reshape(-1, *answers.shape[1:])

    @property
    def solves_(self) -> pd.DataFrame:
        """Per machine that earned a weight: solver, alpha, added_ridge, status, residual and iterations."""
        reported = ("added_ridge", "status", "residual", "iterations")
        lines = [
            {
                "kernel": m.name,
                "solver": m.solver.label,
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
        """Each input column's share of how far predictions move when a column is shuffled."""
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
