"""Figures on labelled rows, beyond the ledger's own."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve, roc_curve

from kernwright.errors import InputError
from kernwright.tables.rows import require_rows

_MOST_SEGMENTS = 20
_BANDS = 10


def best_threshold(positive: np.ndarray, chances: np.ndarray, weight: np.ndarray, aim: str) -> float:
    """The cut with the best F1 score, or for "balanced" the best mean of the two classes' recalls."""
    if not 0 < positive.sum() < len(positive):
        return 0.5
    if aim == "balanced":
        false, true, cuts = roc_curve(positive, chances, sample_weight=weight)
        return float(cuts[1:][(true - false)[1:].argmax()])
    precision, recall, cuts = precision_recall_curve(positive, chances, sample_weight=weight)
    return float(cuts[(precision * recall / (precision + recall).clip(min=1e-12))[:-1].argmax()])


def segments_of(by: Any, X: Any, n: int) -> pd.Series:
    """The column of `X` that `by` names, or the values that it holds."""
    if np.ndim(by) == 0:
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        if by not in frame.columns:
            raise InputError(f"by={by!r} is not a column of the table.")
        by = frame[by]
    require_rows("by", by, n)
    return pd.Series(by)


def by_segment(
    column: pd.Series, predicted: np.ndarray, actual: np.ndarray, weight: np.ndarray, names: list[str]
) -> list[dict[str, Any]]:
    """Mean prediction against mean outcome, (n, t) each, for each value or band of `column`."""
    if column.dtype.kind in "iufM" and column.nunique() > _MOST_SEGMENTS:
        column = pd.qcut(column, _BANDS, duplicates="drop")
    codes, levels = pd.factorize(column.astype("category"), sort=True, use_na_sentinel=False)
    mass, counts = np.bincount(codes, weight), np.bincount(codes)
    means = {
        side if len(names) == 1 else f"{side} {name}": np.bincount(codes, weight * values[:, k]) / mass
        for k, name in enumerate(names)
        for side, values in (("predicted", predicted), ("actual", actual))
    }
    return [
        {
            "segment": "(missing)" if pd.isna(level) else str(level),
            "rows": int(counts[k]),
            **{key: float(values[k]) for key, values in means.items()},
        }
        for k, level in enumerate(levels)
    ]
