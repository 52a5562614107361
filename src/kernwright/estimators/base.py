"""What every estimator shares. Each method checks its arguments, and hands the work to a layer below."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from kernwright.data.columns.frames import as_pandas
from kernwright.data.rows.targets import Targets, read_targets
from kernwright.edit import adding
from kernwright.errors import InputError, one_warning, warn
from kernwright.estimators import plots
from kernwright.evaluation.measures import expected_error, held_out_scores
from kernwright.explain import effects, reasons
from kernwright.explain.effects import column_importances
from kernwright.explain.reasons import reason_texts
from kernwright.fit.settings import FitOptions, Settings
from kernwright.model import Model, ledger
from kernwright.model.file.format import write_model
from kernwright.model.outputs import predictions
from kernwright.model.variants import full_ledger, kinds_sentence
from kernwright.monitor.drift import Drift, drift
from kernwright.report.privacy import without_cells
from kernwright.runtime import memory
from kernwright.runtime.device import resolve
from kernwright.runtime.parameters import count_of
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.uncertainty import familiarity

T = TypeVar("T")

SEEN = (
    "Most of these rows, with their targets, are among those that {} was fitted on, so this score "
    "flatters it. The ledger's query score comes from rows that it never saw."
)


@dataclass(kw_only=True, eq=False, repr=False)
class KernelEstimator(FitOptions, BaseEstimator):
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
    scale : bool
        False gives the numbers to the plain kernels as they are, not standardized.
    categorical, ignore : column names or positions
    time : column name or position
        Query rows are then later than support rows.
    gap : float
        The time that must pass between them, in the time column's units, or in days for dates.
    monotone : dict, optional
        For each named column, 1 if the prediction may only rise with it, or -1 if it may only fall.
        For two classes, that is the probability of `pos_label` if it is given, and else of `classes_[1]`.
    special_values : dict, optional
        For each named column, the codes that are not numbers. Each gets an indicator of its own.
    refit : bool
        False ships the very machines that the ledger scored, solved on the support rows alone.
    keep_rows : bool
        False ships centers and trees that hold no training row. The ledger scores them in that form.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" is the CPU. Wherever it was fitted, the model is held on the CPU, and predicts anywhere.
    max_memory : "auto", bytes, or a size such as "2GB"
        What the solvers may allocate.
    time_limit : float, optional
        Seconds for `fit`. A short limit fits on a sample of the rows.
        The model then depends on the computer's speed.
    n_jobs : int, optional
        Threads. By default, as many as PyTorch uses.
    random_state : int, RandomState or None
    verbose : bool
        Print progress, which otherwise goes only to the "kernwright" logger.
    """

    model_: Model = field(init=False)
    _task: ClassVar[str]
    _saved_as: ClassVar[str]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _settings(self) -> Settings:
        return Settings(task=self._task, **self.get_params(deep=False))

    def _holding(self, model: Model) -> Self:
        """A new estimator with these settings, and that model."""
        other = copy.copy(self)
        other.model_ = model
        return other

    def _run(self, work: Callable[[], T]) -> T:
        """Do `work` on `n_jobs` threads."""
        threads = thread_count(self.n_jobs)
        return work() if threads == torch.get_num_threads() else run_tasks([work], threads=threads)[0]

    def _targets(self, y: Any) -> Targets:
        """Check `y` as the true values of the fitted model's targets."""
        targets = read_targets(self._task, y, self._model.target_names, self._model.classes)
        return replace(targets, names=tuple(self._model.target_names)).without_codes(self.special_values)

    def _answers(self, X: Any, coverage: float | None) -> dict[Any, np.ndarray]:
        """The columns of `effect` for these rows."""
        raise NotImplementedError

    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The held-out predictions as users get predictions, and the true values or one-hot classes."""
        raw, query = self._model.kept.held_out.raw, self._model.kept.query
        return predictions(self._model, raw, query.exposure), query.amounts().numpy()

    def _held_out_scores(self) -> dict[str, Any] | None:
        return held_out_scores(self._model)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, eval_set: Any = None
    ) -> Self:
        """Learn kernels on support rows, weigh them on query rows, and solve them on every row.

        Rows with no target, or no weight, are skipped. Rows of one of the `groups` are held out together.
        `eval_set` is a pair (X, y) that touches nothing and scores the finished model: see `eval_scores_`.
        """
        settings, targets = self._settings(), read_targets(self._task, y)
        if isinstance(eval_set, list) and len(eval_set) == 1:  # As boosting libraries take it.
            [eval_set] = eval_set
        if eval_set is not None and not (isinstance(eval_set, tuple | list) and len(eval_set) == 2):
            raise InputError("eval_set must be one pair, (X, y).")
        with one_warning():
            resolve(self.device)
            self.model_ = self._fitted(settings, X, targets, sample_weight, groups, eval_set)
            for message in self.model_.warnings:
                warn(message)
            if eval_set is not None:
                self.model_ = replace(self.model_, evaluation=self.evaluate(*eval_set))
        return self

    def _fitted(self, settings: Settings, X: Any, y: Targets, weight: Any, groups: Any, unseen: Any) -> Model:
        raise NotImplementedError

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, by: Any = None) -> dict[str, Any]:
        """Score the model on labelled rows."""
        raise NotImplementedError

    def expected_error(self) -> str:
        """The error to expect, from the query rows, in plain words. With `time`, the naive's follows."""
        return expected_error(self._model)

    def reasons(self, X: Any, top: int = 4, *, target: Any = None, reference: Any = 16) -> Any:
        """Each column's Shapley value in each row's raw prediction, and in `.top` the `top` largest.

        `.top["text"]` reads "Contract = Month-to-month".

        `reference` is a table of rows to compare with, or how many typical training rows to take. A row costs
        about 2 × columns × max(16, reference rows) predictions. `target` is as in `explain`. Returns
        `Reasons`, or if shap is installed a `shap.Explanation` with the same attributes.
        """
        model, count = self._model, count_of("top", top)
        is_table = not np.isscalar(reference) and reference is not None
        rows = model.encode(reference) if is_table else count_of("reference", reference)
        x = model.encode(X := as_pandas(X))
        found = self._run(lambda: reasons.reasons(model, x, top=count, target=target, reference=rows))
        found.top["text"] = reason_texts(model.schema, X, found.top)
        return found

    def effect(
        self, column: str | int, points: Any = 21, *, row: Any = None, coverage: float | None = 0.9
    ) -> pd.DataFrame:
        """The prediction at each value of `column`: the mean over typical rows, or "what if" for one `row`.

        The index holds at most `points` quantiles or commonest levels. There is a column for each target, or
        for each class's probability. A date's part, such as "when (hour)", may be named too.

        With a `row`, the index has that row's own value too, or `points` may list the values to try. A
        regressor adds `lower` and `upper` from `predict_interval`, unless `coverage` is None.
        """
        listed = row is not None and pd.api.types.is_list_like(points)
        points = list(points) if listed else count_of("points", points, 2)
        if row is None:
            return self._run(lambda: effects.effect(self._model, column, points))
        with one_warning():
            table, values = effects.what_if(self._model, column, points, row)
            with one_warning(silent=not listed):  # The row has had its own.
                return pd.DataFrame(self._answers(table, coverage), values)

    def warp(self, column: str | int, points: int = 21) -> pd.DataFrame:
        """The distance that each kernel puts between the lowest of a number column's values and the others.

        The index is that of `effect`. There is a column for each machine whose kernel has distances.
        """
        return self._run(lambda: effects.warp(self._model, column, count_of("points", points, 2)))

    def familiarity(self, X: Any) -> np.ndarray:
        """The share of held-out rows that are at least as unusual as each row, (n,): uniform if ordinary."""
        x = self._model.encode(X)
        return self._run(lambda: familiarity.familiarity(self._model, x)).numpy()

    def abstain(self, X: Any, rate: float = 0.01) -> np.ndarray:
        """Which rows are too unlike the training rows to trust, (n,). About `rate` of ordinary rows are."""
        require_rate(rate)
        return self.familiarity(X) <= rate

    def drift(self, X: Any, level: float = 0.05) -> Drift:
        """Whether a batch without labels differs from the training rows, how much, and in which columns.

        A batch that does not differ is called drifted with a chance of at most about `level`.
        """
        return self._run(lambda: drift(self._model, as_pandas(X), level))

    def with_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A new model that has these rows too. Its `update_` holds their score from before they joined.

        Kernels and trees' splits stay as they were learned; coefficients and leaf values are solved again.
        A forecaster only adds to its history, and forecasts from after it. Each warns when a new fit is due.
        """
        with one_warning():
            other = self._holding(self._run(lambda: self._with_rows(X, y, sample_weight)))
            if other.update_.get("seen"):
                warn(SEEN.format("the model"))
            if why := other.update_["why"]:
                warn(f"A new fit on all the rows is due. {' '.join(why)}")
        return other

    def _with_rows(self, X: Any, y: Any, weight: Any) -> Model:
        raise NotImplementedError

    @property
    def update_(self) -> dict[str, Any]:
        """After `with_rows`: the new `rows`, their `score`, `score_se` and `error`, `refit_due` and `why`."""
        if adding.UPDATE not in self._model.summaries:
            raise AttributeError("update_ is set by with_rows.")
        return dict(self._model.summaries[adding.UPDATE])

    def report(self, path: str | os.PathLike[str], rows: bool = False) -> Path:
        """Write one HTML file, which works offline, for someone who must decide whether to trust the model.

        It holds no row of the data. With `rows=True` it shows some, and only its owner may read the file.
        """
        from kernwright.report.summary import write_report  # Matplotlib is slow to import.

        budget = memory.budget(self.max_memory)
        return self._run(lambda: write_report(self._model, path, rows=bool(rows), budget=budget))

    def _repr_html_inner(self) -> str:
        """What scikit-learn's `_repr_html_` calls. Until it is fitted, an estimator shows its settings."""
        if not hasattr(self, "model_"):
            return estimator_html_repr(self)
        from kernwright.report.summary import notebook_view

        sentence = self.expected_error() if self._model.panel else ""
        return notebook_view(self._model, type(self).__name__, sentence)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        shown = {"text/html": self._repr_html_inner()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **shown}

    def plot_importances(self, top: int = 15, *, ax: Any = None) -> Any:
        """Draw the `top` largest `importances_` as bars, on `ax` or in a new figure. Returns the axes."""
        return plots.importances(self.importances_[: count_of("top", top)], ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `kernwright.load`.

        The file holds the training rows, and so only its owner may read it, unless the model came from
        `compress` or `keep_rows=False`. The "kernwright" logger says which.
        """
        model, settings = self._model, self.get_params(deep=False)
        for name in ("categorical", "ignore", "series"):
            if np.iterable(settings.get(name)) and not isinstance(settings[name], str):
                settings[name] = list(settings[name])
        settings["device"] = str(settings["device"])
        for name in settings.keys() & {"cv", "random_state", "pos_label"}:
            # Other objects are kept as text.
            if not isinstance(settings[name], str | Real | np.bool_ | None):
                settings[name] = str(settings[name])[:200]
        write_model(path, model if model.holds_rows else without_cells(model), self._saved_as, settings)

    @property
    def ledger_(self) -> pd.DataFrame:
        """Per machine and "fused": support, query, query_se, gap, weight, solver and error."""
        return ledger.as_frame(full_ledger(self._model))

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
        answers = self._held_out()[0]
        means = pd.DataFrame(answers).groupby(training.positions[training.held_out.rows].numpy()).mean()
        return means.reindex(range(training.table_rows)).to_numpy().reshape(-1, *answers.shape[1:])

    @property
    def solves_(self) -> pd.DataFrame:
        """Per machine that earned a weight: solver, alpha, added_ridge, status, residual and iterations."""
        reported = ("added_ridge", "status", "residual", "iterations")
        solution, machines = attrgetter(*reported), self._model.machines
        lines = [(m.name, m.solver.label, m.alpha, *solution(m.solution)) for m in machines]
        return pd.DataFrame(lines, columns=["kernel", "solver", "alpha", *reported]).set_index("kernel")

    @property
    def columns_(self) -> pd.DataFrame:
        """What was done with each input column."""
        return self._model.schema.describe()

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of how far predictions move when a column is shuffled."""
        shares, width = column_importances(self._model), self._model.schema.width
        if len(shares) != width:
            raise AttributeError("A sparse matrix is read as one thing, so its columns have no importances.")
        return np.array(list(shares.values()))

    @property
    def importances_(self) -> pd.Series:
        """`feature_importances_` under the columns' names, the largest first."""
        shares = pd.Series(column_importances(self._model), name="importance").rename_axis("column")
        return shares.sort_values(ascending=False, kind="stable")

    @property
    def notes_(self) -> list[str]:
        """Which rows were skipped, which scored the model, and why each solver was picked."""
        return [*filter(None, [kinds_sentence(self._model)]), *self._model.notes]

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
        return self._model.inputs.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The input columns' names, for a model fitted on a frame."""
        if not self._model.inputs.named:
            raise AttributeError("The model was fitted on an array, so its columns have no names.")
        return np.array(self._model.inputs.columns, dtype=object)


def require_rate(rate: Any) -> None:
    """Refuse a rate of abstention that is no share."""
    if not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
        raise InputError(f"rate must be a number from 0 to 1, such as 0.01, not {rate!r}.")
