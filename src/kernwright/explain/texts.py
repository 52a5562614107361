"""Reasons in words: "Contract = Month-to-month", and which words of a text moved a prediction."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.payloads import ENTRY, NOTHING, carriers, keys_of, look_up
from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing, match_names
from kernwright.data.parsing.words import without_word, words_in
from kernwright.model import Model

_NAMED = 3
_LONGEST = 60
_MOST_PARTS = 400  # Of one cell. Each costs a prediction.


def word_effects(model: Model, x: Tensor, mix: Tensor) -> pd.DataFrame:
    """Occlusion: for each `row`, `column` and `word`, the `effect` that the prediction loses without it.

    `mix` (n, t) weights the outputs to explain for each encoded row. A row's largest effects come first.
    """
    lines, effects = [], [np.zeros(0)]
    for j in carriers(model.schema.features):
        feature = model.schema.features[j]
        for row, payload in enumerate(look_up(x[:, j].numpy())):
            if not (parts := dict(islice(_omissions(feature.role, payload.content), _MOST_PARTS))):
                continue
            keys = keys_of([payload.content, *parts.values()])
            probes = x[row].repeat(len(keys), 1)
            probes[:, j] = torch.from_numpy(np.nan_to_num(keys, nan=NOTHING))  # Emptied, but not missing.
            raw = (model.raw(probes) @ mix[row]).numpy()
            lines += [(row, feature.column, word) for word in parts]
            effects.append(raw[0] - raw[1:])
    found = pd.DataFrame(lines, columns=["row", "column", "word"]).assign(effect=np.concatenate(effects))
    found = found[found.effect.abs() > 1e-10 * found.effect.abs().max()]
    return found.iloc[np.lexsort([-found.effect.abs(), found.row])].reset_index(drop=True)


def _omissions(role: str, content: bytes) -> Iterator[tuple[str, bytes]]:
    """Each word of a text, or each entry of a sparse row: its name, and the content without it."""
    if role == "words":
        for word in dict.fromkeys(words_in(text := content.decode())):
            yield word, without_word(text, word).strip().encode()
    elif role == "sparse":
        entries = np.frombuffer(content, ENTRY)
        for at, column in enumerate(entries["column"]):
            yield f"x{column}", np.delete(entries, at).tobytes()


def named_words(top: pd.DataFrame, words: pd.DataFrame) -> list[list[str]]:
    """For each reason, the few strongest words whose effect has the same sign as their column's."""
    pushed = words.groupby([words.row, words.column, words.effect > 0]).word.agg(list).to_dict()
    return [pushed.get(key, [])[:_NAMED] for key in zip(top.row, top.column, top.effect > 0, strict=True)]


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
