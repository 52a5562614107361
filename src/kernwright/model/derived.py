"""Columns derived from others: arithmetic on two, a cross, a centred number, or what a text predicts."""

import operator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.parsing.words import COMMON
from kernwright.data.rows.data import Data
from kernwright.expansions.terms import TermExpansion
from kernwright.runtime.records import record

ARITHMETIC = {"-": operator.sub, "+": operator.add, "/": operator.truediv, "*": operator.mul}
CROSS, CENTRE = "cross", "centre"


@record("derived")
@dataclass(frozen=True, eq=False)
class Derived:
    """One derived column.

    `CROSS` makes a category of two categories' pairs of levels. `CENTRE` takes from the `left` number its
    mean in the `right` category's level. Each has a `table`, whose last entry is for any other level.
    """

    operation: str
    left: int  # Features.
    right: int
    table: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """Its value for encoded rows, (n,). What cannot be computed is missing."""
        a, b = x[:, self.left], x[:, self.right]
        if self.table is None:
            return ARITHMETIC[self.operation](a, b).nan_to_num(torch.nan, torch.nan, torch.nan)
        if self.operation == CENTRE:
            return a - self.table[slots(b, len(self.table))]
        return self.table[slots(a, len(self.table)), slots(b, self.table.shape[1])]

    def without_rare_means(self, x: Tensor) -> "Derived":
        """With the mean for other levels in place of each mean that rests on under five of the rows `x`."""
        if self.table is None or self.operation != CENTRE:
            return self
        counts = slots(x[~x[:, self.left].isnan(), self.right], len(self.table)).bincount(
            None, len(self.table)
        )
        return replace(self, table=torch.where(counts < COMMON, self.table[-1], self.table))

    def feature(self, features: tuple[Feature, ...]) -> Feature:
        """What it is called, and whether it is a category."""
        left, right = features[self.left], features[self.right]
        names = {
            CROSS: f"{left.name} with {right.name}",
            CENTRE: f"{left.name} less its mean by {right.name}",
        }
        name = names.get(self.operation, f"{left.name} {self.operation} {right.name}")
        levels = int(self.table.max()) + 1 if self.table is not None and self.operation == CROSS else 0
        return Feature(name, left.column, levels, role="derived")


@record("text_score")
@dataclass(frozen=True, eq=False)
class TextScore:
    """What the free texts alone predict, by ridge regression on their words: a column for each output."""

    features: tuple[int, ...]  # That carry the texts.
    regression: TermExpansion

    def __call__(self, x: Tensor) -> Tensor:
        """Its values for encoded rows, (n, outputs)."""
        return self.regression(x[:, self.features])


def slots(codes: Tensor, size: int) -> Tensor:
    """Each level's place in a table of that `size`."""
    return torch.where((codes >= 0) & (codes < size - 1), codes, size - 1).long()


def with_derived(data: Data, derived: tuple[Derived, ...]) -> Data:
    """The rows, with these columns after their own."""
    if not derived:
        return data
    values = torch.stack([each(data.x) for each in derived], 1)
    return appended(data, values, [each.feature(data.features) for each in derived])


def appended(data: Data, values: Tensor, features: list[Feature]) -> Data:
    """The rows with more columns, none of them monotone."""
    monotone = data.task.monotone and data.task.monotone + (0,) * len(features)
    wider = replace(data, x=torch.cat([data.x, values], 1), features=(*data.features, *features))
    return wider.with_task(monotone=monotone)
