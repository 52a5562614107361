"""Fitting and predicting on a Ray cluster, as methods of the estimators. Ray is imported on first use."""

import hashlib
import logging
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone, is_classifier, is_regressor
from torch import Tensor

from kernwright.cluster.session import require_ray
from kernwright.errors import InputError, KernwrightWarning
from kernwright.estimators import advice
from kernwright.estimators.inputs import Targets, labelled, provenance_of, read_rows, weights_of
from kernwright.estimators.settings import check_settings, ridge_of, seed_of
from kernwright.fitting.plan import make_plan
from kernwright.losses import loss_for
from kernwright.model import Fold, Model, Training
from kernwright.runtime import memory
from kernwright.runtime.threads import run_tasks, thread_count
from kernwright.tables import Schema
from kernwright.tables.data import Data
from kernwright.tables.names import find_column, quote

if TYPE_CHECKING:
    from kernwright.cluster.rows import Roles, Sample
    from kernwright.cluster.table import Table

log = logging.getLogger("kernwright")

#: The settings that a cluster honours. Any other must be left as it is by default.
SETTINGS = frozenset(
    {"kernel", "solver", "alpha", "scale", "categorical", "ignore", "special_values", "refit", "threshold"}
    | {"max_memory", "n_jobs", "random_state", "verbose"}
)


class DatasetMixin:
    """`fit_dataset` and `predict_dataset`."""

    model_: Model
    _model: Any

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
        from kernwright.cluster.table import Table
        from kernwright.estimators.base import _progress

        check_for_cluster(self)
        estimator: Any = self
        with _progress(estimator.verbose):
            log.info("Reading the table")
            table = Table.read(dataset)
            task = partial(_fit, estimator, table, _roles(table.names, target, weight))
            [self.model_] = run_tasks([task], threads=thread_count(estimator.n_jobs))
        for message in self.model_.warnings:
            warnings.warn(message, KernwrightWarning, stacklevel=2)
        return self

    def predict_dataset(self, dataset: Any, *, keep: str | list[str] | None = None) -> Any:
        """Predict on a Ray cluster: a Ray Dataset with a row for each of `dataset`'s, in their order.

        It has the columns named in `keep`, then "prediction" (or "prediction_NAME" for each of several
        targets) and a "probability_CLASS" for each class. It lasts as long as the connection does.
        """
        require_ray()
        from kernwright.cluster.prediction import predict
        from kernwright.cluster.table import Table

        model: Model = self._model
        if model.schema.exposure_column is not None:
            raise InputError("A cluster cannot predict with an exposure. Use predict, on one machine.")
        table = Table.read(dataset)
        kept = _find(table.names, [] if keep is None else keep, "keep")
        # Only what turns raw predictions into answers goes to every task.
        light: Any = clone(self)
        light.model_ = replace(model, machines=(), training=None, summaries={})
        answers = _answers(light, model.baseline[None])
        if clash := [name for name in kept if name in answers]:
            raise InputError(
                f"Cannot keep the column {clash[0]!r}: the output has one of that name. Rename it."
            )
        return predict(model, table, kept, partial(_answers, light))


def check_for_cluster(estimator: Any) -> None:
    """Refuse, by name, what a cluster cannot fit."""
    from kernwright.cluster.fitting import machines_for

    if not (is_regressor(estimator) or is_classifier(estimator)):
        raise InputError("A cluster cannot fit survival, since a risk set spans every part of the table.")
    settings, usual = estimator.get_params(deep=False), type(estimator)().get_params(deep=False)
    check_settings(settings)
    for name, value in settings.items():
        if name not in SETTINGS and repr(value) != repr(usual[name]) and (name, value) != ("device", "cpu"):
            raise InputError(f"A cluster does not support {name}={value!r}. Leave it out, or use fit.")
    machines_for(estimator.kernel, estimator.solver)


def _find(names: list[str], wanted: Any, purpose: str) -> list[str]:
    listed = wanted if isinstance(wanted, list | tuple) else [wanted]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(
            f"{purpose} must name columns of the dataset; it cannot be a {type(wanted).__name__}."
        )
    return list(dict.fromkeys(names[find_column(name, names, purpose)] for name in listed))


def _roles(names: list[str], target: Any, weight: str | None) -> "Roles":
    from kernwright.cluster.rows import Roles

    targets, weights = _find(names, target, "target"), _find(names, weight or [], "weight")
    if not targets or len(weights) > 1:
        raise InputError("target must name at least one column, and weight at most one.")
    if clash := [name for name in weights if name in targets]:
        raise InputError(f"The target {quote(clash[0])} cannot also be the weight.")
    return Roles([name for name in names if name not in (*targets, *weights)], targets, *weights)


@dataclass(frozen=True)
class _Reader:
    """Reads any part of the table alike. To an estimator's `_targets`, it stands in for a fitted model."""

    estimator: Any  # Unfitted.
    roles: "Roles"
    classes: np.ndarray | None = None

    @property
    def target_names(self) -> list[str]:
        return self.roles.targets

    def y(self, frame: pd.DataFrame) -> Any:
        return frame[self.roles.targets if len(self.roles.targets) > 1 else self.roles.targets[0]]

    def targets(self, frame: pd.DataFrame) -> Targets:
        return self.estimator._targets(self.y(frame), self)

    def weight(self, frame: pd.DataFrame) -> pd.Series | None:
        return None if self.roles.weight is None else frame[self.roles.weight]

    def encode(self, schema: Schema, frame: pd.DataFrame, usable: np.ndarray) -> tuple[Data, str]:
        # A skipped row may hold a class that no other row does.
        y = frame[self.roles.targets].iloc[usable].reindex(frame.index)
        rows = labelled(self.targets(y), usable, weights_of(self.weight(frame), len(frame)), None)
        rows = replace(rows, x=torch.from_numpy(schema.encode(frame[self.roles.inputs])[usable]))
        return rows, provenance_of(rows)["data_sha256"]


def _reader(estimator: Any, roles: "Roles", sample: "Sample") -> _Reader:
    reader = _Reader(clone(estimator), roles)
    if not is_classifier(estimator):
        return reader
    # The classes are the whole table's, since a rare one may miss the sample.
    labels = reader.y(pd.concat([sample.frame[roles.targets], sample.distinct]))
    return replace(reader, classes=estimator._targets(labels).classes)


def _fit(estimator: Any, table: "Table", roles: "Roles") -> Model:
    from kernwright.cluster import fitting
    from kernwright.cluster.rows import draw, spread

    seed, budget = seed_of(estimator.random_state), memory.budget(estimator.max_memory)
    alpha, settings = ridge_of(estimator.alpha), estimator.get_params(deep=False) | {"random_state": seed}
    sample = draw(table, roles, seed)
    frame, reader = sample.frame, _reader(estimator, roles, sample)
    among = f"In a random sample of {len(frame):,} rows, numbered on their own: "
    try:
        targets = reader.targets(frame)
        read = read_rows(frame[roles.inputs], targets, reader.weight(frame), None, settings)
    except InputError as fault:
        raise InputError(f"{among}{fault}") from fault
    data, every = estimator._posed(read.data), torch.arange(len(frame))
    fold = Fold(every[: sample.n_support], every[sample.n_support :])
    kernels, solver = fitting.machines_for(estimator.kernel, estimator.solver)
    plan = make_plan(kernels, solver, data, fold, budget, refit=estimator.refit)
    rows = spread(table, roles, sample, data, partial(reader.encode, read.schema), refit=estimator.refit)
    fit = fitting.fit(data, plan, fold, alpha, rows)
    positions, loss = frame.index.to_numpy().copy(), loss_for(data)
    training = Training(
        fit.data, torch.from_numpy(positions), positions, fit.held_out, len(table), fit.n_solved
    )
    digest = hashlib.sha256("".join(rows.digests).encode()).hexdigest()
    cautions = [f"{m.name}: {m.solution.warning}" for m in fit.machines if m.solution.warning]
    sampled = [among + message if "in row" in message else message for message in read.warnings]
    model = Model(
        schema=read.schema,
        level_means=fit.level_means,
        machines=fit.machines,
        loss=loss,
        baseline=loss.baseline(replace(data, origin=tuple(rows.intercepts[-1].tolist()))),
        ledger=fit.ledger,
        target_names=targets.names,
        flat=targets.flat,
        classes=targets.classes,
        training=training,
        notes=_notes(len(table), sample),
        warnings=(*sampled, *_undated(data, fold), *cautions),
        provenance=provenance_of(data) | {"rows": sample.n_usable, "data_sha256": digest},
    )
    return fitting.brought_home(estimator._completed(model), rows, budget)


def _undated(data: Data, fold: Fold) -> list[str]:
    """The warning that dates were ignored. The sample's order would pass for a split that runs forward."""
    found = advice.warnings(data, [Fold(fold.query, fold.support)])
    return [f"{message} That needs a fit on one machine." for message in found]


def _notes(table_rows: int, sample: "Sample") -> tuple[str, ...]:
    n, n_query = sample.n_usable, len(sample.frame) - sample.n_support
    skipped = f"Skipped {table_rows - n:,} of the {table_rows:,} rows for having no target, or zero weight."
    return (
        *([skipped] if n < table_rows else []),
        f"Query scores come from {n_query:,} of the {n:,} rows, held out in one fold.",
        f"Fitted on a cluster. Kernels learned on {sample.n_support:,} of {n - n_query:,} support rows.",
    )


def _answers(estimator: Any, raw: Tensor) -> dict[str, Any]:
    """The output's columns."""
    if is_classifier(estimator):
        chances, classes = estimator._model.loss.link(raw).numpy(), estimator.classes_
        each = {f"probability_{label}": chances[:, at] for at, label in enumerate(classes.tolist())}
        return {"prediction": classes[estimator._decided(raw).numpy()], **each}
    values = estimator._answer(raw).reshape(len(raw), -1)
    if values.shape[1] == 1:
        return {"prediction": values[:, 0]}
    return {f"prediction_{name}": values[:, at] for at, name in enumerate(estimator.target_names_)}
