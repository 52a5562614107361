"""What a target column asks for."""

from typing import Any, Literal

import numpy as np
import pandas as pd

_MOST_NUMBERED_CLASSES = 10


def infer_task(y: Any) -> Literal["regression", "classification"]:
    """Words, booleans, and two to ten whole numbers that repeat are classes; other numbers are not."""
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return "regression"
    series = y if isinstance(y, pd.Series) else pd.Series(np.asarray(y).ravel())
    known = series.dropna().infer_objects()
    if known.dtype.kind not in "fiu":
        return "classification"
    values = known.unique().astype(np.float64)
    few = 2 <= len(values) <= min(_MOST_NUMBERED_CLASSES, len(known) / 2)
    return "classification" if few and (values == np.round(values)).all() else "regression"
