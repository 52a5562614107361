"""Reasons in words, such as "Contract = Month-to-month"."""

from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing, match_names

_LONGEST = 60


def reason_texts(schema: Schema, X: Any, top: pd.DataFrame) -> list[str]:
    """A text for each line of a `Reasons.top`.

    What the model does not keep, such as a category that it never saw, comes from the table. A text is
    followed by the words that moved the prediction.
    """
    frame = schema.frame(X)
    places = match_names(schema.columns, frame.names if frame.named else schema.columns)
    free, columns = {it.name for it in schema.fitted if it.kind == "text"}, frame.columns()
    texts = []
    named = top.get("words", [[]] * len(top))
    for row, column, value, words in zip(top["row"], top["column"], top["value"], named, strict=True):
        if column in places and (column in free or pd.isna(value) is True):
            value = columns[places[column]][row]
        text = f"{column} = {shown}" if (shown := _shown(value)) else f"{column} is missing"
        texts.append(f"{text} (by {listing(words)})" if words else text)
    return texts


def _shown(value: Any) -> str:
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    text = " ".join(str(value).split()).removesuffix(" 00:00:00")
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
