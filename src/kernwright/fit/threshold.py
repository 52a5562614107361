"""The probability from which a model of two classes predicts the class of interest."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from kernwright.errors import InputError
from kernwright.model.fitted import Model

AIMS = ("f1", "balanced")


def check_threshold(threshold: Any, classes: int) -> None:
    """Refuse a `threshold` that is no probability and no aim, or that has no two classes to part."""
    if not (
        threshold in AIMS
        if isinstance(threshold, str)
        else isinstance(threshold, Real) and 0 < float(threshold) < 1
    ):
        raise InputError(f"threshold must lie between 0 and 1, or be 'f1' or 'balanced'; not {threshold!r}.")
    if classes != 2:
        raise InputError(f"threshold needs two classes, but the target has {classes}.")


def with_threshold(model: Model, threshold: float | str | None) -> Model:
    """The model with that threshold: a probability, or an aim to meet on the held-out rows."""
    if isinstance(threshold, str):
        return replace(model, threshold=best_threshold(model, threshold))
    return replace(model, threshold=None if threshold is None else float(threshold))


def best_threshold(model: Model, aim: str) -> float:
    """The held-out rows' cut with the best F1 score, or for "balanced" the best mean of the two recalls."""
    positive, chances, weight = held_out_chances(model)
    if not 0 < positive.sum() < len(positive):
        return 0.5
    if aim == "balanced":
        false, true, cuts = roc_curve(positive, chances, sample_weight=weight)
        return float(cuts[1:][(true - false)[1:].argmax()])
    precision, recall, cuts = precision_recall_curve(positive, chances, sample_weight=weight)
    return float(cuts[(precision * recall / (precision + recall).clip(min=1e-12))[:-1].argmax()])


def held_out_chances(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each held-out row: whether it is of the second class, its probability of that, and its weight."""
    if not model.has_held_out:
        raise InputError(
            "This model keeps no held-out rows to try thresholds on. Give a probability or costs, and "
            "evaluate the result on labelled rows."
        )
    held, rows = model.kept.held_out, model.kept.query
    turns = held.rows.bincount()[held.rows]  # A repeated splitter holds a row out several times.
    return rows.y[:, 1].numpy() > 0, held.raw.softmax(1)[:, 1].numpy(), (rows.weights() / turns).numpy()
