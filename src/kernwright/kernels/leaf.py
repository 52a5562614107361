"""The leaf kernel of a boosted ensemble."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel, spans
from kernwright.losses import loss_for
from kernwright.trees.boosting import boost
from kernwright.trees.forest import MAX_LEAVES, Forest

_COMPARED = 300  # Trees that the kernel compares; more add cost and no accuracy.
_MOST_WATCHED = 10_000
_PERIODS = 40
_FEWEST_ROUNDS, _FASTEST = 60, 0.25  # And the largest learning rate, in a hurry.
_OFFERED = 200  # Features for one tree. Of more, each tree draws its own, so that its cost stays bounded.
_MOST_WORK = 4e9  # Rounds × rows × features × outputs. A very large table gets fewer rounds.
_GROWTH = 0.6  # The best number of rounds grows about as this power of the rows.


class Leaf(Kernel, name="leaf"):
    """The share of a boosted ensemble's trees in which two rows land in the same leaf.

    It can memorize its labels, so its support score means little. Past 300 trees it compares a selection.

    Parameters
    ----------
    n_trees : int, optional
        Rounds of boosting. Left out, a fifth of the support rows stop the boosting. If the rows have
        times, those are whole periods from all over the span.
    max_rounds : int
        Where the boosting ends in any case, if `n_trees` is left out.
    max_leaves : int
        Per tree, at most 64.
    max_depth : int, optional
    learning_rate : float
    min_rows : int
        In a leaf.
    l2 : float
        The penalty on a leaf's value.
    column_share : float
        Of the features, on offer at each split.
    random_splits : bool
        Draw each candidate threshold at random, which smooths the ensemble.
    """

    spatial = False
    grows_trees = True
    monotone_solver = "boosting"
    #: Whether trees that were stopped early grow again, on all the support rows, before they are scored.
    regrows = True

    def __init__(
        self,
        n_trees: int | None = None,
        *,
        max_rounds: int = 1500,
        max_leaves: int = 32,
        max_depth: int | None = None,
        learning_rate: float = 0.05,
        min_rows: int = 3,
        l2: float = 3.0,
        column_share: float = 0.5,
        random_splits: bool = False,
    ) -> None:
        super().__init__()
        self.n_trees = n_trees
        self.max_rounds = max_rounds
        self.max_leaves = max_leaves
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.min_rows = min_rows
        self.l2 = l2
        self.column_share = column_share
        self.random_splits = random_splits

    def prepare(self, data: Data) -> None:
        self.require_count("max_leaves", 2, MAX_LEAVES)
        self.require_count("min_rows")
        self.require_count("max_rounds")
        self.require_positive("learning_rate", 1)
        self.require_positive("l2")
        self.require_positive("column_share", 1)
        for name in ("n_trees", "max_depth"):
            if getattr(self, name) is not None:
                self.require_count(name)
        # The latest rows alone would stop the boosting at once wherever the target's level has shifted.
        scattered = data if data.times is None else replace(data, groups=data.parts(_PERIODS), times=None)
        kept, watched = scattered.holdout(_MOST_WATCHED)
        stopping = self.n_trees is None and len(watched) > 0
        if stopping:
            affordable = int(_MOST_WORK / data.x.numel() / max(1, data.outputs() - 1))
            rounds = min(self.max_rounds, max(100, affordable))
            self._grow(data.take(torch.cat([kept, watched])), rounds, len(watched))
        else:
            self._grow(data.take(kept), self.n_trees or 100)
        self._trial = (copy.copy(self), kept, watched) if len(watched) else None
        # Growing again for under a twentieth more rows would double the time for next to nothing.
        if self.regrows and len(watched) > len(data) / 20:
            self._regrow(data)

    def hurried(self, share: float) -> "Leaf":
        """Far fewer rounds, each a longer step."""
        rounds = min(self.max_rounds, max(_FEWEST_ROUNDS, round(share**2 * self.max_rounds)))
        rate = max(self.learning_rate, min(_FASTEST, self.learning_rate / share))
        return self if self.n_trees else copy.copy(self).set_params(max_rounds=rounds, learning_rate=rate)

    def trial(self) -> tuple[Kernel, Tensor, Tensor] | None:
        return vars(self).pop("_trial", None)

    def refitted(self, data: Data) -> "Leaf":
        kernel = copy.copy(self)
        kernel._regrow(data)
        return kernel

    def _regrow(self, data: Data) -> None:
        rounds = np.bincount(self.forest_.output).max() * (len(data) / self.n_rows_) ** _GROWTH
        self._grow(data, self.n_trees or round(rounds))

    def _grow(self, data: Data, rounds: int, n_watched: int = 0) -> None:
        classes = data.labels is not None
        targets = loss_for(data).tree_targets(data)
        self.offset_, self.spread_, self.l2_ = targets.offset, targets.spread, self.l2 * targets.rarity
        self.forest_: Forest = boost(
            data.x.numpy(),
            targets.y.numpy(),
            None if data.weight is None else (data.weight / data.weight.mean()).numpy(),
            categorical=[feature.levels > 0 for feature in data.features],
            classes=classes,
            params=self._params(data) | targets.objective,
            rounds=rounds,
            n_watched=n_watched,
        )
        self.n_rows_ = len(data) - n_watched
        stride = max(1, len(self.forest_) // _COMPARED) if data.y.shape[1] <= 1 + classes else 1
        count = max(_COMPARED, 20 * data.y.shape[1])
        self.compared_: Forest = self.forest_.take(np.arange(len(self.forest_))[::stride][:count])

    def _params(self, data: Data) -> dict[str, Any]:
        return {
            "learning_rate": self.learning_rate,
            "num_leaves": self.max_leaves,
            "max_depth": self.max_depth or -1,
            "min_data_in_leaf": self.min_rows,
            "extra_trees": self.random_splits,
            "feature_fraction": min(1, _OFFERED / len(data.features)),
            "feature_fraction_bynode": self.column_share,
            "min_sum_hessian_in_leaf": 1e-2,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": self.l2_,
            "max_cat_to_onehot": 64,
            "seed": data.task.seed % 2**31,
            "num_threads": torch.get_num_threads(),
            **({"monotone_constraints": list(data.task.monotone)} if any(data.task.monotone) else {}),
        }

    def width(self, features: Sequence[Feature]) -> int:
        return 4 * _COMPARED  # A byte per tree, but products index the leaves both ways in int64.

    def embed(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.compared_.leaves(x.numpy()))

    def _slots(self, z: Tensor) -> Tensor:
        """Leaves numbered across all trees."""
        return z.int() + torch.arange(z.shape[1], dtype=torch.int32) * self.max_leaves

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.block(a, b)

    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        out, slots = torch.empty(len(a), len(b), dtype=dtype), self._slots(a)
        for columns in spans(len(b), 64):
            members = torch.zeros(b.shape[1] * self.max_leaves, columns.stop - columns.start)
            members.scatter_(0, self._slots(b[columns]).long().T, 1.0)
            out[:, columns] = embedding_bag(slots, members, mode="sum")
        return out.div_(a.shape[1])

    def diagonal(self, z: Tensor) -> Tensor:
        return torch.ones(len(z), dtype=torch.float64)

    def _incidence(self, z: Tensor) -> csr_array:
        """The sparse 0/1 matrix F of rows by leaves, with K = F Fᵀ / trees."""
        n, trees = z.shape
        parts = (np.ones(n * trees), self._slots(z).numpy().ravel(), np.arange(n + 1) * trees)
        return csr_array(parts, shape=(n, trees * self.max_leaves))

    def bind(self, centers: Tensor, coef: Tensor) -> Callable[[Tensor], Tensor]:
        values = self._incidence(centers).T @ coef.numpy() / centers.shape[1]
        return lambda z: torch.from_numpy(self._incidence(z) @ values)

    def product(self, z: Tensor) -> Callable[[Tensor], Tensor]:
        incidence = self._incidence(z)
        return lambda v: torch.from_numpy(incidence @ (incidence.T @ v.numpy() / z.shape[1]))
