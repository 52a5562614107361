"""Target encoding: a category with very many levels is used through its levels' mean targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import ADDED_ROLES, Data
from kernwright.model.derived import Derived, TextScore, appended
from kernwright.model.held_out import Fold
from kernwright.runtime.records import record

_MANY_LEVELS = 32
_MOST_TARGETS = 4
_PARTS = 10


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
        return [table[_slots(x[:, j])] for j, table in zip(self.features, self.tables, strict=True)]

    def refitted(self, data: Data) -> "TargetEncoder":
        """With the means of other rows."""
        if self.targets is None:
            return self
        y, weight = (data.y - data.mean())[:, self.targets], data.weights() / data.weights().mean()
        tables = (_means(_slots(data.x[:, j]), data.features[j].levels + 2, y, weight) for j in self.features)
        return replace(self, tables=tuple(tables))

    def cross_fitted(self, data: Data, known: Tensor) -> Tensor:
        """The rows' means, (n, categories, k), from the labels of the `known` rows but never a row's own.

        A known row gets the means over the other parts of the known rows, and any other row those over all.
        """
        part = torch.full((len(data),), -1).masked_scatter(known, cross_fitting_parts(data.take(known)))
        means = data.x.new_zeros(len(data), len(self.features), self.tables[0].shape[1])
        for k in part.unique():
            if (others := known & (part != k)).any():
                means[part == k] = torch.stack(
                    self.refitted(data.take(others))._look_up(data.x[part == k]), 1
                )
        return means

    def renewed(self, data: Data, stale: Tensor, folds: Sequence[Fold] = ()) -> Data:
        """Rows that hold their means already, with the `stale` ones (n, categories) `cross_fitted` again.

        As in a fit, the query labels of a single fold enter no mean.
        """
        if not stale.any():
            return data
        known = torch.ones(len(data), dtype=torch.bool)
        if len(folds) == 1:
            known[folds[0].query] = False
        x, fresh = data.x.clone(), self.cross_fitted(data, known)
        start = sum(feature.role not in ADDED_ROLES for feature in data.features)
        means = x[:, start : start + fresh[0].numel()].unflatten(1, fresh.shape[1:])
        means[stale] = fresh[stale]
        return replace(data, x=x)

    def without_traces(self, rows: Data, fewest: int) -> "TargetEncoder":
        """Without the means and the words that rest on under `fewest` of the `rows`."""
        tables = []
        for j, table in zip(self.features, self.tables, strict=True):
            counts = _slots(rows.x[:, j]).bincount(minlength=rows.features[j].levels + 2)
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


def _slots(codes: Tensor) -> Tensor:
    return (codes + 2).nan_to_num().long()


def _means(slots: Tensor, size: int, y: Tensor, weight: Tensor) -> Tensor:
    """Each level's mean, shrunk by the ratio of the variance within levels to the variance between them."""
    counts = weight.new_zeros(size).index_add_(0, slots, weight)[:, None]
    sums = y.new_zeros(size, y.shape[1]).index_add_(0, slots, weight[:, None] * y)
    total, seen = weight @ y.square(), int(counts.count_nonzero())
    explained = (sums.square() / counts.clamp(min=1e-12)).sum(0)
    within = (total - explained) / max(1, len(y) - seen)
    between = (explained - seen * within) / len(y)
    return sums / (counts + (within / between.clamp(min=1e-300)).clamp(0.5, 100))
