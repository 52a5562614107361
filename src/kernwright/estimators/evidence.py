"""The evidence behind predictions, as methods of the estimators."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch

from kernwright.errors import InputError
from kernwright.estimators import advice
from kernwright.estimators.inputs import Targets, labelled, require_rows
from kernwright.evidence import conformal, edits, effects, explanation, familiarity, reasons, suspects
from kernwright.model import Model
from kernwright.runtime import memory
from kernwright.runtime.threads import run_tasks, thread_count

T = TypeVar("T")

_FAULTY = 0.01  # `explain` names the columns at fault in the rows that `abstain` flags by default.
# Beside the model and not in it, so that no saved file names the rows that were removed.
_moves: WeakKeyDictionary[Model, pd.DataFrame] = WeakKeyDictionary()


class _Fitted:
    """What these methods need of an estimator."""

    model_: Model
    n_jobs: int | None
    max_memory: float | str

    if TYPE_CHECKING:

        @property
        def _model(self) -> Model: ...

        def _targets(self, y: Any, fitted: Model | None = None) -> Targets: ...

        def _completed(self, model: Model) -> Model: ...

    def _run(self, work: Callable[[], T]) -> T:
        """Do `work` on `n_jobs` threads."""
        threads = thread_count(self.n_jobs)
        return work() if threads == torch.get_num_threads() else run_tasks([work], threads=threads)[0]


class EvidenceMixin(_Fitted):
    """Methods of every estimator."""

    def explain(self, X: Any, top: int = 10, *, target: Any = None) -> explanation.Explanation:
        """Each row's raw prediction as a sum over training rows or centers, with its `top` witnesses.

        `target` picks the class, or the name of the target, to explain: by default the predicted class,
        or the first target. See `Explanation` for what is returned.
        """
        model, count, budget = self._model, _count("top", top), memory.budget(self.max_memory)
        x = model.encode(X)
        return self._run(
            lambda: explanation.explain(model, x, top=count, target=target, rate=_FAULTY, budget=budget)
        )

    def reasons(self, X: Any, top: int = 4, *, target: Any = None, reference: Any = 16) -> Any:
        """Each column's Shapley value in each row's raw prediction, and in `.top` the `top` largest.

        `reference` is a table of rows to compare with, or how many typical training rows to take. A row costs
        about 2 × columns × max(16, reference rows) predictions. `target` is as in `explain`. Returns
        `Reasons`, or if shap is installed a `shap.Explanation` with the same attributes.
        """
        model, count = self._model, _count("top", top)
        rows = (
            _count("reference", reference)
            if np.isscalar(reference) or reference is None
            else model.encode(reference)
        )
        x = model.encode(X)
        return self._run(lambda: reasons.reasons(model, x, top=count, target=target, reference=rows))

    def effect(self, column: str | int, points: int = 21) -> pd.DataFrame:
        """The mean prediction when typical rows all take one value of `column`: its partial dependence.

        The index holds at most `points` quantiles or commonest levels. There is a column for each target, or
        for each class's probability. A date's part, such as "when (hour)", may be named too.
        """
        return self._run(lambda: effects.effect(self._model, column, _count("points", points, 2)))

    def warp(self, column: str | int, points: int = 21) -> pd.DataFrame:
        """The distance that each kernel puts between the lowest of a number column's values and the others.

        The index is that of `effect`. There is a column for each machine whose kernel has distances.
        """
        return self._run(lambda: effects.warp(self._model, column, _count("points", points, 2)))

    def familiarity(self, X: Any) -> np.ndarray:
        """The share of held-out rows that are at least as unusual as each row, (n,): uniform if ordinary."""
        x = self._model.encode(X)
        return self._run(lambda: familiarity.familiarity(self._model, x)).numpy()

    def abstain(self, X: Any, rate: float = 0.01) -> np.ndarray:
        """Which rows are too unlike the training rows to trust, (n,). About `rate` of ordinary rows are."""
        if not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
            raise InputError(f"rate must be a number from 0 to 1, such as 0.01, not {rate!r}.")
        return self.familiarity(X) <= rate

    def without(self, rows: Any = None, mask: Any = None, centers: Any = None) -> Self:
        """A new model without some training rows or centers. Its `moved_` says whose predictions changed.

        `rows` are labels of the training table's index, `mask` has a boolean for each of that table's rows,
        and `centers` are labels from `explain(X).centers`. Kernels and trees' splits stay as they were
        learned, with those rows; coefficients, leaf values, the ledger and the calibration are redone.
        """
        edited = copy.copy(self)
        edited.model_, moved = self._run(lambda: edits.without(self._model, rows, mask, centers))
        if (training := edited.model_.training) and (
            len(training.held_out.rows) or self._model.classes is None
        ):
            edited.model_ = self._completed(edited.model_)
        if moved is not None:
            _moves[edited.model_] = moved
        return edited

    @property
    def moved_(self) -> pd.DataFrame:
        """After `without`: each training row's prediction `before` and `after`, largest `change` first."""
        if self._model not in _moves:
            raise AttributeError(
                "moved_ is set by without, on a model that has training rows. It is not saved."
            )
        return _moves[self._model].copy()


class _Calibrated(_Fitted):
    """Methods of the estimators whose targets are observed in full."""

    def suspect_labels(self, top: int | None = 20) -> pd.DataFrame:
        """The `top` training rows (None for all) by `surprise`: their loss in solves that left them out.

        The index holds the rows' labels. Then come the `target`, the `expected` one, and the row's values.
        """
        count = None if top is None else _count("top", top)
        return self._run(lambda: suspects.suspects(self._model, count))

    def recalibrate(self, X: Any, y: Any) -> Self:
        """A new model whose intervals or sets are calibrated on these rows, which it must never have seen."""
        model = self._model
        targets, x = self._targets(y, model), model.encode(X)
        require_rows("y", targets.values, len(x))
        if not len(known := np.flatnonzero(targets.known)):
            raise InputError("No row has a target, so there is nothing to calibrate on.")
        rows = labelled(targets, known, np.ones(len(x)), model.schema.exposure(X))
        rows = replace(rows, x=x[known])
        if model.training is not None and advice.mostly_seen(model.training.solved, rows.x, rows.y):
            raise InputError(
                "These rows trained the model, so its errors on them are too small to calibrate on."
            )
        seen = None if model.training is None else model.training.data
        ruler = self._run(lambda: conformal.ruler_on(model, rows, seen=seen))
        note = f"Intervals and sets are calibrated on {len(known):,} rows given to recalibrate."
        calibrated = copy.copy(self)
        calibrated.model_ = replace(
            model, summaries=model.summaries | {"ruler": ruler}, notes=(*model.notes, note)
        )
        return calibrated


class IntervalMixin(_Calibrated):
    """Methods of the regressor."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The lower and upper end for each row, (n, 2) or (n, targets, 2), from the errors of held-out rows.

        Intervals are wider where witnesses are far or disagree. Coverage is measured, not guaranteed.
        """
        model = self._model
        x, given = model.encode(X), model.schema.exposure(X)
        exposure = torch.tensor(np.ones(len(x)) if given is None else given)[:, None]
        ends = self._run(lambda: conformal.intervals(model, x, exposure, coverage)).numpy()
        return ends[:, 0] if model.flat else ends


class SetMixin(_Calibrated):
    """Methods of the classifier."""

    def predict_set(self, X: Any, coverage: float = 0.9, *, per_class: bool | None = None) -> np.ndarray:
        """For each row, the classes that cannot be ruled out, (n, classes). A set may be empty.

        By default `coverage` holds within each class that has enough held-out rows, so rare classes are not
        given up. `per_class=True` insists on that for all, and False asks for it only over all rows together.
        """
        if per_class not in (None, True, False):
            raise InputError(f"per_class must be True, False or None, not {per_class!r}.")
        x = self._model.encode(X)
        return self._run(lambda: conformal.sets(self._model, x, coverage, per_class)).numpy()


def _count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)
