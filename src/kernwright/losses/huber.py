"""Robust regression, by the Huber loss."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.linalg.neighbours import nearest
from kernwright.losses.base import Loss, LossOptions, TreeTargets

# Huber's constant for 95% efficiency under normal noise, times the factor from MAD to standard deviation.
_DELTA_PER_MAD = 1.345 * 1.4826
_NEIGHBOURS, _REFERENCE_ROWS = 7, 2_000
_BISECTIONS = 50


@dataclass(frozen=True, eq=False)
class Huber(Loss):
    """Half the squared residual up to `delta`, and linear beyond it (Huber, 1964).

    `delta` is about twice the median absolute residual of a nearest-neighbour median regression.
    """

    delta: float
    names = ("huber",)
    task = "robust regression"
    measure = "Huber loss"

    @classmethod
    def create(cls, data: Data, options: LossOptions) -> "Huber":
        rows = data.sample(_REFERENCE_ROWS)
        residuals = (rows.y - _neighbour_median(rows)).abs()
        return cls(_DELTA_PER_MAD * float(residuals[residuals > 0].median()) if residuals.any() else 1.0)

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        gradient = self.gradient(raw, y)
        return (gradient * (raw - y - gradient / 2))[:, 0]

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return (raw - y).clamp(-self.delta, self.delta)

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """The IRLS weight: the curvature of the quadratic that majorizes the loss."""
        return self.delta / (raw - y).abs().clamp(min=self.delta)

    def raw_scale(self) -> float:
        return 3 * self.delta

    def precision(self) -> float:
        return self.delta

    def baseline(self, data: Data) -> Tensor:
        return self.shift(torch.zeros_like(data.y), data)

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        """The Huber M-estimate of location, by bisection within `delta` of the weighted median residual."""
        residuals, order = (data.y - raw)[:, 0].sort()
        weight = data.weights()[order]
        found = residuals[torch.searchsorted(weight.cumsum(0), weight.sum()[None] / 2)]
        for k in range(1, _BISECTIONS):
            found = found - (weight @ self.gradient(found, residuals)).sign() * self.delta / 2**k
        return found

    def working(self, data: Data) -> Data:
        """Clip each target to 2 `delta` around its neighbours' median, so outliers cannot mask the signal."""
        guess = _neighbour_median(data)
        y = data.y.clamp(guess - 2 * self.delta, guess + 2 * self.delta)
        return replace(data, y=y, weight=data.weights() / 2).with_task(loss=None)

    def tree_targets(self, data: Data) -> TreeTargets:
        offset = self.baseline(data)
        objective = {"objective": "huber", "alpha": 1.0, "boost_from_average": False}
        return TreeTargets(
            (data.y - offset) / self.delta, offset, offset.new_full((1,), self.delta), objective
        )

    def tree_derivatives(self, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
        return self.gradient(raw, data.y), torch.ones_like(raw)


def _neighbour_median(data: Data) -> Tensor:
    """The median target of each row's neighbours, (n, 1), in column ranks weighted by relevance to y."""
    if len(data) < 2:
        return data.y
    ranks = torch.cat([data.x.nan_to_num(torch.inf), data.y], 1).T.contiguous()
    ranks = torch.searchsorted(ranks.sort().values, ranks).T.float() / len(data)
    z, y = ranks[:, :-1], ranks[:, -1] - ranks[:, -1].mean()
    tenths = (z * 10).long()
    z = z * torch.zeros(10, z.shape[1]).scatter_add_(0, tenths, y[:, None].expand_as(z)).norm(dim=0)
    every = torch.arange(len(z))
    known = torch.randperm(len(z), generator=data.generator())[:_REFERENCE_ROWS]
    _, near = nearest(z, z[known], min(_NEIGHBOURS, len(known) - 1), lambda rows: every[rows, None] == known)
    return data.y[known[near]].median(1).values
