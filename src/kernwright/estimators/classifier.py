"""Classification."""

import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from torch import Tensor

from kernwright.errors import InputError
from kernwright.estimators.base import KernelEstimator
from kernwright.estimators.evidence import SetMixin
from kernwright.estimators.inputs import Targets, target_frame
from kernwright.estimators.measures import best_threshold, ranking
from kernwright.model import Model
from kernwright.tables import MAX_CLASSES
from kernwright.tables.data import Data


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(ClassifierMixin, SetMixin, KernelEstimator):
    """Predicts a class, with calibrated probabilities. See `KernelEstimator` for the shared settings.

    Parameters
    ----------
    threshold : float, "f1" or "balanced", optional
        For two classes: the second's probability from which `predict` gives it. "f1" and "balanced" (the
        mean of the two recalls) choose it on the query rows. Left out, the likelier class is given.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelClassifier(kernel="rbf").fit(X, y).predict(X[[0, 60, 120]]).tolist()
    [0, 1, 2]
    """

    threshold: float | str | None = None
    _saved_as: ClassVar[str] = "classifier"

    def _targets(self, y: Any, fitted: Model | None = None) -> Targets:
        frame, flat = target_frame(y)
        if frame.shape[1] != 1:
            raise InputError(
                f"A classifier takes one target: y should be a 1d array, not {frame.shape[1]} columns."
            )
        if not flat:
            message = "A column-vector y was passed when a 1d array was expected. Pass y with shape (n,)."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        column = frame.iloc[:, 0]
        classes = _classes_in(column) if fitted is None else np.asarray(fitted.classes)
        codes = pd.Index(classes, tupleize_cols=False).get_indexer(pd.Index(column, tupleize_cols=False))
        if len(new := np.flatnonzero((codes < 0) & column.notna().to_numpy())):
            raise InputError(
                f"Row {new[0] + 1:,} has the class {column.iloc[new[0]]!r}, which the model never saw. "
                f"It knows {classes[:10].tolist()}{' and more' if len(classes) > 10 else ''}."
            )
        return Targets(codes.astype(np.int64), (str(column.name),), classes=classes)

    def _posed(self, data: Data) -> Data:
        given = self.threshold
        if not (given in (None, "f1", "balanced") or (isinstance(given, Real) and 0 < given < 1)):
            raise InputError(f"threshold must lie between 0 and 1, or be 'f1' or 'balanced'; not {given!r}.")
        if given is not None and data.y.shape[1] != 2:
            raise InputError(f"threshold needs two classes, but the target has {data.y.shape[1]}.")
        return data

    def _completed(self, model: Model) -> Model:
        if not isinstance(self.threshold, str):
            return replace(model, threshold=None if self.threshold is None else float(self.threshold))
        assert model.training is not None
        rows, chances = (
            model.training.data.take(model.training.held_out.rows),
            model.training.held_out.raw.softmax(1),
        )
        sides = (rows.y[:, 1].numpy(), chances[:, 1].numpy(), rows.weights().numpy())
        return replace(model, threshold=best_threshold(*sides, self.threshold))

    def _decided(self, raw: Tensor) -> Tensor:
        cut = self._model.threshold
        return raw.argmax(1) if cut is None else (raw.softmax(1)[:, 1] >= cut).long()

    def _measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        weight = rows.weights()
        return {
            "log_loss": self._model.loss.error(raw, rows.y, weight),
            "accuracy": float(weight @ rows.y.gather(1, self._decided(raw)[:, None])[:, 0] / weight.sum()),
            **ranking(rows.y.numpy(), raw.softmax(1).numpy(), weight.numpy()),
        }

    def _against(self, raw: Tensor, rows: Data) -> tuple[Tensor, Tensor, list[str]]:
        shown = slice(int(raw.shape[1] == 2), None)
        return raw.softmax(1)[:, shown], rows.y[:, shown], [str(name) for name in self.classes_[shown]]

    @property
    def threshold_(self) -> float:
        """The second class's probability from which `predict` gives it."""
        if len(self.classes_) != 2:
            raise AttributeError("Only a model of two classes has a threshold.")
        return 0.5 if self._model.threshold is None else self._model.threshold

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return np.asarray(self._model.classes)

    def decision_function(self, X: Any) -> np.ndarray:
        """The raw prediction: a logit per class, (n, classes), or the log odds of the second of two, (n,)."""
        raw = self._raw(X).numpy()
        return raw[:, 1] - raw[:, 0] if raw.shape[1] == 2 else raw

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, (n, classes)."""
        return self._model.loss.link(self._raw(X)).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, or the one that `threshold` gives."""
        return self.classes_[self._decided(self._raw(X)).numpy()]

    def expected_error(self) -> str:
        """One plain sentence on the error to expect, from the query rows."""
        fused, training = self._model.ledger[-1], self._model.training
        loss = f"a log loss of {fused.error:.3g}"
        if training is None:
            return f"On rows it never saw, the model has {loss}."
        rows = training.data.take(training.held_out.rows)
        # A threshold may have been chosen on these very rows, so the likeliest class is what is scored.
        right = rows.y.gather(1, training.held_out.raw.argmax(1, keepdim=True))[:, 0]
        accuracy = float(rows.weights() @ right / rows.weights().sum())
        return (
            f"On rows it never saw, the model gets {self._model.target_names[0]} right {accuracy:.1%} "
            f"of the time (always giving the commonest class: {float(rows.mean().max()):.1%}), with {loss}."
        )


def _classes_in(column: pd.Series) -> np.ndarray:
    found = pd.Series(np.asarray(column.dropna().unique()))
    if found.dtype.kind == "c":
        raise InputError(f"Complex data not supported in the target {column.name!r}.")
    if found.dtype.kind == "f" and np.isinf(found).any():
        raise InputError(f"The target {column.name!r} holds infinity, which is not a class.")
    if found.dtype.kind == "f" and (found % 1).any() and len(found) > max(2, min(20, len(column) / 2)):
        raise InputError(
            f"Unknown label type: the target {column.name!r} is continuous. Use a regressor for it."
        )
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"The target {column.name!r} has {len(found):,} classes; the limit is {MAX_CLASSES:,}."
        )
    found = found.infer_objects()
    try:
        return found.sort_values().to_numpy()
    except TypeError:  # Labels of several types have no order of their own.
        return found.sort_values(key=lambda labels: labels.map(repr)).to_numpy()
