"""Classification."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from torch import Tensor

from kernwright.analysis.measures import best_threshold
from kernwright.errors import InputError
from kernwright.estimators.observed import ObservedEstimator
from kernwright.evidence import conformal
from kernwright.evidence.outputs import decided
from kernwright.model import Model
from kernwright.tables.data import Data
from kernwright.tables.outcomes import class_codes, target_frame
from kernwright.tables.rows import require_rows, weights_of


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(ClassifierMixin, ObservedEstimator):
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
    _task: ClassVar[str] = "classification"
    _saved_as: ClassVar[str] = "classifier"

    def _with_loss(self, data: Data) -> Data:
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

    def _measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        right = rows.y.gather(1, decided(self._model, raw)[:, None])[:, 0]
        accuracy = float(rows.weights() @ right / rows.weights().sum())
        return {"accuracy": accuracy} | super()._measures(raw, rows)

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
        return self.classes_[decided(self._model, self._raw(X)).numpy()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label. A class that the model never saw counts as wrong."""
        labels, given = target_frame(y)[0].iloc[:, 0], decided(self._model, self._raw(X)).numpy()
        require_rows("y", labels, len(given))
        weight = weights_of(sample_weight, len(given)) * labels.notna().to_numpy()
        if not weight.any():
            raise InputError("No row has a target, so there is nothing to score.")
        return float(np.average(class_codes(labels, self.classes_) == given, weights=weight))

    def predict_set(self, X: Any, coverage: float = 0.9, *, per_class: bool | None = None) -> np.ndarray:
        """For each row, the classes that cannot be ruled out, (n, classes). A set may be empty.

        By default `coverage` holds within each class that has enough held-out rows, so rare classes are not
        given up. `per_class=True` insists on that for all, and False asks for it only over all rows together.
        """
        if per_class not in (None, True, False):
            raise InputError(f"per_class must be True, False or None, not {per_class!r}.")
        x = self._model.encode(X)
        return self._run(lambda: conformal.sets(self._model, x, coverage, per_class)).numpy()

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
