"""Columns that may order the rows in time. No label is looked at."""

import re

import numpy as np
import pandas as pd

from kernwright.data.rows.data import Data
from kernwright.fit.structure.entities import words_of_name

_CALENDAR = re.compile(r"\b(year|yr|date|day|week|month|quarter|period|time|timestamp|season|wave|t)\b")
# A date that describes a row's subject, and not when the row was recorded.
_DESCRIBES = re.compile(
    r"birth|\b(dob|born|built|blt|remod\w*|renovated|founded|hired?|expir\w*|age|model)\b"
)
_ALWAYS = ("year", "yr", "date", "timestamp")  # Times, whatever their numbers.
_FEWEST_TIMES = 4
# Whole numbers as people write dates: a year, a year and a month, a whole date, and Unix seconds.
_SPELLINGS = ((1800, 2100), (180001, 210012), (18000101, 21001231), (3e8, 4e9))


def candidates(data: Data) -> list[int]:
    """The features that could be the time of a row. One by which the table is sorted comes first."""
    found = []
    for j, feature in enumerate(data.features):
        words = words_of_name(feature.column)
        if feature.levels or feature.role not in ("value", "trend") or _DESCRIBES.search(words):
            continue
        values, named = data.x[:, j].numpy(), bool(_CALENDAR.search(words))
        if not (named or feature.unit or values[0] >= _SPELLINGS[0][0]) or np.isnan(values).any():
            continue
        steps, distinct = np.diff(values), pd.unique(values)
        ordered = bool((steps >= 0).all() or (steps <= 0).all())
        spelled = any(low <= values.min() and values.max() <= high for low, high in _SPELLINGS)
        counts = (
            len(distinct) > len(values) / 2 and np.ptp(values) < 3 * len(distinct) and not (values % 1).any()
        )
        dated = (
            feature.unit
            or (named and (spelled or ordered or counts or words in _ALWAYS))
            or (spelled and (ordered or _are_days(distinct)))
        )
        if dated and len(distinct) >= _FEWEST_TIMES:
            found.append((not ordered, -len(distinct), j))
    return [j for *_, j in sorted(found)]


def _are_days(values: np.ndarray) -> bool:
    """Whether they are dates written as 20240131."""
    whole = values.min() > 1e7 and not (values % 1).any()
    return whole and not pd.to_datetime(values.astype(np.int64), format="%Y%m%d", errors="coerce").hasnans
