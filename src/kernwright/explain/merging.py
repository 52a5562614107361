"""Merging the explanations that a model's variants (see `model/variants.py`) gave for their own rows."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

T = TypeVar("T")


def merged(parts: list[tuple[Tensor, T]], shared: tuple[str, ...] = ("centers",)) -> T:
    """Merge (row positions, dataclass) pairs into one dataclass. `shared` fields come from the first."""
    first: Any = parts[0][1]
    if len(parts) == 1:
        return first
    positions = [rows.numpy() for rows, _ in parts]
    own = {name: [getattr(it, name) for _, it in parts] for name in vars(first) if name not in shared}
    return replace(first, **{name: _joined(values, positions) for name, values in own.items()})


def _joined(values: list[Any], positions: list[np.ndarray]) -> Any:
    order = np.concatenate(positions).argsort()
    if sparse.issparse(values[0]):
        return sparse.vstack(values, "csr")[order]
    if not isinstance(values[0], pd.DataFrame):
        return np.concatenate(values)[order]
    if "row" not in values[0]:
        whole = pd.concat(values, ignore_index=True).fillna(0.0)
        return whole.iloc[order].reset_index(drop=True) if len(whole) else whole
    renumbered = [
        it.assign(row=rows[it["row"].to_numpy(int)]) for it, rows in zip(values, positions, strict=True)
    ]
    return pd.concat(renumbered).sort_values("row", kind="stable", ignore_index=True)
