"""Reasons in words, such as "Contract = Month-to-month"."""

from typing import Any

import numpy as np
import pandas as pd

from kernwright.tables import Schema
from kernwright.tables.frames import as_frame
from kernwright.tables.names import match_names

_LONGEST = 60


def reason_texts(schema: Schema, X: Any, top: pd.DataFrame) -> list[str]:
    """A text for each line of a `Reasons.top`.

    The model keeps neither a free text nor a category that it never saw, so those come from the table.
    """
    frame = as_frame(X)
    places = match_names(schema.columns, frame.names if frame.named else schema.columns)
    free, columns = {it.name for it in schema.fitted if it.kind == "text"}, frame.columns()
    texts = []
    for row, column, value in top[["row", "column", "value"]].itertuples(index=False):
        if column in places and (column in free or pd.isna(value)):
            value = columns[places[column]][row]
        texts.append(f"{column} = {shown}" if (shown := _shown(value)) else f"{column} is missing")
    return texts


def _shown(value: Any) -> str:
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    text = " ".join(str(value).split()).removesuffix(" 00:00:00")
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
