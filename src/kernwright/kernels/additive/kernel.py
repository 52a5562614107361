"""The additive kernel, a generalized additive model (GAM): one curve per column, and no interactions."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.additive.smoothness import learn_smoothness
from kernwright.kernels.base import Kernel
from kernwright.kernels.descent import Schedule
from kernwright.kernels.encodings.ramps import Ramps
from kernwright.kernels.gram import LinearGram
from kernwright.runtime.parameters import require_count


class Additive(Kernel, name="additive"):
    """k(x, x') = z·z', where z holds each number's piecewise-linear ramps and trend, and the indicators.

    A column's ramps share one scale and its trend has another, both learned by marginal likelihood, so an
    effect can be absent, straight or curved. Weights of one sign on a column's terms make it monotone.

    Parameters
    ----------
    n_ramps : int
        The linear pieces of each curve.
    """

    spatial = False
    _gram = LinearGram

    def __init__(self, *, n_ramps: int = 10) -> None:
        super().__init__()
        self.n_ramps = n_ramps

    def prepare(self, data: Data) -> None:
        require_count(self, "n_ramps", 4, 256)
        self.ramps_ = Ramps.fit(data, self.n_ramps)
        trends, self.slot_ = self.ramps_.ramp_of.unique(return_inverse=True)
        self.feature_ = torch.cat([self.ramps_.feature, trends])
        kind = torch.cat([self.ramps_.feature, trends + len(data.features)])
        self.group_ = kind.unique(return_inverse=True)[1]
        self.gain_ = torch.ones(len(self.feature_), dtype=torch.float64)
        self.centre_ = torch.zeros_like(self.gain_)
        self.centre_ = self.embed_all(data.sample(4_000).x).mean(0)

    def fit(self, data: Data, schedule: Schedule) -> float:
        self.gain_, ridge = learn_smoothness(self, self.group_, data, linked=schedule.linked)
        return ridge

    def embed(self, x: Tensor) -> Tensor:
        ramps, height = self.ramps_(x), self.ramps_.height
        trends = ramps.new_zeros(len(x), len(self.feature_) - ramps.shape[1])
        trends.scatter_add_(1, self.slot_.expand(len(x), -1), ramps[:, : len(height)] * height)
        return torch.cat([ramps * self.ramps_.heights.sqrt(), trends], 1).sub_(self.centre_).mul_(self.gain_)

    def signs(self, monotone: Sequence[int]) -> Tensor:
        """The sign that each term's weight must have, or 0, given each feature's direction."""
        signs = torch.tensor(monotone, dtype=torch.float64)[self.feature_]
        signs[len(self.slot_) : len(self.ramps_.feature)] = 0  # Indicators have no order.
        return signs

    def keeping(self, terms: Tensor) -> "Additive":
        """This kernel with only the terms that the boolean mask selects."""
        kernel = copy.copy(self)
        kernel.gain_ = self.gain_ * terms
        return kernel

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b.T

    def diagonal(self, z: Tensor) -> Tensor:
        return z.square().sum(1)

    def width(self, features: Sequence[Feature]) -> int:
        return super().width(features) + self.n_ramps * sum(not feature.levels for feature in features)
