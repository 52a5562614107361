"""The labelled rows that a kernel is built on and a solver fits."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.payloads import Payload, named_in
from kernwright.runtime.records import record

if TYPE_CHECKING:
    from kernwright.losses import Loss


#: The roles of the features that a fit adds to the table's own: target encodings, and derived columns.
ADDED_ROLES = ("mean", "derived")


@record("task")
@dataclass(frozen=True)
class Task:
    """What is asked of some rows. Every subset of them carries it along."""

    loss: "Loss | None" = None  # None is squared error, or log loss for classes. See `losses.loss_for`.
    scale: bool = True  # False takes numbers as given.
    seed: int = 0
    monotone: tuple[int, ...] = ()  # -1, 0 or 1 for each feature, or empty
    gap: float = 0.0  # The time that must pass between the rows that fit and the rows held out.
    origin: tuple[float, ...] = ()  # When set, solvers take it as the targets' mean.
    copies: bool = False  # Whether each of the `groups` is one row and its copies.
    guesses: tuple[tuple[str, int | None], ...] = ()  # Baseline forecasts: (name, feature or None).


@record("data")
@dataclass(frozen=True, eq=False)
class Data:
    """Rows as the schema encodes them, with their targets.

    In `x`, a number keeps its own units, a category is a code (-1 if unseen), and a missing value is NaN.
    """

    x: Tensor  # (n, d) float64
    y: Tensor  # (n, t) float64: the targets in their own units, or one-hot classes
    features: tuple[Feature, ...]
    labels: Tensor | None = None  # (n,) class codes; None for regression
    weight: Tensor | None = None  # (n,) positive
    groups: Tensor | None = None  # (n,) codes of rows that are held out together
    times: Tensor | None = None  # (n,) when set, held-out rows are the latest
    exposure: Tensor | None = None  # (n,) when set, `y` is per unit of it, and `weight` includes it
    task: Task = field(default_factory=Task)
    # What the keys in `x` name. Every subset carries them along. A model saves them once, as a `TextStore`.
    texts: tuple[Payload, ...] = field(default=(), repr=False, metadata={"saved": False})

    def with_task(self, **changes: Any) -> "Data":
        """The same rows, with some fields of their task changed."""
        return replace(self, task=replace(self.task, **changes))

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Tensor | np.ndarray | slice) -> "Data":
        """The chosen rows alone."""
        return replace(self, **{name: values[rows] for name, values in self._per_row().items()})

    @staticmethod
    def join(parts: "list[Data]") -> "Data":
        """The rows of all the parts, in turn."""
        joined: dict[str, Any] = {
            name: torch.cat([getattr(p, name) for p in parts]) for name in parts[0]._per_row()
        }
        shared = all(part.texts is parts[0].texts for part in parts)
        texts = parts[0].texts if shared else tuple(text for part in parts for text in part.texts)
        return replace(parts[0], **joined, texts=texts)

    def _per_row(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}

    def own_x(self) -> Tensor:
        """The table's own features, without those that a fit adds."""
        return self.x[:, [j for j, feature in enumerate(self.features) if feature.role not in ADDED_ROLES]]

    def holding_texts(self) -> "Data":
        """The same rows, as the owners of the texts and vectors that they name, and of no others."""
        return replace(self, texts=tuple(named_in(self.x, self.features)))

    def generator(self) -> torch.Generator:
        """A fresh random stream, which leaves the global one alone."""
        return torch.Generator().manual_seed(self.task.seed)

    def sample(self, size: int) -> "Data":
        """At most `size` rows, drawn at random."""
        if len(self) <= size:
            return self
        return self.take(torch.randperm(len(self), generator=self.generator())[:size])

    def weights(self) -> Tensor:
        """Each row's weight, (n,): 1 when none was given."""
        return torch.ones(len(self), dtype=torch.float64) if self.weight is None else self.weight

    def exposures(self) -> Tensor:
        """What each row's rate is multiplied by, (n, 1): 1 when no exposure was given."""
        exposure = torch.ones(len(self), dtype=torch.float64) if self.exposure is None else self.exposure
        return exposure[:, None]

    def amounts(self) -> Tensor:
        """The targets as the user gave them, (n, t), and not per unit of exposure."""
        values = self.y * self.exposures()
        whole = torch.isclose(values, values.round(), rtol=1e-15, atol=0)  # Counts stay whole.
        return self.y if self.exposure is None else torch.where(whole, values.round(), values)

    def mean(self) -> Tensor:
        """The weighted mean of each target, (t,)."""
        if self.task.origin:
            return self.y.new_tensor(self.task.origin)
        weight = self.weights()
        return self.y[0] + weight @ (self.y - self.y[0]) / weight.sum()  # Exact for a constant target.

    def spread(self) -> Tensor:
        """Each target's standard deviation, (t,), or 1 for a constant. Classes share one."""
        weight = self.weights()
        variance = weight @ (self.y - self.mean()).square() / weight.sum()
        variance = variance if self.labels is None else variance.mean().expand_as(variance)
        return torch.where(variance > 0, variance.sqrt(), 1.0)

    def parts(self, count: int) -> Tensor:
        """Assign the rows to `count` folds, (n,) codes. Some may be empty when rows or groups are few.

        With `times` the folds are consecutive periods; with `groups` no group is divided; otherwise they are
        stratified by class, or by the rank of the target.
        """
        n = len(self)
        if self.times is not None:
            return torch.searchsorted(self.times.sort().values, self.times.contiguous()) * count // n
        if self.groups is not None and self.task.copies:
            _, firsts, codes = np.unique(self.groups.numpy(), return_index=True, return_inverse=True)
            return replace(self, groups=None).take(firsts).parts(count)[codes]
        if self.groups is not None:
            _, codes, sizes = self.groups.unique(return_inverse=True, return_counts=True)
            order = torch.randperm(len(sizes), generator=self.generator())
            order = order[sizes[order].argsort(stable=True, descending=True)]
            return (count - 1 - order.argsort() % count)[codes]
        shuffled = torch.randperm(n, generator=self.generator())
        key = self.y[:, 0] if self.labels is None else self.labels
        rank = shuffled[key[shuffled].argsort(stable=True)].argsort()
        # Each run of `count` neighbours in the target gets its own random permutation of the folds.
        deals = torch.rand(n // count + 1, count, generator=self.generator()).argsort(1)
        return deals.ravel()[rank]

    def holdout(self, limit: int) -> tuple[Tensor, Tensor]:
        """Positions of the rows to fit, and of about a fifth, near `limit` at most, to hold out.

        The second is empty only if the rows cannot be divided: one row, one group or too short a time.
        """
        part = self.parts(max(5, -(-len(self) // limit)))
        held = (part == part.max()) & (part != part.min())
        if not (kept := self.apart_from(held)).any():
            kept, held = torch.ones_like(held), torch.zeros_like(held)
        return kept.nonzero()[:, 0], held.nonzero()[:, 0]

    def cross_fitting(self, count: int) -> list[tuple[Tensor, Tensor]]:
        """For each of the `parts`, a mask of its rows, and one of the rows that may train for them."""
        part = self.parts(count)
        return [(part == k, self.apart_from(part == k)) for k in part.unique()]

    def apart_from(self, held: Tensor) -> Tensor:
        """A mask of the rows that may train for the `held` ones: the rest, or those over `gap` earlier."""
        if self.times is None or not held.any():
            return ~held
        return self.times < self.times[held].min() - self.task.gap

    def outputs(self) -> int:
        """The number of raw predictions for a row."""
        return 1 if self.task.loss else self.y.shape[1]


def row_hashes(x: Tensor) -> np.ndarray:
    """A hash of each row's values, (n,). Saved kernels hold these, so the formula must stay as it is."""
    cells = x.nan_to_num(nan=1e308).numpy() + 0.0  # One kind of gap, and no -0.
    mixed = pd.util.hash_array(cells.ravel()).reshape(cells.shape)
    return mixed @ (pd.util.hash_array(np.arange(cells.shape[1])) | np.uint64(1))
