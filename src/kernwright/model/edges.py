"""Where the training rows end along each number, and the trends that carry on from there."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.runtime.records import record

REACH = 2.0  # Training ranges past an edge, where a trend stops: a stray value must not run away with it.
LEAD = 2.0  # A row is taken to be at most this many times as far past an edge as past its twin.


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

    def excess(self, x: Tensor) -> Tensor:
        """How many ranges each row lies past each edge, (n, k)."""
        return ((x[:, self.features] - self.places) / self.spans).nan_to_num().clamp(min=0)

    def take(self, chosen: Tensor) -> "Edges":
        """The chosen edges alone."""
        return Edges(self.features[chosen], self.places[chosen], self.spans[chosen], self.slopes[chosen])

    def sloping(self) -> tuple["Edges", "Edges"]:
        """The edges that carry a trend, and their twins."""
        chosen = torch.nonzero(self.slopes.any(1))[:, 0]
        return self.take(chosen), self.take(chosen if self.twins is None else self.twins[chosen])

    def __call__(self, x: Tensor) -> Tensor:
        """What the trends add to the raw prediction, (n, t)."""
        edges, twins = self.sloping()
        return edges.excess(x).minimum(LEAD * twins.excess(x)).clamp(max=REACH) @ edges.slopes
