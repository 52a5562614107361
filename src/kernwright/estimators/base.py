"""What the estimators share. Each method checks its arguments, and hands the work to a layer below."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from kernwright.cluster.session import require_ray
from kernwright.data.columns.frames import as_pandas
from kernwright.data.rows.data import Data
from kernwright.data.rows.outcomes import Targets, read_targets, target_frame
from kernwright.data.rows.table import require_rows
from kernwright.edit import adding, removing
from kernwright.edit.compression import centers_of, compressed, dropping_rows
from kernwright.errors import InputError, one_warning, warn
from kernwright.estimators.calls import count_of, new_axes, pair_of
from kernwright.evaluation import comparison
from kernwright.evaluation.headline import held_out_answers
from kernwright.evaluation.measures import by_segment, measures, segments_of
from kernwright.explain import effects, explanation, reasons
from kernwright.explain.importance import column_importances
from kernwright.explain.merging import merged
from kernwright.explain.texts import reason_texts
from kernwright.explain.witnesses import arranged
from kernwright.fit.assembly import finished, fit_model
from kernwright.fit.search import TimeLimit
from kernwright.fit.settings import FitOptions, Settings
from kernwright.model import Model, ledger
from kernwright.model.file import write_model
from kernwright.model.new_rows import mostly_seen, read_new_rows
from kernwright.model.outputs import output_names
from kernwright.model.variants import each_variant, full_ledger, kinds_sentence, routed_raw, routes
from kernwright.monitor import drift
from kernwright.report.privacy import without_cells
from kernwright.runtime import memory
from kernwright.runtime.device import resolve
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.uncertainty import familiarity

T = TypeVar("T")

_SEEN = (
    "Most of these rows, with their targets, are among those that {} was fitted on, so this score "
    "flatters it. The ledger's query score comes from rows that it never saw."
)
# Beside the model and not in it, so that no saved file names the rows that were removed.
_moves: WeakKeyDictionary[Model, pd.DataFrame] = WeakKeyDictionary()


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
        "auto" takes a CUDA GPU if there is one. The fitted model is held on the CPU, and predicts anywhere.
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

    def _raw(self, X: Any) -> Tensor:
        return routed_raw(self._model, self._model.encode(X), thread_count(self.n_jobs), self.device)

    def _targets(self, y: Any) -> Targets:
        """Check `y` as the true values of the fitted model's targets."""
        targets = read_targets(self._task, y, self._model.target_names, self._model.classes)
        return replace(targets, names=tuple(self._model.target_names)).without_codes(self.special_values)

    def _means_to_match(self, raw: Tensor, rows: Data) -> tuple[Tensor, Tensor, list[str]]:
        """Predictions and outcomes whose means should agree, (n, k) each, and their names."""
        return self._model.loss.link(raw), rows.y, self.target_names_

    def _answers(self, X: Any, coverage: float | None) -> dict[Any, np.ndarray]:
        """The columns of `effect` for these rows."""
        return dict(
            zip(output_names(self._model), self._model.loss.answer(self._raw(X)).T.numpy(), strict=True)
        )

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, eval_set: Any = None
    ) -> Self:
        """Learn kernels on support rows, weigh them on query rows, and solve them on every row.

        Rows with no target, or no weight, are skipped. Rows of one of the `groups` are held out together.
        `eval_set` is a pair (X, y) that touches nothing and scores the finished model: see `eval_scores_`.
        """
        settings, targets, unseen = self._settings(), read_targets(self._task, y), pair_of(eval_set)
        with one_warning():
            resolve(self.device)
            self.model_ = self._fitted(settings, X, targets, sample_weight, groups, unseen)
            for message in self.model_.warnings:
                warn(message)
            if unseen is not None:
                self.model_ = replace(self.model_, evaluation=self.evaluate(*unseen))
        return self

    def _fitted(self, settings: Settings, X: Any, y: Targets, weight: Any, groups: Any, unseen: Any) -> Model:
        limit, table = TimeLimit(self.time_limit or math.inf), settings.read(X, y, weight, groups)
        if unseen is not None:  # A mistake in these should not wait for the end of the fit.
            require_rows("eval_set's y", target_frame(unseen[1])[0], len(table.schema.encode(unseen[0])))
        model = fit_model(table, settings, limit)
        return model if self.keep_rows else dropping_rows(model)

    def fit_dataset(self, dataset: Any, target: str | list[str], *, weight: str | None = None) -> Self:
        """Fit on a Ray cluster. Kernels are learned on a sample, and solved on every row by its workers.

        `dataset` is a Ray Dataset, or Parquet files as a path, a folder or a pattern. `target` and `weight`
        name its columns. `kernel="auto"` is the metric kernel here, and `solver="auto"` is cells.

        Examples
        --------
        >>> with kernwright.cluster.connect("local"):  # doctest: +SKIP
        ...     model = KernelRegressor().fit_dataset("parts/*.parquet", "price")
        """
        require_ray()
        from kernwright.cluster import datasets

        datasets.check_for_cluster(self._settings())
        with one_warning():
            self.model_ = datasets.fit_dataset(dataset, target, weight, self._settings())
            for message in self.model_.warnings:
                warn(message)
        return self

    def predict_dataset(self, dataset: Any, *, keep: str | list[str] | None = None) -> Any:
        """Predict on a Ray cluster: a Ray Dataset with a row for each of `dataset`'s, in their order.

        It has the columns named in `keep`, then "prediction" (or "prediction_NAME" for each of several
        targets) and a "probability_CLASS" for each class. It lasts as long as the connection does.
        """
        require_ray()
        from kernwright.cluster import datasets

        return datasets.predict_dataset(self._model, dataset, keep)

    @one_warning()
    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, by: Any = None, *, against: Any = None
    ) -> dict[str, Any]:
        """Score the model on labelled rows: their count, the ledger's `score` and `error`, and more.

        `by` is a column of `X`, or a value for each row. The result's "by" then lists the mean prediction
        against the mean outcome for each of its values, or for each tenth of a number's range of ranks.

        `against` is another fitted model. The result's "against" then has the `difference` of the two
        errors (below 0 if this model is better), its `difference_se`, and `where` the predictions part.
        """
        model, X, targets = self._model, as_pandas(X), self._targets(y)
        if against is not None:
            if not isinstance(against, KernelEstimator):
                raise InputError(
                    f"against must be a fitted kernwright model, not a {type(against).__name__}."
                )
            comparison.require_same_question(model, against._model)
        rows, known, raw = self._scored(X, targets, sample_weight, "the model")
        model.loss.check(rows.y, known)
        score, se = model.loss.score(raw, model.baseline, rows)
        figures: dict[str, Any] = {
            "rows": len(known),
            "skipped": len(targets.values) - len(known),
            "score": score,
            "score_se": se,
        }
        figures |= {"error": model.loss.error(raw, rows.y, rows.weights()), **measures(model, raw, rows)}
        if by is not None:
            column = segments_of(by, X, len(targets.values)).iloc[known]
            figures["by"] = by_segment(column, rows, *self._means_to_match(raw, rows))
        if against is not None:
            theirs, _, other = against._scored(X, targets, sample_weight, "the other model")
            figures["against"] = comparison.compared(model, against._model, (rows, theirs), (raw, other))
        return figures

    def _scored(self, X: Any, targets: Targets, weight: Any, whose: str) -> tuple[Data, np.ndarray, Tensor]:
        """The labelled rows, their positions, and their raw predictions."""
        rows, known = read_new_rows(self._model, X, targets, weight)
        if mostly_seen(self._model, rows):
            warn(_SEEN.format(whose))
        return rows, known, routed_raw(self._model, rows.x, thread_count(self.n_jobs), self.device)

    def explain(self, X: Any, top: int = 10, *, target: Any = None) -> explanation.Explanation:
        """Each row's raw prediction as a sum over training rows or centers, with its `top` witnesses.

        `target` picks the class, or the name of the target, to explain: by default `pos_label_`, the
        predicted one of more classes, or the first target. See `Explanation` for what is returned.
        """
        model, count, budget = self._model, count_of("top", top), memory.budget(self.max_memory)
        x = model.encode(X)
        explain = partial(explanation.explain, top=count, target=target, budget=budget)
        found = self._run(lambda: merged([(at, explain(each, own)) for each, at, own in routes(model, x)]))
        return replace(found, witnesses=self._run(lambda: arranged(model, found.witnesses)))

    def reasons(self, X: Any, top: int = 4, *, target: Any = None, reference: Any = 16) -> Any:
        """Each column's Shapley value in each row's raw prediction, and in `.top` the `top` largest.

        `.top["text"]` reads "Contract = Month-to-month".

        `reference` is a table of rows to compare with, or how many typical training rows to take. A row costs
        about 2 × columns × max(16, reference rows) predictions. `target` is as in `explain`. Returns
        `Reasons`, or if shap is installed a `shap.Explanation` with the same attributes.
        """
        model, count = self._model, count_of("top", top)
        rows = (
            count_of("reference", reference)
            if np.isscalar(reference) or reference is None
            else model.encode(reference)
        )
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
        if not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
            raise InputError(f"rate must be a number from 0 to 1, such as 0.01, not {rate!r}.")
        return self.familiarity(X) <= rate

    def drift(self, X: Any, level: float = 0.05) -> drift.Drift:
        """Whether a batch without labels differs from the training rows, how much, and in which columns.

        A batch that does not differ is called drifted with a chance of at most about `level`.
        """
        x = self._model.encode(X)
        return self._run(lambda: drift.drift(self._model, x, level))

    def without(self, rows: Any = None, mask: Any = None, centers: Any = None) -> Self:
        """A new model without some training rows or centers. Its `moved_` says whose predictions changed.

        `rows` are labels of the training table's index, `mask` has a boolean for each of that table's rows,
        and `centers` are labels from `explain(X).centers`. Kernels and trees' splits stay as they were
        learned, with those rows; coefficients, leaf values, the ledger and the calibration are redone.
        """
        model, moved = self._run(lambda: removing.without(self._model, rows, mask, centers))
        model = self._finished(model)
        if moved is not None:
            _moves[model] = moved
        return self._holding(model)

    def with_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A new model that has these rows too. Its `update_` holds their score from before they joined.

        Kernels and trees' splits stay as they were learned; coefficients and leaf values are solved again.
        A model of series forecasts from after the new rows. It warns when a new `fit` is due.
        """
        with one_warning():
            other = self._holding(self._run(lambda: self._with_rows(X, y, sample_weight)))
            if other.update_.get("seen"):
                warn(_SEEN.format("the model"))
            if why := other.update_["why"]:
                warn(f"A new fit on all the rows is due. {' '.join(why)}")
        return other

    def _with_rows(self, X: Any, y: Any, weight: Any) -> Model:
        model = adding.with_rows(self._model, X, self._targets(y), weight)
        return model if model.classes is not None else self._finished(model)

    def _finished(self, model: Model) -> Model:
        """An edited model, with its trends, its hazard or its threshold made anew where its rows allow."""
        if model.training and (model.has_held_out or model.classes is None):
            return finished(each_variant(model, finished), self._settings().threshold)
        return model

    @property
    def update_(self) -> dict[str, Any]:
        """After `with_rows`: the new `rows`, their `score`, `score_se` and `error`, `refit_due` and `why`."""
        if adding.UPDATE not in self._model.summaries:
            raise AttributeError("update_ is set by with_rows.")
        return dict(self._model.summaries[adding.UPDATE])

    @property
    def moved_(self) -> pd.DataFrame:
        """After `without`: each training row's prediction `before` and `after`, largest `change` first."""
        if self._model not in _moves:
            raise AttributeError(
                "moved_ is set by without, on a model that has training rows. It is not saved."
            )
        return _moves[self._model].copy()

    def compress(self, n_centers: int = 256) -> Self:
        """A new model: one bank of `n_centers` learned centers that imitates this one, and no training rows.

        Its ledger and intervals are its own. For them the model is fitted again without the query rows and
        distilled again, so this takes longer than the fit did.
        """
        return self._holding(compressed(self._model, n_centers, self._settings()))

    @property
    def centers_(self) -> pd.DataFrame:
        """The learned centers in the table's own columns and units, numbered as `explain` numbers them.

        A center lies in the kernel's embedding, and this gives the row that is most like it.
        """
        return centers_of(self._model)

    def report(self, path: str | os.PathLike[str], rows: bool = False) -> Path:
        """Write one HTML file, which works offline, for someone who must decide whether to trust the model.

        It holds no row of the data. With `rows=True` it shows some, and only its owner may read the file.
        """
        from kernwright.report.summary import write_report  # Matplotlib is slow to import.

        model, budget = self._model, memory.budget(self.max_memory)
        return self._run(lambda: write_report(model, path, rows=bool(rows), budget=budget))

    def _repr_html_inner(self) -> str:
        """What scikit-learn's `_repr_html_` calls. Until it is fitted, an estimator shows its settings."""
        if not hasattr(self, "model_"):
            return estimator_html_repr(self)
        from kernwright.report.verdict import notebook_view

        return notebook_view(self._model, type(self).__name__)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        shown = {"text/html": self._repr_html_inner()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **shown}

    def plot_importances(self, top: int = 15, *, ax: Any = None) -> Any:
        """Draw the `top` largest `importances_` as bars, on `ax` or in a new figure. Returns the axes."""
        shares = self.importances_[: count_of("top", top)]
        ax = shares[::-1].plot.barh(ax=ax or new_axes(), xlabel="share of importance", ylabel="")
        for label in ax.get_yticklabels():
            label.set_parse_math(False)
        return ax

    def export_onnx(self, path: str | os.PathLike[str], rows: bool = False) -> Path:
        """Write the model as ONNX, with an input named after each column that it uses.

        The outputs are `prediction`, for a classifier `probabilities`, and `raw`. A model that holds its
        training rows is refused: `compress` it, or pass `rows=True` for a file that only its owner may read.
        """
        model = self._model
        if absent := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
            raise InputError(f"Exporting needs the extra [onnx]. Run: pip install {' '.join(absent)}")
        from kernwright.export import write_onnx

        return self._run(lambda: write_onnx(model, path, rows=bool(rows)))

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
            if not isinstance(
                settings[name], str | Real | np.bool_ | None
            ):  # Other objects are kept as text.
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
        answers = held_out_answers(self._model)[0]
        means = pd.DataFrame(answers).groupby(training.positions[training.held_out.rows].numpy()).mean()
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
