"""What the estimators share, beyond `base.py`: editing and exporting, and what needs observed targets."""

import math
import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from torch import Tensor

from kernwright.cluster.session import require_ray
from kernwright.data.columns.frames import as_pandas
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import require_rows
from kernwright.data.rows.targets import Targets, target_frame
from kernwright.edit import adding, removing
from kernwright.edit.compression import centers_of, compressed
from kernwright.edit.summary import dropping_rows
from kernwright.errors import InputError, one_warning, warn
from kernwright.estimators import plots
from kernwright.estimators.base import SEEN, KernelEstimator, require_rate
from kernwright.evaluation import comparison
from kernwright.evaluation.measures import by_segment, distribution_measures, measures, segments_of
from kernwright.explain import explanation, suspects
from kernwright.explain.witnesses import arranged
from kernwright.fit.assembly import finished, fit_model
from kernwright.fit.search import TimeLimit
from kernwright.fit.settings import Settings
from kernwright.model import Model
from kernwright.model.outputs import mostly_seen, output_names, read_new_rows
from kernwright.model.variants import each_variant, merged, routed_raw, routes
from kernwright.runtime import memory
from kernwright.runtime.parameters import count_of
from kernwright.runtime.threads import thread_count
from kernwright.uncertainty import conformal
from kernwright.uncertainty.conformal import require_coverage

_FEWEST_ROWS = 20  # Of one kind, to replace that kind's calibration.
# Beside the model and not in it, so that no saved file names the rows that were removed.
_moves: WeakKeyDictionary[Model, pd.DataFrame] = WeakKeyDictionary()


class TabularEstimator(KernelEstimator):
    """An estimator that predicts each row from its own columns. It can be edited and exported."""

    def _raw(self, X: Any) -> Tensor:
        return routed_raw(self._model, self._model.encode(X), thread_count(self.n_jobs), self.device)

    def _means_to_match(self, raw: Tensor, rows: Data) -> tuple[Tensor, Tensor, list[str]]:
        """Predictions and outcomes whose means should agree, (n, k) each, and their names."""
        return self._model.loss.link(raw), rows.y, self.target_names_

    def _answers(self, X: Any, coverage: float | None) -> dict[Any, np.ndarray]:
        answers = self._model.loss.answer(self._raw(X)).numpy()
        return dict(zip(output_names(self._model), answers.T, strict=True))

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

        A regressor adds `crps` and the `coverage` of its 90% intervals, and in "bands" the same for each
        fifth of the predictions. With several targets, these are of the first.

        `by` is a column of `X`, or a value for each row. The result's "by" then lists the mean prediction
        against the mean outcome for each of its values, or for each tenth of a number's range of ranks.

        `against` is another fitted model. The result's "against" then has the `difference` of the two
        errors (below 0 if this model is better), its `difference_se`, and `where` the predictions part.
        """
        model, X, targets = self._model, as_pandas(X), self._targets(y)
        if isinstance(against, TabularEstimator):
            comparison.require_same_question(model, against._model)
        elif against is not None:
            kind = type(against).__name__
            raise InputError(f"against must be a fitted kernwright model of the same kind, not a {kind}.")
        rows, known, raw = self._scored(X, targets, sample_weight, "the model")
        model.loss.check(rows.y, known)
        figures: dict[str, Any] = {"rows": len(known), "skipped": len(targets.values) - len(known)}
        figures["score"], figures["score_se"] = model.loss.score(raw, model.baseline, rows)
        figures |= {"error": model.loss.error(raw, rows.y, rows.weights()), **measures(model, raw, rows)}
        if model.classes is None and conformal.is_calibrated(model):
            figures |= self._run(lambda: distribution_measures(model, rows))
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
            warn(SEEN.format(whose))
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

    def _with_rows(self, X: Any, y: Any, weight: Any) -> Model:
        model = adding.with_rows(self._model, X, self._targets(y), weight)
        return model if model.classes is not None else self._finished(model)

    def _finished(self, model: Model) -> Model:
        """An edited model, with its trends, its hazard or its threshold made anew where its rows allow."""
        if model.training and (model.has_held_out or model.classes is None):
            return finished(each_variant(model, finished), self._settings().threshold)
        return model

    @property
    def moved_(self) -> pd.DataFrame:
        """After `without`: each training row's prediction `before` and `after`, largest `change` first."""
        if self._model not in _moves:
            raise AttributeError("moved_ is set by without, on a model with training rows. It is not saved.")
        return _moves[self._model].copy()

    def compress(self, n_centers: int = 256) -> Self:
        """A new model: one bank of `n_centers` learned centers that imitates this one, and no training rows.

        Its ledger and intervals are its own. For them the model is fitted again without the query rows and
        distilled again.
        """
        return self._holding(compressed(self._model, n_centers, self._settings()))

    @property
    def centers_(self) -> pd.DataFrame:
        """The learned centers in the table's own columns and units, numbered as `explain` numbers them.

        A center lies in the kernel's embedding, and this gives the row that is most like it.
        """
        return centers_of(self._model)

    def export_onnx(
        self,
        path: str | os.PathLike[str],
        rows: bool = False,
        *,
        coverage: float | None = 0.9,
        rate: float | None = 0.01,
    ) -> Path:
        """Write the model as ONNX, with an input named after each column that it uses.

        The outputs are `prediction`, `raw` and `abstain` (at that `rate`); for a classifier `probabilities`;
        for a regressor `lower`, `upper` (at that `coverage`) and `std`. None for either leaves its outputs
        out, which is faster. A model that holds its training rows is refused: `compress` it, or pass
        `rows=True` for a file that only its owner may read.
        """
        model = self._model
        require_coverage(0.9 if coverage is None else coverage)
        require_rate(rate or 0)
        if absent := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
            raise InputError(f"Exporting needs the extra [onnx]. Run: pip install {' '.join(absent)}")
        from kernwright.export.file import write_onnx

        return self._run(lambda: write_onnx(model, path, rows=bool(rows), coverage=coverage, rate=rate))


class ObservedEstimator(KernelEstimator):
    """An estimator whose targets are observed in full, so that each row has an error of its own."""

    def plot_predictions(self, X: Any = None, y: Any = None, *, ax: Any = None) -> Any:
        """Draw predicted against actual, for the held-out rows or for `X` and `y`. Returns the axes.

        A regressor draws its first target, for at most 1,000 rows. A classifier draws its calibration curve.
        """
        if X is not None and y is not None:
            targets, answers = self._targets(y), np.column_stack(list(self._answers(X, None).values()))
            require_rows("y", targets.values, len(answers))
            predicted, actual = answers[targets.known], targets.tensors(targets.known)[0].numpy()
        elif X is None and y is None and self._model.has_held_out:
            predicted, actual = self._held_out()
        else:
            raise InputError("Give both X and y. Only a model that keeps its held-out rows can do without.")
        title = f"{len(actual):,} {'held-out ' * (X is None)}rows"
        return plots.predictions(self._model, predicted, actual, title, ax)


class CalibratedEstimator(ObservedEstimator, TabularEstimator):
    """What the regressor and the classifier share: labels to doubt, and conformal calibration."""

    def suspect_labels(self, top: int | None = 20) -> pd.DataFrame:
        """The `top` training rows (None for all) by `surprise`: their loss in solves that left them out.

        The index holds the rows' labels. Then come the `target`, the `expected` one, and the row's values.
        """
        count = None if top is None else count_of("top", top)
        return self._run(lambda: suspects.suspects(self._model, count))

    def recalibrate(self, X: Any, y: Any) -> Self:
        """A new model whose distribution or sets are calibrated on these rows, which it must never have seen.

        In a table with entities or dates, each row calibrates its own kind, if that kind has enough of them.
        """
        model = self._model
        rows, _ = read_new_rows(model, X, self._targets(y))
        if mostly_seen(model, rows):
            raise InputError(
                "These rows trained the model, so its errors on them are too small to calibrate on."
            )
        kinds = {each: replace(rows.take(at), x=x) for each, at, x in routes(model, rows.x)}
        enough = min(_FEWEST_ROWS, max(map(len, kinds.values())))

        def calibrated(each: Model) -> Model:
            if len(own := kinds.get(each, rows.take(slice(0)))) < enough:
                return each
            found = {conformal.CALIBRATOR: conformal.from_new_rows(each, own)}
            return replace(each, summaries=each.summaries | found)

        used = sum(len(own) for own in kinds.values() if len(own) >= enough)
        note = f"Intervals and sets are calibrated on {used:,} rows given to recalibrate."
        if model.structure and model.structure.variants:
            note += f" A kind of row with under {enough} of them keeps its calibration."
        done = self._run(lambda: each_variant(calibrated(model), calibrated))
        return self._holding(replace(done, notes=(*model.notes, note)))
