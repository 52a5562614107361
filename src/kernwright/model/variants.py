"""Giving each row the model that suits its kind: familiar, of a new entity, or later than the training rows.

A table with entities or dates is fitted once for each kind, on folds that hold that kind out. The most
cautious of those fits is the model itself, so whatever knows nothing of kinds reports the cautious figures.
The others are its *variants*.
"""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from kernwright.data.rows.data import row_hashes
from kernwright.model.fitted import Model
from kernwright.model.ledger import Entry, size_of
from kernwright.runtime.cache import remembered

NEW, LATER = 1, 2  # A row's kind is the sum of those that hold for it, and so 0 if it is familiar.
_LINES = {0: "familiar rows", NEW: "new entities", LATER: "later dates"}

T = TypeVar("T")


def routes(model: Model, x: Tensor) -> Iterator[tuple[Model, Tensor, Tensor]]:
    """Each model that some of the encoded rows call for, their positions, and those rows as it takes them."""
    if not model.variants or not len(x):
        yield model, torch.arange(len(x)), x
        return
    own = x[:, : len(model.schema.features)]
    kinds = _kinds_of(model, own)
    rest = ~torch.isin(kinds, torch.tensor([variant.kind for variant in model.variants]))
    for each, marked in [(model, rest), *((it.model, kinds == it.kind) for it in model.variants)]:
        if marked.any():
            yield each, marked.nonzero()[:, 0], each.encoder(own[marked])


def by_kind(model: Model, x: Tensor, answer: Callable[[Model, Tensor, Tensor], T]) -> T:
    """`answer(model, encoded rows, their positions)` for each kind of row, put back in the rows' order."""
    return merged([(rows, answer(each, own, rows)) for each, rows, own in routes(model, x)])


def merged(parts: list[tuple[Tensor, Any]]) -> Any:
    """One answer from (row positions, answer) pairs: arrays or frames by row, or records of those.

    A frame with a column "row" may have any number of lines for a row. Any other field is the first part's.
    """
    positions, answers = zip(*parts, strict=True)
    if len(parts) == 1:
        return answers[0]
    order = torch.cat(positions).argsort().numpy()
    match first := answers[0]:
        case Tensor():
            return torch.cat(answers)[order]
        case np.ndarray():
            return np.concatenate(answers)[order]
        case sparse.csr_array():
            return sparse.vstack(answers, "csr")[order]
        case pd.DataFrame() if "row" in first:
            lines = [it.assign(row=rows.numpy()[it["row"].to_numpy(int)]) for rows, it in parts]
            return pd.concat(lines).sort_values("row", kind="stable", ignore_index=True)
        case pd.DataFrame():
            return pd.concat(answers).fillna(0.0).iloc[order].reset_index(drop=True)
        case tuple():
            return tuple(merged([(rows, it[k]) for rows, it in parts]) for k in range(len(first)))
        case _ if is_dataclass(first):
            fields = merged([(rows, tuple(vars(it).values())) for rows, it in parts])
            return type(answers[0])(*fields)
    return first


def routed_raw(model: Model, x: Tensor, threads: int | None = None, device: str = "cpu") -> Tensor:
    """The raw prediction (n, t) that users get: each row's from the model of its kind."""
    return by_kind(model, x, lambda each, rows, _: each.raw(rows, threads, device))


def _kinds_of(model: Model, x: Tensor) -> Tensor:
    """Each row's kind, (n,), judged against the training rows."""
    structure, kinds = model.structure, torch.zeros(len(x), dtype=torch.int64)
    assert structure is not None
    if structure.keys:
        kinds += NEW * torch.from_numpy(_known(model).get_indexer(row_hashes(x[:, structure.keys])) < 0)
    if structure.time is not None:
        kinds += LATER * ~(x[:, structure.time] <= model.kept.data.x[:, structure.time].max())
    return kinds


@remembered
def _known(model: Model) -> pd.Index:
    assert model.structure is not None
    return pd.Index(row_hashes(model.kept.data.x[:, model.structure.keys])).unique()


def kind_name(model: Model, x: Tensor) -> str:
    """The rows whose model answers for the one encoded row `x`, such as "familiar rows"; or empty."""
    if model.structure is None:
        return ""
    [(chosen, _, _)] = routes(model, x)
    return next((it.name for it in model.variants if it.model is chosen), model.structure.name)


def each_variant(model: Model, change: Callable[[Model], Model]) -> Model:
    """The model with `change` made to each of its variants, and not to itself."""
    if not model.variants:
        return model
    return model.with_variants(replace(variant, model=change(variant.model)) for variant in model.variants)


def full_ledger(model: Model) -> tuple[Entry, ...]:
    """The model's ledger, with a line for each variant before the headline."""
    if model.structure is None:
        return model.ledger
    *members, fused = model.ledger
    others = [
        replace(it.model.ledger[-1], kernel=_LINES[it.kind], weight=0.0, note=f"fused, for {it.name}")
        for it in model.variants
    ]
    return (*members, *others, replace(fused, note=f"for {model.structure.name}"))


def kinds_sentence(model: Model) -> str:
    """Which rows the headline is for, beside the scores of the other kinds. Empty if there are no kinds."""
    if model.structure is None:
        return ""
    fused = {it.name: it.model.ledger[-1] for it in model.variants}
    others = "".join(
        f"; for {name} it is {line.query:.2f} ({model.loss.measure} {size_of(line.error)})"
        for name, line in fused.items()
    )
    return f"The score of {model.ledger[-1].query:.2f} is for {model.structure.name}{others}."
