"""Classification."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.data.rows.table import require_rows, weights_of
from kernwright.data.rows.targets import class_codes, target_frame
from kernwright.errors import InputError
from kernwright.estimators.tabular import CalibratedEstimator
from kernwright.evaluation import decisions
from kernwright.fit.threshold import with_decision
from kernwright.model.outputs import decided, positive_class
from kernwright.model.variants import by_kind
from kernwright.uncertainty import conformal


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(ClassifierMixin, CalibratedEstimator):
    """Predicts a class, with calibrated probabilities. See `KernelEstimator` for the shared settings.

    Parameters
    ----------
    pos_label : label, optional
        Of two classes, the one of interest: thresholds, costs, recall and reasons are about it. By default
        1, True or "yes" where the labels are such a pair, and otherwise the rarer class.
    threshold : float, "f1" or "balanced", optional
        That class's probability from which `predict` gives it. "f1" and "balanced" (the mean of the two
        recalls) tune it on the query rows. Left out, the likelier class is given.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelClassifier(kernel="rbf").fit(X, y).predict(X[[0, 60, 120]]).tolist()
    [0, 1, 2]
    """

    pos_label: Any = None
    threshold: float | str | None = None
    _task: ClassVar[str] = "classification"
    _saved_as: ClassVar[str] = "classifier"

    def _means_to_match(self, raw: Tensor, rows: Data) -> tuple[Tensor, Tensor, list[str]]:
        shown = [positive_class(self._model)] if raw.shape[1] == 2 else slice(None)
        return raw.softmax(1)[:, shown], rows.y[:, shown], [str(name) for name in self.classes_[shown]]

    @property
    def pos_label_(self) -> Any:
        """The class of interest."""
        if len(self.classes_) != 2:
            raise AttributeError("Only a model of two classes has a class of interest.")
        return self.classes_.tolist()[positive_class(self._model)]

    @property
    def threshold_(self) -> float:
        """The class of interest's probability from which `predict` gives it."""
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

    def thresholds(self, costs: Any = None) -> pd.DataFrame:
        """What each threshold on the probability of `pos_label_` would do, judged on the held-out rows.

        Parameters
        ----------
        costs : dict or pair, optional
            What each mistake costs, such as `{"false_alarm": 1, "miss": 5}` or `(1, 5)`. By default 1 each.

        Returns
        -------
        DataFrame
            A line for each hundredth, for a few thresholds nearer to 0 and 1, for the model's own and for
            the one that the costs imply. `flagged` is a share of the rows. `caught`, `false_alarms` and
            `misses` count rows, by their weights. Then come `precision`, `recall`, `f1`, `accuracy`, and
            the mean `cost` of a row. `attrs["rows"]` counts the held-out rows. The line of a tuned threshold
            is cross-fitted: each row is judged by a threshold that was tuned without it.
        """
        return decisions.thresholds(self._model, costs)

    def with_threshold(
        self, threshold: float | str | None = None, *, costs: Any = None, pos_label: Any = None
    ) -> Self:
        """A new model that predicts the class of interest from another probability. Nothing is fitted again.

        Give a `threshold` as the constructor takes it, or `costs` as `thresholds` takes them. Those give
        false alarm ÷ (false alarm + miss), which is the cheapest threshold for calibrated probabilities.
        `pos_label` changes the class of interest. A model that has a threshold then needs a new one too.
        """
        only_class = pos_label is not None and costs is None and self._model.threshold is None
        if (threshold is None) == (costs is None) and not only_class:
            raise InputError("Give a threshold or costs: one of the two.")
        threshold = threshold if costs is None else decisions.cheapest_threshold(costs)
        # The figures on the eval_set were those of the other decision.
        moved = self._holding(replace(with_decision(self._model, threshold, pos_label), evaluation={}))
        moved.threshold, moved.pos_label = threshold, self.pos_label if pos_label is None else pos_label
        return moved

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
        return self._run(
            lambda: by_kind(self._model, x, lambda it, own, _: conformal.sets(it, own, coverage, per_class))
        ).numpy()
