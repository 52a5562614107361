"""Kernels that are inner products of their embedded rows: ridge regression, and additive models."""

import copy
import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor
from torch.nn.functional import pad

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.encoding import Ramps
from kernwright.kernels.gram import LinearGram
from kernwright.losses import loss_for
from kernwright.runtime.parameters import require_count

_ROUNDS = 7
_MOST_VALUES = 12_000_000
_POOLING = 0.5  # Shrinks each group's variance toward the median, with this many degrees of freedom.
_LEAST_RIDGE = 1e-9  # For each row. Under it, an exact fit would have no dual form, and so no witnesses.


class Linear(Kernel, name="linear"):
    """k(x, x') = x·x' + b, on standardized numbers and indicators of levels. Alone, it is ridge regression.

    Parameters
    ----------
    bias : float
        b, at least 0. With b > 0, a product of linear kernels also holds the terms of lower degree.
    """

    _gram = LinearGram

    def __init__(self, bias: float = 1.0) -> None:
        super().__init__()
        self.bias = bias

    def prepare(self, data: Data) -> None:
        if not isinstance(self.bias, Real) or not 0 <= self.bias < math.inf:
            raise InputError(f"Linear's bias must be a finite number from 0, not {self.bias!r}.")
        super().prepare(data)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b.T + self.bias

    def diagonal(self, z: Tensor) -> Tensor:
        return z.square().sum(1) + self.bias


class Additive(Linear, name="additive"):
    """A generalized additive model: k(x, x') = z·z', with each number's ramps and trend, and indicators in z.

    A column's ramps share one scale and its trend has another, both learned by marginal likelihood, so an
    effect can be absent, straight or curved. Weights of one sign on a column's terms make it monotone.

    Parameters
    ----------
    n_ramps : int
        The linear pieces of each curve.
    """

    spatial = False
    _first_noise = 1.0  # The share of the variance that the first round takes for noise.

    def __init__(self, *, n_ramps: int = 10) -> None:
        super().__init__(bias=0.0)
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
        """Choose each term's prior scale, shared within its group, and the ridge, by empirical Bayes.

        Each round solves for the weights, then sets each group's variance to its squared weights per degree
        of freedom (MacKay, 1992). If `linked`, each round is also a step of IRLS on the task's loss.
        """
        group, linked = self.group_, schedule.linked
        if not len(group):
            return 1.0
        loss, data = loss_for(data), data.sample(max(4_000, _MOST_VALUES // len(group)))
        z = self.embed_all(data.x)
        raw = loss.baseline(data).expand(len(data), -1)
        problem = loss.quadratic(raw, data) if linked and data.labels is not None else loss.working(data)
        size = 1.0 if linked and loss.logarithmic else problem.spread()
        noise = float(problem.weights().mean()) if loss.dispersed or not linked else 0.25 * raw.shape[1]
        noise *= self._first_noise
        variance, system = z.new_full((len(group),), 0.3 / len(data.features)), None
        for _ in range(_ROUNDS):
            y, weight = (problem.y - problem.mean()) / size, problem.weights()[:, None]
            if system is None or linked:
                rooted = (z * weight.sqrt()).float()  # This product is most of the cost.
                system, rhs = (rooted.T @ rooted).double(), z.T @ (y * weight)
            precision = system * (1 + 1e-5 * torch.eye(len(group))) / noise + torch.diag(1 / variance)
            posterior = torch.linalg.inv(precision)
            coef = posterior @ rhs / noise
            fitted = z @ coef
            freedom = group.bincount((1 - posterior.diagonal() / variance).clamp(min=1e-9))
            energy = group.bincount(coef.square().mean(1))
            usual = (energy / freedom.clamp(min=0.1)).median().clamp(min=1e-8)
            variance = ((energy + _POOLING * usual) / (freedom + _POOLING))[group]
            if loss.dispersed or not linked:
                left = float((weight * (y - fitted).square()).mean(1).sum())
                noise = max(left / max(1.0, len(data) - float(freedom.sum())), 1e-6 * float(weight.mean()))
            if linked and loss.logarithmic:
                raw = raw + (problem.mean() + fitted - raw).clamp(-2, 2)
                problem = loss.quadratic(raw, data)
        total = float(variance @ z.square().mean(0)) or 1.0  # The mean of the diagonal, which becomes 1.
        self.gain_ = (variance / total).sqrt()
        return noise / total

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

    def width(self, features: Sequence[Feature]) -> int:
        return super().width(features) + self.n_ramps * sum(not feature.levels for feature in features)


class SparseLinear(Additive, name="sparse_linear"):
    """Linear regression with a learned prior scale for each column: sparse Bayesian learning (Tipping, 2001).

    It is `Additive` with straight lines. It recovers a formula, such as a total of a few columns among many,
    that curved kernels only come near. Each line goes on for two ranges past the training rows.
    """

    tags = Tags(unbounded=True)
    _first_noise = 1e-5  # With more, a small difference of large columns would pass for noise.

    def __init__(self) -> None:
        super().__init__(n_ramps=0)

    def prepare(self, data: Data) -> None:
        self.ramps_ = Ramps.straight(data)
        # The last term is a constant, which corrects the intercept when other rows are solved.
        self.group_ = pad(self.ramps_.feature, (0, 1), value=-1).unique(return_inverse=True)[1]
        self.centre_ = self.ramps_(data.sample(4_000).x).mean(0)
        self.gain_ = torch.ones(len(self.group_), dtype=torch.float64)

    def fit(self, data: Data, schedule: Schedule) -> float:
        ridge = super().fit(data, schedule)
        self.gain_[-1] = 0.1
        return max(ridge, _LEAST_RIDGE * float(data.weights().sum()))

    def embed(self, x: Tensor) -> Tensor:
        lines = (self.ramps_(x) - self.centre_) * self.ramps_.heights
        return torch.cat([lines, torch.ones_like(x[:, :1])], 1) * self.gain_

    def signs(self, monotone: Sequence[int]) -> Tensor:
        signs = torch.tensor(monotone, dtype=torch.float64)[self.ramps_.ramp_of]
        return pad(signs, (0, len(self.gain_) - len(signs)))
