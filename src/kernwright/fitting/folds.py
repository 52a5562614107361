"""Dividing a table into support rows, which build a machine, and query rows, which score it."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from kernwright.errors import InputError
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.tables.data import Data

_TRUSTED_QUERY_ROWS = 300  # With fewer than this in one fold, every row takes a turn as a query row.
_MOST_QUERY_ROWS = 10_000
_RARE_FACTOR = 4  # When nearly all rows are alike, it takes more of them to tell machines apart.
_PARTS = 5


def make_folds(data: Data, cv: Any, *, refit: bool = True) -> list[Fold]:
    """The folds for `cv`: "auto", a number of folds, a scikit-learn splitter, or pairs of index arrays.

    Without `refit`, the machines that were scored are shipped, so there can be only one fold.
    """
    if isinstance(cv, str) and cv == "auto":
        fold = Fold(
            *data.holdout(_MOST_QUERY_ROWS * (1 if loss_for(data).common(data) is None else _RARE_FACTOR))
        )
        enough = len(fold.query) >= (_TRUSTED_QUERY_ROWS if refit else 1)
        folds = [fold] if enough else _in_turn(data, _PARTS)
    elif isinstance(cv, Integral) and int(cv) >= 2:
        folds = _in_turn(data, int(cv) + (data.times is not None))
    else:
        folds = _given(data, cv)
    if not folds and data.task.gap:
        raise InputError(
            f"gap={data.task.gap:g} leaves no rows early enough to predict the later ones. Lower it."
        )
    if len(folds) > 1 and not refit:
        raise InputError(
            f"refit=False ships the model of one fold, but cv gives {len(folds)}. Use cv='auto'."
        )
    if not folds:
        alike = "time" if data.times is not None else "group"
        raise InputError(f"Every row has the same {alike}, so none can be held out to score the model.")
    return folds


def _in_turn(data: Data, count: int) -> list[Fold]:
    part = data.parts(count)
    sides = ((data.apart_from(part == k), part == k) for k in range(count))
    return [Fold(s.nonzero()[:, 0], q.nonzero()[:, 0]) for s, q in sides if s.any() and q.any()]


def _given(data: Data, cv: Any) -> list[Fold]:
    # A splitter that runs forward, such as TimeSeriesSplit, needs the rows in the order of their times.
    order = torch.arange(len(data))
    if hasattr(cv, "split") and not isinstance(cv, str):
        order = order if data.times is None else data.times.argsort(stable=True)
        rows = data.take(order)
        y = (rows.y[:, -rows.outputs() :].squeeze(1) if rows.labels is None else rows.labels).numpy()
        cv = cv.split(rows.x.numpy(), y, None if rows.groups is None else rows.groups.numpy())
    elif isinstance(cv, str) or not np.iterable(cv):
        raise InputError(
            f"cv must be 'auto', a number of folds from 2, a splitter or index pairs, not {cv!r}."
        )
    try:
        folds = [Fold(*(order[np.array(side)] for side in sides)) for sides in cv]
    except (IndexError, TypeError, ValueError) as fault:
        raise InputError(f"cv cannot split these {len(data):,} rows: {fault}") from fault
    if not folds or not all(len(fold.support) and len(fold.query) for fold in folds):
        raise InputError("cv must give at least one fold, each with both support rows and query rows.")
    if any(torch.isin(fold.query, fold.support).any() for fold in folds):
        raise InputError("cv puts a row on both sides of a fold, where its label would build what it scores.")
    if data.times is not None and data.task.gap:
        early = (data.times[fold.support] < data.times[fold.query].min() - data.task.gap for fold in folds)
        kept = (Fold(fold.support[marked], fold.query) for fold, marked in zip(folds, early, strict=True))
        return [fold for fold in kept if len(fold.support)]
    return folds


def runs_forward(data: Data, folds: list[Fold]) -> bool:
    """Whether every fold's query rows come after its support rows, by time or else by position."""
    when = torch.arange(len(data)) if data.times is None else data.times
    return all(when[fold.support].max() <= when[fold.query].min() for fold in folds)


def describe(data: Data, folds: list[Fold]) -> str:
    """Which rows the query scores came from, in a sentence."""
    scored = len(torch.cat([fold.query for fold in folds]).unique())
    how = "in one fold" if len(folds) == 1 else f"over {len(folds)} folds"
    if runs_forward(data, folds):
        how += ", each later than the rows that predicted it"
        how += f" by more than {data.task.gap:g}" if data.task.gap else ""
    elif data.groups is not None and not any(
        torch.isin(data.groups[fold.query], data.groups[fold.support]).any() for fold in folds
    ):
        how += ", whole groups at a time"
    return f"Query scores come from {scored:,} of the {len(data):,} rows, held out {how}."
