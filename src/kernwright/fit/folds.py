"""Dividing a table into support rows, which build a machine, and query rows, which score it.

Copies of a row, the rows of a group, and the rows of a period stay on one side.
"""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import PredefinedSplit
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.data.rows.leakage import copies_in
from kernwright.data.rows.table import TrainingTable
from kernwright.errors import InputError
from kernwright.fit import tuning
from kernwright.losses import loss_for
from kernwright.model import Fold

_FEWEST_OF_A_KIND = 12  # Rows of each class, or with an event, that a sample keeps if it can.
_PARTS = 5


def find_copies(data: Data) -> Tensor | None:
    """A code for each row that its copies share, if the rows repeat more often than by chance."""
    codes = copies_in(
        data.x.numpy(), (data.y if data.labels is None else data.labels[:, None].double()).numpy()
    )
    return None if codes is None else torch.from_numpy(codes)


def grouping(data: Data, copies: Tensor | None) -> Data:
    """The rows with their `copies` as groups. Groups that share a copy are joined, if enough remain."""
    if copies is None:
        return data
    if data.groups is None:
        return replace(data, groups=copies).with_task(copies=True)
    n, own = len(data), data.groups.unique(return_inverse=True)[1]
    links = coo_array((np.ones(n), (own.numpy(), n + copies.numpy())), shape=(2 * n, 2 * n))
    joined = torch.from_numpy(connected_components(links, directed=False)[1]).long()[own]
    divisible = joined.bincount().max() <= max(n / _PARTS, own.bincount().max())
    return replace(data, groups=joined) if divisible else data


def make_folds(data: Data, cv: Any, *, refit: bool = True, table: TrainingTable | None = None) -> list[Fold]:
    """The folds for `cv`: "auto", a number of folds, a scikit-learn splitter, or pairs of index arrays.

    Without `refit`, the machines that were scored are shipped, so there can be only one fold. Index arrays
    count the rows of the user's `table`.
    """
    if isinstance(cv, str) and cv == "auto":
        folds = _automatic(data, tuning.FEWEST_QUERY_ROWS if refit else 1)
    elif isinstance(cv, Integral) and int(cv) >= 2:
        in_turn = _in_turn(data, int(cv) + (data.times is not None))
        choices = [in_new_groups(data, fold) for fold in in_turn]
        folds = [own[k % len(own)] for k, own in enumerate(choices)]
    else:
        folds = given_folds(data, cv, table)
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


def query_limit(data: Data) -> int:
    """The most rows that are worth holding out."""
    return tuning.MOST_QUERY_ROWS * (1 if loss_for(data).common(data) is None else tuning.RARE_FACTOR)


def subsample(data: Data, fold: Fold, n_support: int, n_query: int) -> tuple[Data, Fold, Tensor]:
    """A stratified sample of about so many rows from each side: the rows, their fold, and their positions.

    A rare class gets more than its share, so that both sides hold some of it. Weights restore its rate.
    """
    loss, generator = loss_for(data), data.generator()
    kinds = loss.uneventful(data).long() if data.labels is None else data.labels
    sides, weight = [], data.weights().clone()
    for side, size in ((fold.support, n_support), (fold.query, n_query)):
        share, drawn = min(1.0, size / len(side)), []
        side = side[torch.randperm(len(side), generator=generator)]
        for rows in (side[kinds[side] == kind] for kind in kinds[side].unique()):
            drawn.append(rows[: max(round(share * len(rows)), _FEWEST_OF_A_KIND)])
            if len(drawn[-1]) > round(share * len(rows)) and not loss.censored:
                weight[rows] *= share * len(rows) / len(drawn[-1])
        sides.append(torch.cat(drawn).sort().values)
    positions, n = torch.cat(sides), len(sides[0])
    sample = replace(data, weight=None if (weight == 1).all() else weight).take(positions)
    return sample, Fold(torch.arange(n), torch.arange(n, len(positions))), positions


def _automatic(data: Data, enough: int) -> list[Fold]:
    """One fold if it has `enough` different query rows, and otherwise several."""
    fold = Fold(*data.holdout(query_limit(data)))
    folds = in_new_groups(data, fold)
    query = (
        folds[0].query if data.groups is None or not data.task.copies else data.groups[fold.query].unique()
    )
    if len(query) >= enough:
        return folds[:1]
    return folds if len(folds) > 1 else [in_new_groups(data, each)[0] for each in _in_turn(data, _PARTS)]


def _in_turn(data: Data, count: int) -> list[Fold]:
    sides = data.cross_fitting(count)
    return [Fold(rest.nonzero()[:, 0], own.nonzero()[:, 0]) for own, rest in sides if rest.any()]


def in_new_groups(data: Data, fold: Fold) -> list[Fold]:
    """The ways to keep a fold in time from having a group on both sides; or else the fold itself.

    Where groups come and go, the query rows' groups leave the support rows. Where they last, that would leave
    too little, so a fifth of them at a time are the query rows' groups.
    """
    if data.groups is None or data.times is None:
        return [fold]
    early, late = data.groups[fold.support], data.groups[fold.query]
    if (free := ~torch.isin(early, late)).double().mean() >= 0.5:
        return [Fold(fold.support[free], fold.query)]
    part = replace(data, times=None).take(fold.query).parts(_PARTS)
    ways = (
        Fold(fold.support[~torch.isin(early, late[part == k])], fold.query[part == k]) for k in part.unique()
    )
    return [way for way in ways if len(way.support) >= len(early) / 4] or [fold]


def dates_of(data: Data) -> dict[str, Tensor]:
    """Each column of dates, in days."""
    return {each.column: data.x[:, j] for j, each in enumerate(data.features) if each.unit == "days"}


def timeline(data: Data, folds: list[Fold]) -> Tensor | None:
    """The rows' times, if every fold's query rows come after its support rows.

    Without a time column, dates decide; and in a table that has none, the order of the rows does.
    """

    def forward(when: Tensor) -> bool:
        early, late = when.nan_to_num(-torch.inf), when.nan_to_num(torch.inf)  # A gap may be on either side.
        return all(early[fold.support].max() <= late[fold.query].min() for fold in folds)

    if data.times is not None:
        return data.times if forward(data.times) else None
    order, dates = torch.arange(len(data), dtype=torch.float64), dates_of(data).values()
    agreeing = [when.nan_to_num(float(when.nanmedian())) for when in dates if forward(when)]
    if forward(order) and (agreeing or not dates):
        return order
    return agreeing[0] if agreeing else None


def as_divided(data: Data, folds: list[Fold]) -> Data:
    """The rows with what the folds imply: an order in time, or that a row held out twice counts once."""
    if data.times is None:
        data = replace(data, times=timeline(data, folds))
    queries = torch.cat([fold.query for fold in folds])
    if data.groups is None and len(queries.unique()) < len(queries):
        return replace(data, groups=torch.arange(len(data))).with_task(copies=True)
    return data


def divides(codes: Tensor | None, folds: list[Fold]) -> bool:
    """Whether some fold has rows of one code on both sides."""
    return codes is not None and any(torch.isin(codes[f.query], codes[f.support]).any() for f in folds)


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
