"""The features that advance with time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.runtime.records import record

_FORESEEN = 3  # Training spans that a year or a counter may run on for.


@record("clocks")
@dataclass(frozen=True, eq=False)
class TimeFeatures:
    """The features that advance with time, where a model is meant to forecast: a later value is no surprise.

    They are the dates' trends, and any number that only ever rose or fell with time, such as a year.
    """

    features: Tensor  # (k,)
    latest: Tensor  # (k,)
    low: Tensor  # (k,) the range that time alone could bring
    high: Tensor  # (k,)

    @classmethod
    def fit(cls, data: Data) -> "TimeFeatures":
        if data.times is None:
            return cls(torch.empty(0, dtype=torch.int64), *torch.empty(3, 0, dtype=torch.float64))
        x = data.x[data.times.argsort(stable=True)]
        steps = x.diff(dim=0)
        roles = [None if feature.levels else feature.role for feature in data.features]
        trend, plain = (torch.tensor([role == wanted for role in roles]) for wanted in ("trend", "value"))
        features = (trend | plain & ((steps >= 0).all(0) ^ (steps <= 0).all(0))).nonzero()[:, 0]
        first, last = x[0, features], x[-1, features]
        ends = torch.stack([first, last + _FORESEEN * (last - first)]).sort(0).values
        ends[0, trend[features]], ends[1, trend[features]] = -torch.inf, torch.inf
        return cls(features, torch.where(last.isnan(), x[:, features].nanmedian(0).values, last), *ends)

    def __call__(self, x: Tensor) -> Tensor:
        """The rows, with each clock stopped at its latest value."""
        values = x[:, self.features]
        wild = (values < self.low) | (values > self.high)
        return x.index_copy(1, self.features, torch.where(wild, values, self.latest))
