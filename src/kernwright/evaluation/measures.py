"""A model's figures on labelled rows, beyond the ledger's own, and the sentences that sum them up."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.frames import as_pandas
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import require_rows
from kernwright.errors import InputError
from kernwright.evaluation.decisions import decision_measures
from kernwright.fit.threshold import held_out_decisions
from kernwright.losses import Loss, SquaredError
from kernwright.model import Model
from kernwright.model.ledger import against_naive, size_of
from kernwright.model.outputs import decided, positive_class
from kernwright.model.variants import kinds_sentence
from kernwright.uncertainty.conformal import ask
from kernwright.uncertainty.distribution import Distribution

_MOST_SEGMENTS = 20
_BANDS, _PREDICTED_BANDS = 10, 5
_COVERAGE = 0.9
_START = "On rows it never saw,"
_RARE = 1 / 3  # Below this share of a class, accuracy says little.
_MOST_TARGETS = 5


def measures(model: Model, raw: Tensor, rows: Data, decisions: Tensor | None = None) -> dict[str, Any]:
    """The task's own figures for raw predictions of labelled rows. `decisions` replace a classifier's own."""
    if model.classes is not None:
        decisions = decided(model, raw) if decisions is None else decisions
        return model.loss.measures(raw, rows) | decision_measures(model, raw, rows, decisions)
    figures: dict[str, Any] = number_measures(model.loss, raw, rows)
    return figures | ({"targets": _by_target(model, raw, rows)} if raw.shape[1] > 1 else {})


def held_out_scores(model: Model) -> dict[str, Any] | None:
    """A model's figures on its held-out rows, as `evaluate` names them. None if it keeps none."""
    if not model.has_held_out:
        return None
    decisions = None if model.classes is None else held_out_decisions(model)
    return measures(model, model.kept.held_out.raw, model.kept.query, decisions)


def number_measures(loss: Loss, raw: Tensor, rows: Data) -> dict[str, float]:
    """The loss's figures and, if every target is above 0, the mean absolute percentage error as a share."""
    figures = loss.measures(raw, rows)
    if not loss.censored and (rows.y > 0).all():
        weight = rows.weights() / rows.exposures()[:, 0]
        figures["mape"] = float(weight @ (loss.link(raw) / rows.y - 1).abs().mean(1) / weight.sum())
    return figures


def distribution_measures(model: Model, rows: Data) -> dict[str, Any]:
    """The CRPS and the 90% intervals' coverage of the first target, overall and by band of the prediction."""
    actual, weight = rows.amounts(), (rows.weights() / rows.exposures()[:, 0]).numpy()

    def judged(found: Distribution, predicted: Tensor, at: Tensor, k: int) -> Tensor:
        low, high = found.interval(_COVERAGE).T
        y = actual[at, k]
        return torch.stack([predicted, found.crps(y), (low <= y) & (y <= high), high - low], 1)

    values = ask(model, rows.x, rows.exposures(), judged)[:, 0].numpy()
    names, bands = ("predicted", "crps", "coverage", "width"), []
    for own in np.array_split(values[:, 0].argsort(kind="stable"), min(_PREDICTED_BANDS, len(rows))):
        means = np.average(values[own], 0, weight[own]).tolist()
        bands.append({"rows": len(own), **dict(zip(names, means, strict=True))})
    _, crps, coverage, _ = np.average(values, 0, weight).tolist()
    return {"crps": crps, "coverage": coverage, "bands": bands}


def segments_of(by: Any, X: Any, n: int) -> pd.Series:
    """The column of `X` that `by` names, or the values that it holds."""
    if np.ndim(by) == 0:
        frame = pd.DataFrame(as_pandas(X))
        if by not in frame.columns:
            raise InputError(f"by={by!r} is not a column of the table.")
        by = frame[by]
    require_rows("by", by, n)
    return pd.Series(by)


def segment_means(column: pd.Series, weight: np.ndarray, values: dict[str, np.ndarray]) -> pd.DataFrame:
    """The count of rows and the means of `values`, for each value of `column` or tenth of many numbers."""
    if column.dtype.kind in "iufM" and column.nunique() > _MOST_SEGMENTS:
        column = pd.qcut(column, _BANDS, duplicates="drop")
    codes, levels = pd.factorize(column.astype("category"), sort=True, use_na_sentinel=False)
    names = ["(missing)" if pd.isna(level) else str(level) for level in levels]
    means = {key: np.bincount(codes, weight * it) / np.bincount(codes, weight) for key, it in values.items()}
    return pd.DataFrame({"segment": names, "rows": np.bincount(codes), **means})


def by_segment(
    column: pd.Series, rows: Data, predicted: Tensor, actual: Tensor, names: list[str]
) -> list[dict[str, Any]]:
    """Mean prediction against mean outcome, (n, t) each, for each value or band of `column`."""
    values = {}
    for k, name in enumerate(names):
        for side, own in (("predicted", predicted), ("actual", actual)):
            values[side if len(names) == 1 else f"{side} {name}"] = own[:, k].numpy()
    return segment_means(column, rows.weights().numpy(), values).to_dict("records")


def expected_error(model: Model) -> str:
    """The error to expect, and the kind of row that it is for."""
    if model.loss.censored:
        first = f"which meets {model.target_names[1]} first {model.ledger[-1].query:.1%} of the time"
        error = f"Of two rows it never saw, the model tells {first} (a coin toss: 50%)."
    else:
        error = error_of_numbers(model) if model.classes is None else error_of_classes(model)
    return f"{error} {kinds_sentence(model)}".strip()


def error_of_numbers(model: Model) -> str:
    """A regression's error. Several targets have several units, so each has its own."""
    fused, names = model.ledger[-1], model.target_names
    if len(names) == 1:
        verdict = model.loss.verdict(names[0], size_of(fused.error), fused.query)
        return f"{_START} {verdict} {against_naive(model.ledger, model.loss.measure)}".strip()
    explains = f"explains {max(fused.query, 0):.1%} of the variance of its {len(names):,} targets, on average"
    if (scores := held_out_scores(model)) is None or len(names) > _MOST_TARGETS:
        return f"{_START} the model {explains}."
    misses = [f"{name} by about {size_of(it['rmse'])}" for name, it in scores["targets"].items()]
    each = f"{', '.join(misses[:-1])} and {misses[-1]}"
    return f"{_START} the model misses {each} (root mean square), and {explains}."


def error_of_classes(model: Model) -> str:
    """With a rare class or a threshold, what the model catches; otherwise how often it is right."""
    loss = f"a log loss of {model.ledger[-1].error:.3g}"
    if (scores := held_out_scores(model)) is None:
        return f"{_START} the model has {loss}."
    shares, name = model.kept.query.mean(), model.target_names[0]
    two = len(shares) == 2
    right = f"right {scores['accuracy']:.1%} of the time"
    ranks = f"an area under the ROC curve of {scores['auc']:.3f} and " if two and "auc" in scores else ""
    if not two or not shares.all() or (model.threshold is None and shares.min() >= _RARE):
        trivial = f"always giving the commonest class: {float(shares.max()):.1%}"
        return f"{_START} the model gets {name} {right} ({trivial}), with {ranks}{loss}."
    assert model.classes is not None
    label, share = model.classes[positive_class(model)], float(shares[positive_class(model)])
    catch = (
        f"catches {scores['recall']:.1%} of the rows where {name} is {label}, and is right about "
        f"{scores['precision']:.1%} of those that it flags (flagging at random: {share:.1%})"
        if scores["flagged"]
        else f"flags no row as {name} = {label} at a threshold of {scores['threshold']:.3g}"
    )
    return f"{_START} the model {catch}. It is {right}, with {ranks}{loss}."


def _by_target(model: Model, raw: Tensor, rows: Data) -> dict[str, dict[str, float]]:
    """Each of several targets' own figures, in its own units."""
    found = {}
    for at, name in enumerate(model.target_names):
        one, own = replace(rows, y=rows.y[:, [at]]), raw[:, [at]]
        loss = SquaredError(one.spread())
        score, _ = loss.score(own, model.baseline[[at]], one)
        found[name] = {"score": score, **number_measures(loss, own, one)}
    return found
