"""The two descriptions of the training rows that novelty is measured against. Neither uses a label."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernwright.data.columns.payloads import carriers
from kernwright.data.rows.data import Data
from kernwright.kernels.encodings.dense import Indicators
from kernwright.runtime.records import record

KNOTS = 65
FLAG = 0.4  # The height of an indicator, beside ranks that run from 0 to 1.
_NOISE = 1e-3  # The variance that whitening adds in every direction.
_WHITENED_UP_TO = 512
ALARM = 12.0  # A surprise, as minus the log of a chance, that no ordinary row reaches.
_RARE = 0.002  # A column that brings new levels more often than this raises less of an alarm with one.


@record("limits")
@dataclass(frozen=True, eq=False)
class Limits:
    """Each feature's range, levels and gaps in training, and how surprising a value outside them is."""

    low: Tensor  # (d,)
    high: Tensor  # (d,)
    gaps: Tensor  # (d,) bool
    categories: Tensor  # (c,) feature
    seen: tuple[Tensor, ...]  # (levels + 1,) bool for each category; the first is for levels without a name
    alarm: Tensor  # (c,) the surprise of a new level

    @classmethod
    def fit(cls, data: Data) -> "Limits":
        x = data.x.numpy().copy() if (keys := carriers(data.features)) else data.x.numpy()
        x[:, keys] = np.nan  # A key has no range, and a new one is no surprise.
        categories = [j for j, feature in enumerate(data.features) if feature.levels and not feature.payload]
        counts = [
            (data.x[~data.x[:, j].isnan(), j] + 1).long().bincount(minlength=data.features[j].levels + 1)
            for j in categories
        ]
        # Good and Turing: the share of rows alone in their level estimates the chance of a new one.
        novelty = torch.tensor([int((count[1:] == 1).sum()) for count in counts], dtype=torch.float64)
        return cls(
            torch.from_numpy(np.fmin.reduce(x)),
            torch.from_numpy(np.fmax.reduce(x)),
            data.x.sum(0).isnan(),
            torch.tensor(categories, dtype=torch.int64),
            tuple(count > 0 for count in counts),
            ALARM / (1 + (novelty / max(3, _RARE * len(x))) ** 4),
        )

    def surprise(self, x: Tensor) -> Tensor:
        """(n, d): 0 for a value like those seen, and past 5 for one that no ordinary row would hold."""
        span = self.high - self.low
        span = torch.where(span > 0, span, self.high.abs().clamp(min=1))
        excess = (torch.maximum(x - self.high, self.low - x) / span).clamp(min=0).nan_to_num()
        surprise = ALARM * excess.log1p()
        for j, seen, alarm in zip(self.categories.tolist(), self.seen, self.alarm, strict=True):
            surprise[:, j] = alarm * ~seen[(x[:, j] + 1).nan_to_num().long()]
        return torch.where(x.isnan(), ALARM / 2 * ~self.gaps, surprise)


@record("territory")
@dataclass(frozen=True, eq=False)
class RankWhitener:
    """Maps rows to their ranks and indicators, ZCA-whitened, so that a broken correlation lies far out.

    A learned kernel will not do for this: it ignores the columns that do not predict, and its warps go flat.
    """

    numbers: Tensor  # (k,) feature
    knots: Tensor  # (k, 65) quantiles
    indicators: Indicators
    mean: Tensor  # (e,)
    whitening: Tensor | None  # (e, e), symmetric; None for a table too wide for it

    @classmethod
    def fit(cls, data: Data) -> "RankWhitener":
        numbers = torch.tensor([j for j, f in enumerate(data.features) if not f.levels], dtype=torch.int64)
        values = np.sort(data.x[:, numbers].numpy().T)  # Gaps sort last.
        last = (np.isfinite(values).sum(1, keepdims=True) - 1).clip(0)
        knots = np.take_along_axis(values, (last * np.linspace(0, 1, KNOTS)).round().astype(int), 1)
        plain = cls(
            numbers, torch.from_numpy(knots).nan_to_num(), Indicators.fit(data), torch.zeros(()), None
        )
        u = plain(data.x)
        mean, whitening = u.mean(0), None
        if u.shape[1] <= _WHITENED_UP_TO:
            variances, axes = torch.linalg.eigh(u.sub_(mean).T @ u / len(u))
            whitening = axes * (variances + _NOISE).rsqrt() @ axes.T
        return cls(numbers, plain.knots, plain.indicators, mean, whitening)

    @property
    def feature(self) -> Tensor:
        """The feature behind each dimension."""
        return torch.cat([self.numbers, self.indicators.feature])

    def __call__(self, x: Tensor) -> Tensor:
        u = torch.cat([self._ranks(x).T, FLAG * self.indicators(x).double()], 1) - self.mean
        return u if self.whitening is None else u @ self.whitening

    def blame(self, offset: Tensor) -> Tensor:
        """How much of each squared `offset` (n, e) goes away if one dimension alone is free to move."""
        if self.whitening is None:
            return offset.square()
        return (offset @ self.whitening).square() / self.whitening.square().sum(0)

    def _ranks(self, x: Tensor) -> Tensor:
        values = x.index_select(1, self.numbers).T
        values = torch.where(values.isnan(), self.knots[:, KNOTS // 2, None], values)
        values = values.clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        above, past = (torch.searchsorted(self.knots, values, right=side) for side in (False, True))
        low, high = self.knots.gather(1, (above - 1).clamp(min=0)), self.knots.gather(1, above)
        between = above - (high - values) / (high - low)
        return torch.where(past > above, (above + past - 1) / 2, between) / (KNOTS - 1)
