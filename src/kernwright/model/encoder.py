"""The columns that a fit adds to a table's own: target encodings, a text's score, and derived columns."""

import operator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.levels import COMMON
from kernwright.data.rows.data import ADDED_ROLES, Data
from kernwright.expansions.terms import TermExpansion
from kernwright.runtime.records import record

ARITHMETIC = {"-": operator.sub, "+": operator.add, "/": operator.truediv, "*": operator.mul}
CROSS, CENTRE = "cross", "centre"

_MANY_LEVELS = 32
_MOST_TARGETS = 4
_PARTS = 10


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
        levels = slots(x[~x[:, self.left].isnan(), self.right], len(self.table))
        counts = levels.bincount(minlength=len(self.table))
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


@record("level_means")
@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """The target encoder. It appends columns to encoded rows: for each category of many levels, the level's
    shrunken mean target, less the overall mean; then any text score; then any derived columns.
    """

    features: tuple[int, ...]  # The categories that are encoded.
    tables: tuple[Tensor, ...]  # (levels + 2, k) each; rows 0 and 1 are for gaps and for unseen levels
    targets: Tensor | None = None  # (k,) the targets whose means these are
    text: TextScore | None = None
    derived: tuple[Derived, ...] = ()

    def __call__(self, x: Tensor) -> Tensor:
        added = self._look_up(x) + ([self.text(x)] if self.text else [])
        added += [each(x)[:, None] for each in self.derived]
        return torch.cat([x, *added], 1) if added else x

    def _look_up(self, x: Tensor) -> list[Tensor]:
        return [table[_mean_slots(x[:, j])] for j, table in zip(self.features, self.tables, strict=True)]

    def refitted(self, data: Data) -> "TargetEncoder":
        """With the means of other rows."""
        if self.targets is None:
            return self
        y, weight = (data.y - data.mean())[:, self.targets], data.weights() / data.weights().mean()
        return replace(self, tables=tuple(_means(data, j, y, weight) for j in self.features))

    def cross_fitted(self, data: Data, known: Tensor) -> Tensor:
        """The rows' means, (n, categories, k), from the labels of the `known` rows but never a row's own.

        A known row gets the means over the other parts of the known rows, and any other row those over all.
        """
        part = torch.full((len(data),), -1).masked_scatter(known, cross_fitting_parts(data.take(known)))
        means = data.x.new_zeros(len(data), len(self.features), self.tables[0].shape[1])
        for k in part.unique():
            if (others := known & (part != k)).any():
                found = self.refitted(data.take(others))._look_up(data.x[part == k])
                means[part == k] = torch.stack(found, 1)
        return means

    def renewed(self, data: Data, stale: Tensor, known: Tensor) -> Data:
        """Rows that hold their means already, with the `stale` ones (n, categories) `cross_fitted` again."""
        if not stale.any():
            return data
        x, fresh = data.x.clone(), self.cross_fitted(data, known)
        start = sum(feature.role not in ADDED_ROLES for feature in data.features)
        means = x[:, start : start + fresh[0].numel()].unflatten(1, fresh.shape[1:])
        means[stale] = fresh[stale]
        return replace(data, x=x)

    def without_traces(self, rows: Data, fewest: int) -> "TargetEncoder":
        """Without the means and the words that rest on under `fewest` of the `rows`."""
        tables = []
        for j, table in zip(self.features, self.tables, strict=True):
            counts = _mean_slots(rows.x[:, j]).bincount(minlength=rows.features[j].levels + 2)
            tables.append(table[: len(counts)].masked_fill(counts[:, None] < fewest, 0))
        text = self.text and replace(self.text, regression=self.text.regression.without_traces(rows, fewest))
        derived = tuple(each.without_rare_means(rows.x) for each in self.derived)
        return replace(self, tables=tuple(tables), text=text, derived=derived)

    def widened(self, features: tuple[Feature, ...]) -> "TargetEncoder":
        """For `features` that have gained levels, each of which counts as unseen."""
        tables = [
            torch.cat([table, table[1].expand(features[j].levels + 2 - len(table), -1)])
            for j, table in zip(self.features, self.tables, strict=True)
        ]
        return replace(self, tables=tuple(tables))


def with_target_encoding(data: Data, n_support: int) -> tuple[Data, TargetEncoder]:
    """`data` with means cross-fitted on its first `n_support` rows, and the encoder of all its rows.

    Rows that hold their means already are left as they are.
    """
    targets = torch.arange(data.y.shape[1])[:_MOST_TARGETS]
    if data.labels is not None:
        commonest = data.take(slice(n_support)).mean().argsort(stable=True, descending=True)
        targets = commonest[: min(_MOST_TARGETS, data.y.shape[1] - 1)]
    fresh = not any(feature.role in ADDED_ROLES for feature in data.features)
    chosen = {j: it for j, it in enumerate(data.features) if it.levels > _MANY_LEVELS and fresh}
    encoder = TargetEncoder(tuple(chosen), (), targets).refitted(data)
    if not chosen:
        return data, encoder
    means = encoder.cross_fitted(data, torch.arange(len(data)) < n_support).flatten(1)
    named = [
        Feature(f"{f.name} (mean {int(t)})", f.column, role="mean") for f in chosen.values() for t in targets
    ]
    return appended(data, means, named), encoder


def cross_fitting_parts(data: Data) -> Tensor:
    """Each row's part, (n,). Parts that were stratified on the target would tie its label to their means."""
    return replace(data, y=torch.zeros_like(data.y), labels=None).parts(_PARTS)


def _mean_slots(codes: Tensor) -> Tensor:
    return (codes + 2).nan_to_num().long()


def _means(data: Data, j: int, y: Tensor, weight: Tensor) -> Tensor:
    """Each level's mean, shrunk by the ratio of the variance within levels to the variance between them."""
    levels, size = _mean_slots(data.x[:, j]), data.features[j].levels + 2
    counts = weight.new_zeros(size).index_add_(0, levels, weight)[:, None]
    sums = y.new_zeros(size, y.shape[1]).index_add_(0, levels, weight[:, None] * y)
    total, seen = weight @ y.square(), int(counts.count_nonzero())
    explained = (sums.square() / counts.clamp(min=1e-12)).sum(0)
    within = (total - explained) / max(1, len(y) - seen)
    between = (explained - seen * within) / len(y)
    return sums / (counts + (within / between.clamp(min=1e-300)).clamp(0.5, 100))
