"""Dividing a table into support rows, which build a machine, and query rows, which score it."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels.data import Data
from kernwright.runtime.records import record

_TRUSTED_QUERY_ROWS = 400  # With fewer than this in one fold, every row takes a turn as a query row.
_MOST_QUERY_ROWS = 10_000
_PARTS = 5


@record("fold")
@dataclass(frozen=True, eq=False)
class Fold:
    """Positions of rows."""

    support: Tensor
    query: Tensor


def make_folds(data: Data, cv: Any) -> list[Fold]:
    """The folds for `cv`: "auto", a number of folds, a scikit-learn splitter, or pairs of index arrays."""
    if isinstance(cv, str) and cv == "auto":
        fold = Fold(*data.holdout(_MOST_QUERY_ROWS))
        enough = len(fold.query) >= _TRUSTED_QUERY_ROWS
        folds = [fold] if enough else _in_turn(data, _PARTS)
    elif isinstance(cv, Integral) and int(cv) >= 2:
        folds = _in_turn(data, int(cv) + (data.times is not None))
    else:
        folds = _given(data, cv)
    if not folds:
        alike = "time" if data.times is not None else "group"
        raise InputError(f"Every row has the same {alike}, so none can be held out to score the model.")
    return folds


def _in_turn(data: Data, count: int) -> list[Fold]:
    part = data.parts(count)
    sides = (((part != k) if data.times is None else (part < k), part == k) for k in range(count))
    return [Fold(s.nonzero()[:, 0], q.nonzero()[:, 0]) for s, q in sides if s.any() and q.any()]


def _given(data: Data, cv: Any) -> list[Fold]:
    # A splitter that runs forward, such as TimeSeriesSplit, needs the rows in the order of their times.
    order = torch.arange(len(data))
    if hasattr(cv, "split") and not isinstance(cv, str):
        order = order if data.times is None else data.times.argsort(stable=True)
        rows = data.take(order)
        y = (rows.y.squeeze(1) if rows.labels is None else rows.labels).numpy()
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
    elif data.groups is not None and not any(
        torch.isin(data.groups[fold.query], data.groups[fold.support]).any() for fold in folds
    ):
        how += ", whole groups at a time"
    return f"Query scores come from {scored:,} of the {len(data):,} rows, held out {how}."
