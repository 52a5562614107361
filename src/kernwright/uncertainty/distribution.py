"""The predictive distribution of one target for some rows, held as a quantile function."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

_TAIL = torch.tensor([1e-6, 1e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 3e-3], dtype=torch.float64)
#: The levels at which a shape is tabulated. Between them it is linear.
LEVELS = torch.cat([_TAIL, torch.arange(1, 200, dtype=torch.float64) / 200, 1 - _TAIL.flip(0)])
#: What `leeway` counts for at each level: 1 at the ends of a 90% interval.
LEEWAY = torch.special.ndtri(LEVELS) / torch.special.ndtri(LEVELS.new_tensor(0.95))

_NODES = torch.linspace(-4.5, 4.5, 61, dtype=torch.float64)
#: A quadrature rule for means over the distribution: its levels, and their weights.
NODES, NODE_WEIGHTS = torch.special.ndtr(_NODES), (-_NODES.square() / 2).softmax(0)


@dataclass(frozen=True)
class Distribution:
    """Each row's quantiles at `LEVELS`, before they are cut at the target's bounds. They never cross."""

    table: Tensor  # (n, levels)
    low: float
    high: float
    whole: bool  # Whether the values are counts.

    def take(self, rows: Tensor) -> "Distribution":
        """The chosen rows alone."""
        return replace(self, table=self.table[rows])

    def quantiles(self, levels: Tensor) -> Tensor:
        """(n, q), at `levels` that the rows share, (q,), or that each has for itself, (n, q)."""
        below = (torch.searchsorted(LEVELS, levels.contiguous()) - 1).clamp(0, len(LEVELS) - 2)
        share = ((levels - LEVELS[below]) / LEVELS.diff()[below]).clamp(0, 1)
        below = below.expand(len(self.table), -1)
        values = self.table.gather(1, below).lerp(self.table.gather(1, below + 1), share)
        return (values.round() if self.whole else values).clamp(self.low, self.high)

    def interval(self, coverage: float) -> Tensor:
        """The central interval, (n, 2)."""
        return self.quantiles(LEVELS.new_tensor([1 - coverage, 1 + coverage]) / 2)

    def std(self) -> Tensor:
        """The standard deviation, (n,)."""
        values = self.quantiles(NODES)
        values = values - values[:, len(NODES) // 2, None]
        return ((values - (values @ NODE_WEIGHTS)[:, None]).square() @ NODE_WEIGHTS).sqrt()

    def below(self, value: Tensor | float, *, or_equal: bool = False) -> Tensor:
        """The chance of an outcome below each row's `value`, (n,)."""
        edge = value = torch.as_tensor(value, dtype=torch.float64).expand(len(self.table))
        if self.whole:
            edge = value.floor() + 0.5 if or_equal else value.ceil() - 0.5
        past = torch.searchsorted(self.table, edge[:, None].contiguous(), right=or_equal)
        start = (past - 1).clamp(0, len(LEVELS) - 2)
        left, right = self.table.gather(1, start), self.table.gather(1, start + 1)
        share = ((edge[:, None] - left) / (right - left)).nan_to_num().clamp(0, 1)
        chance = LEVELS[start].lerp(LEVELS[start + 1], share)[:, 0]
        beats = torch.ge if or_equal else torch.gt
        chance = chance.masked_fill(beats(value, self.high) | (past[:, 0] == len(LEVELS)), 1)
        return chance.masked_fill(~beats(value, self.low) | ((past[:, 0] == 0) & ~beats(value, self.high)), 0)

    def chance(self, above: Tensor | float, below: Tensor | float) -> Tensor:
        """The chance of an outcome strictly between the two, (n,)."""
        return (self.below(below) - self.below(above, or_equal=True)).clamp(min=0)

    def crps(self, actual: Tensor) -> Tensor:
        """The continuous ranked probability score, (n,): twice the pinball loss, over all levels."""
        miss = actual[:, None] - self.quantiles(NODES)
        return 2 * torch.maximum(NODES * miss, (NODES - 1) * miss) @ NODE_WEIGHTS
