"""Figures on labelled rows, beyond the ledger's own."""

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
from kernwright.losses import Loss, SquaredError
from kernwright.model import Model
from kernwright.model.outputs import decided
from kernwright.uncertainty.conformal import ask
from kernwright.uncertainty.distribution import Distribution

_MOST_SEGMENTS = 20
_BANDS, _PREDICTED_BANDS = 10, 5
_COVERAGE = 0.9


def measures(model: Model, raw: Tensor, rows: Data, decisions: Tensor | None = None) -> dict[str, Any]:
    """The task's own figures for raw predictions of labelled rows. `decisions` replace a classifier's own."""
    if model.classes is not None:
        decisions = decided(model, raw) if decisions is None else decisions
        return model.loss.measures(raw, rows) | decision_measures(model, raw, rows, decisions)
    figures: dict[str, Any] = number_measures(model.loss, raw, rows)
    return figures | ({"targets": _by_target(model, raw, rows)} if raw.shape[1] > 1 else {})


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

    def means(own: np.ndarray | slice) -> dict[str, float]:
        found = np.average(values[own], 0, weight[own]).tolist()
        return dict(zip(("predicted", "crps", "coverage", "width"), found, strict=True))

    bands = np.array_split(values[:, 0].argsort(kind="stable"), min(_PREDICTED_BANDS, len(rows)))
    overall = {name: means(slice(None))[name] for name in ("crps", "coverage")}
    return overall | {"bands": [{"rows": len(own), **means(own)} for own in bands]}


def _by_target(model: Model, raw: Tensor, rows: Data) -> dict[str, dict[str, float]]:
    """Each of several targets' own figures, in its own units."""
    found = {}
    for at, name in enumerate(model.target_names):
        one, own = replace(rows, y=rows.y[:, [at]]), raw[:, [at]]
        loss = SquaredError(one.spread())
        score, _ = loss.score(own, model.baseline[[at]], one)
        found[name] = {"score": score, **number_measures(loss, own, one)}
    return found


def segments_of(by: Any, X: Any, n: int) -> pd.Series:
    """The column of `X` that `by` names, or the values that it holds."""
    if np.ndim(by) == 0:
        frame = pd.DataFrame(as_pandas(X))
        if by not in frame.columns:
            raise InputError(f"by={by!r} is not a column of the table.")
        by = frame[by]
    require_rows("by", by, n)
    return pd.Series(by)


def segmented(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's segment, and their names: the values of `column`, or ten bands of many numbers."""
    if column.dtype.kind in "iufM" and column.nunique() > _MOST_SEGMENTS:
        column = pd.qcut(column, _BANDS, duplicates="drop")
    codes, levels = pd.factorize(column.astype("category"), sort=True, use_na_sentinel=False)
    return codes, ["(missing)" if pd.isna(level) else str(level) for level in levels]


def by_segment(
    column: pd.Series, rows: Data, predicted: Tensor, actual: Tensor, names: list[str]
) -> list[dict[str, Any]]:
    """Mean prediction against mean outcome, (n, t) each, for each value or band of `column`."""
    (codes, segments), weight = segmented(column), rows.weights().numpy()
    table = pd.DataFrame({"segment": segments, "rows": np.bincount(codes)})
    for k, name in enumerate(names):
        for side, values in (("predicted", predicted.numpy()), ("actual", actual.numpy())):
            heading = side if len(names) == 1 else f"{side} {name}"
            table[heading] = np.bincount(codes, weight * values[:, k]) / np.bincount(codes, weight)
    return table.to_dict("records")
