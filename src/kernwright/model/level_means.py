"""Cross-fitted target means, through which a category with very many levels is used."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import ADDED_ROLES, Data
from kernwright.model.derived import Derived, TextScore
from kernwright.runtime.records import record

_MANY_LEVELS = 32
_MOST_TARGETS = 4
_PARTS = 10


@record("level_means")
@dataclass(frozen=True, eq=False)
class LevelMeans:
    """Appends to each row, for each category of many levels, its level's shrunken mean target; and then any
    text score and derived columns.
    """

    features: tuple[int, ...]
    tables: tuple[Tensor, ...]  # (levels + 2, k) each; rows 0 and 1 are for gaps and for unseen levels
    targets: Tensor | None = None  # (k,) the targets whose means these are
    text: TextScore | None = None
    derived: tuple[Derived, ...] = ()

    @classmethod
    def fit(cls, data: Data, targets: Tensor, chosen: tuple[int, ...] | None = None) -> "LevelMeans":
        """Means of the `targets`, as differences from the overall mean, for the `chosen` features."""
        if chosen is None:
            chosen = tuple(j for j, feature in enumerate(data.features) if feature.levels > _MANY_LEVELS)
        y = (data.y - data.mean())[:, targets]
        weight = data.weights() / data.weights().mean()
        return cls(
            chosen,
            tuple(_means(_slots(data.x[:, j]), data.features[j].levels + 2, y, weight) for j in chosen),
            targets,
        )

    def refitted(self, data: Data) -> "LevelMeans":
        """Means of the same targets, over other rows."""
        if self.targets is None:
            return self
        return replace(self.fit(data, self.targets, self.features), text=self.text, derived=self.derived)

    def widened(self, features: tuple[Feature, ...]) -> "LevelMeans":
        """For `features` that have gained levels, each of which counts as unseen."""
        tables = [
            torch.cat([table, table[1].expand(features[j].levels + 2 - len(table), -1)])
            for j, table in zip(self.features, self.tables, strict=True)
        ]
        return replace(self, tables=tuple(tables))

    def extended(self, data: Data, n_old: int) -> tuple[Data, "LevelMeans"]:
        """`data` with cross-fitted means for the rows after the first `n_old`, and the means of all."""
        if not self.features:
            return data, self
        x, own = (data.x.clone(), sum(it.role not in ADDED_ROLES for it in data.features))
        part = torch.cat([torch.full((n_old,), -1), cross_fitting_parts(data.take(slice(n_old, None)))])
        for k in part[n_old:].unique():
            x[part == k] = self.refitted(data.take(part != k))(x[part == k, :own])
        return replace(data, x=x), self.refitted(data)

    def __call__(self, x: Tensor) -> Tensor:
        added = [table[_slots(x[:, j])] for j, table in zip(self.features, self.tables, strict=True)]
        added += [self.text(x)] if self.text else []
        added += [each(x)[:, None] for each in self.derived]
        return torch.cat([x, *added], 1) if added else x


def with_level_means(data: Data, n_support: int) -> tuple[Data, LevelMeans]:
    """`data` with the means appended, and the means of all its rows, which are for new rows.

    No row's own label enters its mean: a support row (the first `n_support`) gets the mean over the other
    parts of the support rows, and a later row the mean over all the support rows.
    """
    support = data.take(slice(n_support))
    targets = torch.arange(data.y.shape[1])[:_MOST_TARGETS]
    if data.labels is not None:
        commonest = support.mean().argsort(stable=True, descending=True)
        targets = commonest[: min(_MOST_TARGETS, data.y.shape[1] - 1)]
    whole = LevelMeans.fit(data, targets)
    if not whole.features:
        return data, whole
    x = LevelMeans.fit(support, targets)(data.x)
    part = cross_fitting_parts(support)
    for k in part.unique():
        own, rest = part == k, support.take(part != k)
        if len(rest):
            x[:n_support][own] = LevelMeans.fit(rest, targets)(support.x[own])
        else:
            x[:n_support, data.x.shape[1] :] = 0
    added = (data.features[j] for j in whole.features)
    features = tuple(
        Feature(f"{f.name} (mean {int(t)})", f.column, role="mean") for f in added for t in targets
    )
    monotone = data.task.monotone and data.task.monotone + (0,) * len(features)
    return replace(data, x=x, features=data.features + features).with_task(monotone=monotone), whole


def cross_fitting_parts(data: Data) -> Tensor:
    """Parts balanced on the target would tie a row's label to the other parts' means, so these are not."""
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
