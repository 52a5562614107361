"""Privacy for a model without rows, after k-anonymity: no stored value rests on fewer than five rows."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kernwright.data.columns.levels import COMMON
from kernwright.data.columns.schema import Schema
from kernwright.data.rows.data import Data, row_hashes
from kernwright.data.rows.leakage import copies_in
from kernwright.errors import InputError


def originals(data: Data) -> Tensor:
    """For each row, the position of the first row that it is a copy of, or its own: (n,).

    In a coarse table most rows repeat by chance. Those are different people, and each is its own original.
    """
    x = data.own_x()
    hashes = row_hashes(torch.cat([x, data.y], 1))
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    coarse = len(firsts) < len(data) / 2 and copies_in(x.numpy(), data.y.numpy()) is None
    return torch.arange(len(data)) if coarse else torch.from_numpy(firsts[codes])


def without_copies(data: Data) -> Data:
    """The rows without duplicates, so that copies do not count toward the minimum of five."""
    return data.take(originals(data).unique())


def without_rare_levels(schema: Schema, data: Data) -> tuple[Schema, Data]:
    """The schema without the levels and words of fewer than five rows, and the rows as it encodes them."""
    x, counted = data.x.clone(), without_copies(data)
    if len(counted) < COMMON:
        raise InputError(
            f"A model without rows needs at least {COMMON} different rows, but there are {len(counted)}."
        )
    schema = schema.withholding(schema.counts(counted.x.numpy()) < COMMON, x.numpy(), trim=True)
    features = schema.features + data.features[len(schema.features) :]
    return schema, replace(data, x=x, features=features)


def microaggregated(data: Data) -> Data:
    """The rows with each number replaced by one that five or more rows share (univariate microaggregation).

    Knots, ranges and split points taken from these rows reveal no single row's value. A column with fewer
    than five missing values has them imputed, and one with fewer than five values is emptied.
    """
    counted, slots = originals(data).unique(return_inverse=True)
    x = data.x[counted].numpy()
    for column, feature in zip(x.T, data.features, strict=True):
        order = np.argsort(column, kind="stable")  # NaN sorts last.
        known, gaps = np.split(order, [np.count_nonzero(~np.isnan(column))])
        if len(known) < COMMON:
            column[:] = np.nan
        elif not feature.levels:
            column[known] = aggregated(column[known])
        if len(gaps) < COMMON <= len(known) and not feature.payload:
            column[gaps] = column[known[len(known) // 2]]
    return replace(data, x=torch.from_numpy(x)[slots])


def aggregated_targets(data: Data) -> Tensor:
    """The targets, (n, t), treated as `microaggregated` treats a number."""
    counted, slots = originals(data).unique(return_inverse=True)
    values, order = data.y[counted].sort(0)
    means = torch.from_numpy(np.apply_along_axis(aggregated, 0, values.numpy()))
    return means.gather(0, order.argsort(0))[slots]


def aggregated(values: np.ndarray) -> np.ndarray:
    """Sorted values, with each run of rare ones cut into groups of five to nine that take their mean.

    A shorter run joins the nearest common value.
    """
    counts = np.unique(values, return_counts=True)[1]
    common, at = (counts >= COMMON).repeat(counts), np.arange(len(values))
    before = np.maximum.accumulate(np.where(common, at, -1))
    after = np.minimum.accumulate(np.where(common, at, len(at))[::-1])[::-1]
    groups = (after - before - 1) // COMMON  # In the row's run.
    start = np.where(
        groups > 0, before + 1 + COMMON * np.minimum((at - before - 1) // COMMON, groups - 1), at
    )
    means = np.bincount(start, values)[start] / np.bincount(start)[start]
    below, above = np.r_[values, -np.inf][before], np.r_[values, np.inf][after]
    return np.where(groups > 0, means, np.where(values - below <= above - values, below, above))
