"""Gradient-boosted trees for any loss, stopped early on held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses import loss_for
from kernwright.runtime.records import record
from kernwright.trees import client
from kernwright.trees.forest import Bins, Forest, parse

_MOST_VALID = 10_000
_PERIODS = 40
_MOST_FEATURES = 200  # For one tree. A wider table is subsampled per tree, to bound the cost.
_MOST_WORK = 4e9  # Rounds × rows × features × outputs. A very large table gets fewer rounds.
_WORTH_REGROWING = 1.125  # Times the rows. Fewer more would double the time for next to nothing.
_GROWTH = 0.6  # The best number of rounds grows about as this power of the rows.


@record("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """Grown trees. A raw prediction is `offset` + `spread` × the sum of a row's leaves."""

    forest: Forest
    offset: Tensor  # (t,)
    spread: Tensor  # (t,)
    l2: float  # The penalty on leaves that was used.
    n_rows: int  # The number of rows that the trees were trained on.


@dataclass(frozen=True)
class Booster:
    """How to grow trees. `kernels.Leaf` says what each setting means."""

    n_trees: int | None = None
    max_rounds: int = 1500
    max_leaves: int = 32
    max_depth: int | None = None
    learning_rate: float = 0.05
    min_rows: int = 3
    l2: float = 3.0
    column_share: float = 0.5
    random_splits: bool = False

    def grow(self, data: Data, *, regrow: bool = True) -> Ensemble:
        """Boost with early stopping on held-out rows. With `regrow`, then refit on all the rows."""
        # Hold out scattered periods: validating on the latest rows stops at once if the level has shifted.
        scattered = data if data.times is None else replace(data, groups=data.parts(_PERIODS), times=None)
        kept, valid = scattered.holdout(_MOST_VALID)
        if self.n_trees or not len(valid):
            return self._boost(data, self.n_trees or 100)
        affordable = int(_MOST_WORK / data.x.numel() / max(1, data.outputs() - 1))
        rounds = min(self.max_rounds, max(100, affordable))
        stopped = self._boost(data.take(torch.cat([kept, valid])), rounds, len(valid))
        return self.regrow(stopped, data) if regrow else stopped

    def regrow(self, known: Ensemble, data: Data) -> Ensemble:
        """Boost on `data`, with the rounds of `known` scaled up for the larger number of rows."""
        if known.n_rows > _MOST_VALID and len(data) < _WORTH_REGROWING * known.n_rows:
            return known
        rounds = np.bincount(known.forest.output).max() * (len(data) / known.n_rows) ** _GROWTH
        return self._boost(data, self.n_trees or round(rounds))

    def _boost(self, data: Data, rounds: int, n_valid: int = 0) -> Ensemble:
        """Boost for at most `rounds`, with the last `n_valid` rows held out for early stopping."""
        targets, n_rows = loss_for(data).tree_targets(data), len(data) - n_valid
        x, y, l2 = data.x.numpy(), targets.y.numpy(), self.l2 * targets.l2_factor
        bins = Bins.fit(x[:n_rows], [feature.levels > 0 for feature in data.features])
        params, columns = self._params(data) | {"lambda_l2": l2} | targets.objective, list(y.T)
        binary = data.labels is not None and y.shape[1] == 2
        if data.labels is not None:
            columns = [y.argmax(1)]
            params["objective"] = "binary" if binary else "multiclass"
            params["num_class"] = 1 if binary else y.shape[1]
            params["boost_from_average"] = bool(y[:n_rows].any(0).all())  # Or a class starts at log 0.
        if n_rows < 20:
            params["bagging_freq"] = 0  # A bag of so few rows can be empty.
        weight = None if data.weight is None else (data.weight / data.weight.mean()).numpy()
        shared = (bins(x), weight, np.flatnonzero(bins.categorical).tolist(), params, rounds, n_valid)
        forest = parse([client.ask(column, *shared) for column in columns], bins, self.max_leaves)
        if binary:
            forest.output[:] = 1  # Two classes share one logit.
        return Ensemble(forest, targets.offset, targets.spread, l2, n_rows)

    def _params(self, data: Data) -> dict[str, Any]:
        return {
            "objective": "l2",
            "learning_rate": self.learning_rate,
            "num_leaves": self.max_leaves,
            "max_depth": self.max_depth or -1,
            "min_data_in_leaf": self.min_rows,
            "extra_trees": self.random_splits,
            "feature_fraction": min(1, _MOST_FEATURES / len(data.features)),
            "feature_fraction_bynode": self.column_share,
            "min_sum_hessian_in_leaf": 1e-2,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "max_cat_to_onehot": 64,
            "seed": data.task.seed % 2**31,
            "num_threads": torch.get_num_threads(),
            "verbose": -1,
            "deterministic": True,
            "force_col_wise": True,  # Left unset, LightGBM picks a layout by timing both.
            "min_data_in_bin": 1,  # The rows arrive binned already.
            "feature_pre_filter": False,
            **({"monotone_constraints": list(data.task.monotone)} if any(data.task.monotone) else {}),
        }
