"""The folds of a user's splitter, or of pairs of index arrays."""

from typing import Any

import numpy as np
import torch
from sklearn.model_selection import PredefinedSplit

from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.errors import InputError
from kernwright.model import Fold


def given_folds(data: Data, cv: Any, table: TrainingTable | None) -> list[Fold]:
    """The folds that `cv` gives, checked, with copies on one side and the `gap` cut out."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise InputError(
            f"cv must be 'auto', a number of folds from 2, a splitter or index pairs, not {cv!r}."
        )
    folds = _split(data, cv, table)
    if any(torch.isin(fold.query, fold.support).any() for fold in folds):
        raise InputError("cv puts a row on both sides of a fold, where its label would build what it scores.")
    if not folds or not all(len(fold.support) and len(fold.query) for fold in folds):
        raise InputError("cv must give at least one fold, each with both support rows and query rows.")
    if data.task.copies:
        folds = _following_one_copy(data, folds) or folds
    if data.times is not None and data.task.gap:
        early = (data.times[fold.support] < data.times[fold.query].min() - data.task.gap for fold in folds)
        kept = (Fold(fold.support[marked], fold.query) for fold, marked in zip(folds, early, strict=True))
        return [fold for fold in kept if len(fold.support)]
    return folds


def _split(data: Data, cv: Any, table: TrainingTable | None) -> list[Fold]:
    """A splitter divides the rows in use. Positions that were fixed beforehand count the skipped rows too."""
    fixed = isinstance(cv, PredefinedSplit) or not hasattr(cv, "split")
    # A splitter that runs forward, such as TimeSeriesSplit, needs the rows in the order of their times.
    order = torch.arange(len(data)) if fixed or data.times is None else data.times.argsort(stable=True)
    if hasattr(cv, "split"):
        rows = data.take(order)
        y = (rows.y[:, -rows.outputs() :].squeeze(1) if rows.labels is None else rows.labels).numpy()
        cv = cv.split(
            rows.x.numpy(), y, None if rows.groups is None or rows.task.copies else rows.groups.numpy()
        )
    every = torch.arange(len(data) if table is None else len(table.targets.values))
    try:
        pairs = [[np.array(side) for side in sides] for sides in cv]
        if table is not None and (
            fixed or any((side >= len(data)).any() for sides in pairs for side in sides)
        ):
            return [Fold(*(table.places(every[side]) for side in sides)) for sides in pairs]
        return [Fold(*(order[side] for side in sides)) for sides in pairs]
    except (IndexError, TypeError, ValueError) as fault:
        raise InputError(f"cv cannot split these {len(every):,} rows: {fault}") from fault


def _following_one_copy(data: Data, folds: list[Fold]) -> list[Fold]:
    """Each row goes where one of its copies, drawn at random, was put."""
    assert data.groups is not None
    shuffled = torch.randperm(len(data), generator=data.generator())
    _, firsts = np.unique(data.groups[shuffled].numpy(), return_index=True)
    leader = shuffled[firsts][data.groups]
    moved = (
        Fold(*(torch.isin(leader, side).nonzero()[:, 0] for side in (f.support, f.query))) for f in folds
    )
    return [fold for fold in moved if len(fold.support) and len(fold.query)]
