"""Reasons: the input columns' Shapley values against a reference sample, and the words that mattered."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor

from kernwright.data.columns.payloads import ENTRY, NOTHING, carriers, keys_of, look_up
from kernwright.data.columns.schema import Schema
from kernwright.data.columns.texts import without_word, words_in
from kernwright.data.names import listing, match_names
from kernwright.errors import InputError
from kernwright.linalg.tiles import spans
from kernwright.model import Machine, Model
from kernwright.model.outline import column_masks, probe, typical_rows
from kernwright.model.outputs import direction, output_names
from kernwright.model.variants import by_kind
from kernwright.runtime.cache import remembered

_EXACT_UP_TO = 5  # Columns.
_FEWEST_ORDERS = 16
_SKETCHED_ON = 2_500  # Synthetic rows that the cheaper machines are fitted on.
_CELLS_AT_ONCE = 1 << 21
_NAMED = 3  # Words beside a reason.
_LONGEST = 60  # Characters of a value that is shown.
_MOST_PARTS = 400  # Of one cell. Each costs a prediction.


@dataclass(frozen=True, eq=False)
class Reasons:
    """Why n predictions differ from those of the reference rows.

    `base_values + values.sum(axis=1)` is the raw prediction.
    When shap is installed, a `shap.Explanation` with these same attributes takes this class's place.

    Attributes
    ----------
    values : (n, columns) array
        Each column's Shapley value. A date's, a text's or a category's parts count as one column.
    base_values : (n,) array
        The mean raw prediction of the reference rows.
    data : (n, columns) array
        The rows, as the model read them.
    feature_names : list of str
        The columns that the model uses.
    target : (n,) array
        The class, or the name of the target, that is explained.
    top : DataFrame
        For each `row`, the columns that moved it most: `rank`, `column`, its `value`, and its `effect`. If
        the model reads texts or sparse rows, `words` lists the strongest words of the same sign.
    reference : DataFrame
        The reference rows.
    words : DataFrame
        For each `row`, text `column` and `word`, its `effect`: what the raw prediction loses without it.
    """

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: list[str]
    target: np.ndarray
    top: pd.DataFrame
    reference: pd.DataFrame
    words: pd.DataFrame


def reasons(model: Model, x: Tensor, *, top: int, target: Any, reference: Tensor | int) -> Any:
    """The reasons for encoded rows, against encoded `reference` rows or that many typical ones."""
    width = len(model.schema.features)
    rows = _representatives(model, reference) if isinstance(reference, int) else reference[:, :width]
    if not len(x) or not len(rows):
        raise InputError("There is no row to explain." if len(rows) else "reference has no rows.")
    values, base, chosen, words = by_kind(model, x, lambda each, own, _: _shapley(each, own, target, rows))
    data, names = model.decode(x), list(column_masks(model))
    leading = _leading(values, data, top)
    if any(feature.payload for feature in model.schema.features):
        # Beside each reason go the few strongest words whose effect has the same sign as their column's.
        pushed = words.groupby([words.row, words.column, words.effect > 0]).word.agg(list).to_dict()
        keys = zip(leading.row, leading.column, leading.effect > 0, strict=True)
        leading["words"] = [pushed.get(key, [])[:_NAMED] for key in keys]
    more = {"target": chosen, "top": leading, "reference": model.decode(rows), "words": words}
    if find_spec("shap") is None:
        return Reasons(values, base, data.to_numpy(), names, **more)
    import shap

    found = shap.Explanation(values, base, data.to_numpy(), feature_names=names)
    for name, value in more.items():
        setattr(found, name, value)
    return found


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


def _shapley(
    model: Model, x: Tensor, target: Any, rows: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray, pd.DataFrame]:
    """The `values`, `base_values`, `target` and `words` of `Reasons`, against the reference `rows`."""
    width, masks = len(model.schema.features), column_masks(model)
    raw, starts = model.raw(x), probe(model, rows)
    chosen, mix = direction(model, raw, target)
    owner = torch.stack(list(masks.values())).long().argmax(0)
    coalitions, against, weights, first, last = _design(len(masks), len(rows))
    quick = model if len(masks) <= _EXACT_UP_TO else replace(model, machines=_sketched(model))
    values = (mix * raw).sum(1, keepdim=True) * last - (mix @ starts.T) @ first
    for part in spans(len(coalitions), _CELLS_AT_ONCE // width):
        own, theirs = coalitions[part][:, owner], rows[against[part]]
        for some in spans(len(x), _CELLS_AT_ONCE // own.numel()):
            found = _along_permutations(quick, torch.where(own, x[some, None, :width], theirs))
            values[some] += (found * mix[some, None]).sum(2) @ weights[part]
    base = mix @ starts.mean(0)
    return values.numpy(), base.numpy(), output_names(model)[chosen.numpy()], _word_effects(model, x, mix)


def _along_permutations(model: Model, x: Tensor) -> Tensor:
    """Raw predictions along permutations, skipping each step whose swapped value changes nothing."""
    rows = x.flatten(0, 1)
    plain, fresh = rows.nan_to_num(torch.inf), torch.ones(len(rows), dtype=torch.bool)
    fresh[1:] = (plain[1:] != plain[:-1]).any(1)
    return probe(model, rows[fresh])[fresh.cumsum(0) - 1].view(*x.shape[:2], -1)


@remembered
def _sketched(model: Model) -> tuple[Machine, ...]:
    """Cheaper approximations of the machines, fitted on random column-wise mixtures of two typical rows."""
    generator, rows = torch.Generator().manual_seed(0), typical_rows(model)
    owner = torch.stack(list(column_masks(model).values())).long().argmax(0)
    pairs = rows[torch.randint(len(rows), (2, _SKETCHED_ON), generator=generator)]
    draws = torch.rand(_SKETCHED_ON, int(owner.max()) + 2, generator=generator)
    x = model.encoder(torch.where(draws[:, owner] < draws[:, -1:], pairs[0], pairs[1]))
    return tuple(machine.with_expansion(machine.expansion.sketched(x)) for machine in model.machines)


def _design(d: int, m: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Shapley values of d columns against m reference rows, as weights on predictions.

    There are p mixed rows: the columns that each takes from the explained row (p, d), the reference row
    that gives the rest (p,), and its weights (p, d). Then come the weights of the reference rows
    themselves (m, d), to subtract, and of the explained row (d,).

    Few columns get every coalition. Otherwise each reference row gets one random permutation and its
    reverse (antithetic sampling), which is exact for effects of one or two columns.
    """
    if d <= _EXACT_UP_TO:
        members = (torch.arange(1, 2**d - 1)[:, None] >> torch.arange(d) & 1).bool()
        size, even = members.sum(1, keepdim=True), torch.full((d,), 1 / d, dtype=torch.float64)
        chance = torch.tensor([1 / (d * math.comb(d - 1, k)) for k in range(d)], dtype=torch.float64)
        weights = torch.where(members, chance[size - 1], -chance[size]) / m
        against = torch.arange(m).repeat_interleave(len(members))
        return members.repeat(m, 1), against, weights.repeat(m, 1), even.expand(m, d) / m, even
    count = m * -(-_FEWEST_ORDERS // m)
    places = torch.rand(count, d, generator=torch.Generator().manual_seed(0)).argsort(1)
    places, walked = torch.cat([places, d - 1 - places]), torch.arange(2 * count) % m
    steps, share = torch.arange(1, d)[:, None], 1 / (2 * count)
    weights = share * ((places[:, None] == steps - 1).double() - (places[:, None] == steps).double())
    first = torch.zeros(m, d, dtype=torch.float64).index_add_(0, walked, share * (places == 0).double())
    last = share * (places == d - 1).double().sum(0)
    members = (places[:, None] < steps).flatten(0, 1)
    return members, walked.repeat_interleave(d - 1), weights.flatten(0, 1), first, last


@remembered
def _representatives(model: Model, count: int) -> Tensor:
    """`count` typical rows, chosen by herding to match the mean ranks and predictions of all of them."""
    pool = typical_rows(model)
    ranks = torch.from_numpy(rankdata(pool.nan_to_num(torch.inf).numpy(), axis=0) / len(pool) - 0.5)
    sides = [ranks, ranks.abs(), probe(model, pool)]
    sides = [(s - s.mean(0)) / (s.std(0, correction=0).clamp(min=1e-12) * s.shape[1] ** 0.5) for s in sides]
    traits = torch.cat(sides, 1)
    total, free = torch.zeros_like(traits[0]), torch.ones(len(pool), dtype=torch.bool)
    for _ in range(min(count, len(pool))):
        best = (traits + total).square().sum(1).masked_fill(~free, torch.inf).argmin()
        total, free[best] = total + traits[best], False
    return pool[~free]


def _leading(values: np.ndarray, data: pd.DataFrame, top: int) -> pd.DataFrame:
    columns = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :top]
    rows, ranks = np.indices(columns.shape).reshape(2, -1)
    picked = rows, columns.ravel()
    shown = pd.Series(data.to_numpy(object)[picked], dtype=object)
    names = data.columns[columns.ravel()]
    return pd.DataFrame(
        {"row": rows, "rank": ranks + 1, "column": names, "value": shown, "effect": values[picked]}
    )


def _word_effects(model: Model, x: Tensor, mix: Tensor) -> pd.DataFrame:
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


def _shown(value: Any) -> str:
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    text = " ".join(str(value).split()).removesuffix(" 00:00:00")
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
