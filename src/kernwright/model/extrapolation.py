"""Past the training rows: the trends that carry on from their edges, and the features that time advances."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.encoding import REACH
from kernwright.runtime.records import record

LEAD = 2.0  # A row is taken to be at most this many times as far past an edge as past its twin.
_FORESEEN = 3  # Training spans that a year or a counter may run on for.


@record("edges")
@dataclass(frozen=True, eq=False)
class Edges:
    """Each of k edges is the lowest or the highest training value of one feature."""

    features: Tensor  # (k,)
    places: Tensor  # (k,)
    spans: Tensor  # (k,) the feature's range, negative for a low edge
    slopes: Tensor  # (k, t) what the raw prediction gains with each range past the edge; mostly 0
    # (k,) the edge of a feature that moves with this one, or the edge itself. A row that passes an edge
    # without its twin is more likely mistyped than new, and no training row says what it would do.
    twins: Tensor | None = None

    def excess(self, x: Tensor, edges: Tensor | slice = slice(None)) -> Tensor:
        """How many ranges each row lies past each of the `edges`, (n, k)."""
        past = x[:, self.features[edges]] - self.places[edges]
        return (past / self.spans[edges]).nan_to_num().clamp(min=0)

    def __call__(self, x: Tensor) -> Tensor:
        """What the trends add to the raw prediction, (n, t)."""
        sloping = self.slopes.any(1).nonzero()[:, 0]
        twins = sloping if self.twins is None else self.twins[sloping]
        distances = self.excess(x, sloping).minimum(LEAD * self.excess(x, twins))
        return distances.clamp(max=REACH) @ self.slopes[sloping]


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
