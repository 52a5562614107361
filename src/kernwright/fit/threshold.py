"""A two-class decision: the class of interest, and the probability from which it is predicted."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.metrics import precision_recall_curve, roc_curve
from torch import Tensor

from kernwright.errors import InputError
from kernwright.model.fitted import Model
from kernwright.model.outputs import decided, position_of, positive_class
from kernwright.model.variants import each_variant
from kernwright.runtime.cache import remembered

_AIMS = ("f1", "balanced")
_PARTS = 10  # Of the held-out rows, for cross-fitting a tuned threshold.


def check_decision(threshold: Any, pos_label: Any, classes: np.ndarray) -> int | None:
    """Refuse settings that do not suit these classes. Returns the position of `pos_label`, if it is given."""
    is_probability = isinstance(threshold, Real) and 0 < float(threshold) < 1
    if not (threshold in _AIMS if isinstance(threshold, str) else threshold is None or is_probability):
        raise InputError(f"threshold must lie between 0 and 1, or be 'f1' or 'balanced'; not {threshold!r}.")
    for name, value in (("threshold", threshold), ("pos_label", pos_label)):
        if value is not None and len(classes) != 2:
            raise InputError(f"{name} needs two classes, but the target has {len(classes)}.")
    return None if pos_label is None else position_of(pos_label, classes, "pos_label (--positive)")


def with_decision(model: Model, threshold: float | str | None, pos_label: Any = None) -> Model:
    """The classifier and its variants with a threshold: a probability, or an aim to tune it for.

    Without a `pos_label`, the class of interest stays as it is.
    """
    assert model.classes is not None
    positive = check_decision(threshold, pos_label, model.classes)
    if len(model.classes) != 2:
        return model
    model = replace(model, positive=positive_class(model) if positive is None else positive)
    aim = threshold if isinstance(threshold, str) else ""
    cut = _best_cut(model, aim, *held_out_chances(model)) if aim else threshold and float(threshold)
    decision: dict[str, Any] = {"positive": model.positive, "threshold": cut}
    return each_variant(replace(model, tuned_for=aim, **decision), lambda it: replace(it, **decision))


def held_out_chances(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each held-out row: whether it is of the class of interest, its probability of that, its weight."""
    if not model.has_held_out:
        raise InputError(
            "This model keeps no held-out rows to try thresholds on. Give a probability or costs, and "
            "evaluate the result on labelled rows."
        )
    held, rows, at = model.kept.held_out, model.kept.query, positive_class(model)
    turns = held.rows.bincount()[held.rows]  # A repeated splitter holds a row out several times.
    return rows.y[:, at].numpy() > 0, held.raw.softmax(1)[:, at].numpy(), (rows.weights() / turns).numpy()


@remembered
def held_out_thresholds(model: Model) -> Tensor | None:
    """For a tuned threshold, the one that judges each held-out row, (q,): tuned without that row's label.

    Each part of the rows gets the threshold that is best on the other parts, or on the earlier ones.
    """
    if not model.tuned_for:
        return None
    distinct, place = model.kept.held_out.rows.unique(return_inverse=True)
    rows, record = model.kept.data.take(distinct), held_out_chances(model)
    cuts = torch.empty(len(rows), dtype=torch.float64)
    for own, others in rows.cross_fitting(_PARTS):
        known = others[place].numpy()
        cuts[own] = _best_cut(model, model.tuned_for, *(values[known] for values in record))
    return cuts[place]


def held_out_decisions(model: Model) -> Tensor:
    """The position of each held-out row's predicted class, (q,). Its own label had no part in it."""
    return decided(model, model.kept.held_out.raw, held_out_thresholds(model))


def _best_cut(model: Model, aim: str, positive: np.ndarray, chances: np.ndarray, weight: np.ndarray) -> float:
    """The cut with the best F1 score, or mean of the two recalls. Rows of one class give the base rate."""
    if not 0 < positive.sum() < len(positive):
        return float(model.baseline.softmax(0)[positive_class(model)])
    if aim == "balanced":
        false, true, cuts = roc_curve(positive, chances, sample_weight=weight)
        return float(cuts[1:][(true - false)[1:].argmax()])
    precision, recall, cuts = precision_recall_curve(positive, chances, sample_weight=weight)
    return float(cuts[(precision * recall / (precision + recall).clip(min=1e-12))[:-1].argmax()])
