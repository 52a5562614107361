"""How kernels turn numbers, categories and missing values into vectors: standardized, or as ramps."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernwright.data.columns.payloads import withheld
from kernwright.data.rows.data import Data
from kernwright.runtime.records import record

MAX_LEVELS = 64  # Rarer levels reach a kernel through cross-fitted target encoding.
REACH = 2.0  # Training ranges past an edge, where a trend stops: a stray value must not run away with it.
_SAMPLE_CELLS = 20_000_000
_CLIP = 1e3  # Standardized values are clipped to this many standard deviations.


@record("indicators")
@dataclass(frozen=True, eq=False)
class Indicators:
    """A 0/1 column for each common level of a category, then one for each feature with missing values."""

    level_of: Tensor  # (k,) feature
    code: Tensor  # (k,)
    gap_of: Tensor  # (g,) feature

    @classmethod
    def fit(cls, data: Data) -> "Indicators":
        pairs = [(j, code) for j, f in enumerate(data.features) for code in range(min(f.levels, MAX_LEVELS))]
        level_of, code = torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T.contiguous()
        return cls(level_of, code.double(), data.x.sum(0).isnan().nonzero()[:, 0])

    @property
    def feature(self) -> Tensor:
        """The feature behind each column."""
        return torch.cat([self.level_of, self.gap_of])

    def __call__(self, x: Tensor) -> Tensor:
        levels = x.index_select(1, self.level_of) == self.code
        return torch.cat([levels, x.index_select(1, self.gap_of).isnan()], 1)


@record("dense")
@dataclass(frozen=True, eq=False)
class Dense:
    """Rows as finite vectors: the numbers, with missing ones imputed by the mean, and then the indicators."""

    numbers: Tensor  # (k,) feature
    mean: Tensor  # (k,)
    spread: Tensor  # (k,)
    indicators: Indicators
    scale: bool

    @classmethod
    def fit(cls, data: Data) -> "Dense":
        numbers = torch.tensor([j for j, f in enumerate(data.features) if not f.levels], dtype=torch.int64)
        x = _summary_rows(data)[:, numbers]
        # One extreme outlier would dominate the standard deviation, so it is left out here.
        away = (x - x.nanmedian(0).values).abs()
        usual = away.masked_fill(away == 0, torch.nan).nanmedian(0).values
        x = x.masked_fill(away > _CLIP**2 * usual, torch.nan)
        mean = x.nanmean(0).nan_to_num()
        spread = (x - mean).square().nanmean(0).sqrt()
        return cls(numbers, mean, torch.where(spread > 0, spread, 1.0), Indicators.fit(data), data.task.scale)

    @property
    def feature(self) -> Tensor:
        """The feature behind each column."""
        return torch.cat([self.numbers, self.indicators.feature])

    def __call__(self, x: Tensor, *, centred: bool = False) -> Tensor:
        """Encode rows. `centred` subtracts the means even without scaling, which keeps distances accurate."""
        z = x.index_select(1, self.numbers)
        if self.scale:
            z = z.sub_(self.mean).div_(self.spread).nan_to_num_().clamp_(-_CLIP, _CLIP)
        else:
            z = z.sub_(self.mean).nan_to_num_() if centred else torch.where(z.isnan(), self.mean, z)
        return torch.cat([z, self.indicators(x)], 1)


@record("ramps")
@dataclass(frozen=True, eq=False)
class Ramps:
    """Columns in [0, 1]: ramps that each rise from one knot to the next, and then the indicators.

    This is piecewise-linear encoding (Gorishniy and others, 2022), with knots at quantiles. A positive
    combination of one feature's ramps is a monotone warp of it, flat beyond the outer knots.
    """

    ramp_of: Tensor  # (r,) feature
    start: Tensor  # (r,) the knot where each ramp leaves 0
    run: Tensor  # (r,) the distance to the knot where it reaches 1
    height: Tensor  # (r,) initial weights, which sum the ramps to a mildly compressive warp of unit variance
    median: Tensor  # (d,) imputes missing values
    indicators: Indicators

    @classmethod
    def fit(cls, data: Data, n_ramps: int) -> "Ramps":
        x = _summary_rows(data)
        quantiles = np.r_[0, 0.02, np.linspace(0, 1, n_ramps - 1)[1:-1], 0.98, 1]
        ramps = [np.zeros((4, 0))]
        for j, (feature, column) in enumerate(zip(data.features, x.numpy().T, strict=True)):
            if feature.levels:
                continue
            values = np.sort(column[~np.isnan(column)])
            knots = np.unique(values)
            if len(knots) > n_ramps + 1:
                knots = _knots(values, quantiles)
            if len(knots) > 1:
                runs = np.diff(knots)
                ramps.append(np.stack([np.full_like(runs, j), knots[:-1], runs, _heights(values, knots)]))
        ramp_of, start, run, height = torch.from_numpy(np.hstack(ramps))
        median = x.nanmedian(0).values.nan_to_num()
        return cls(ramp_of.long(), start, run, height, median, Indicators.fit(data))

    @classmethod
    def straight(cls, data: Data) -> "Ramps":
        """One ramp for each number, which rises from `REACH` ranges below its values to as many above."""
        x, plain = _summary_rows(data), Dense.fit(data)
        far = _CLIP * plain.spread
        values = x[:, plain.numbers].clamp(plain.mean - far, plain.mean + far)
        low, high = values.nan_to_num(torch.inf).amin(0), values.nan_to_num(-torch.inf).amax(0)
        start, run = low - REACH * (high - low), (1 + 2 * REACH) * (high - low)
        parts = (part[high > low] for part in (plain.numbers, start, run, run / plain.spread))
        ramp_of, start, run, height = parts
        return cls(ramp_of, start, run, height, x.nanmedian(0).values.nan_to_num(), plain.indicators)

    @property
    def feature(self) -> Tensor:
        """The feature behind each column."""
        return torch.cat([self.ramp_of, self.indicators.feature])

    @property
    def slots(self) -> Tensor:
        """Each column's index after summing ramps: one feature's ramps share it, and indicators do not."""
        warped, slots = self.ramp_of.unique(return_inverse=True)
        return torch.cat([slots, len(warped) + torch.arange(len(self.indicators.feature))])

    @property
    def heights(self) -> Tensor:
        """The starting weight of each column."""
        return torch.cat([self.height, self.height.new_ones(len(self.indicators.feature))])

    def __call__(self, x: Tensor) -> Tensor:
        filled = torch.where(x.isnan(), self.median, x)
        # gather is several times faster than indexing along the last axis.
        ramps = filled.gather(1, self.ramp_of.expand(len(x), -1)).sub_(self.start).div_(self.run).clamp_(0, 1)
        flags = self.indicators(x)
        return torch.cat([ramps, flags], 1) if flags.shape[1] else ramps


def _summary_rows(data: Data) -> Tensor:
    """The rows that an encoding takes its statistics from: all of them, unless the table is large."""
    some = data.sample(min(100_000, max(2_000, _SAMPLE_CELLS // max(1, data.x.shape[1]))))
    return withheld(some.x, data.features)


def _knots(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Knots at the quantiles of sorted `values`. Ties are capped, so a common value cannot take them all."""
    first = np.searchsorted(values, values)
    capped = values[np.arange(len(values)) - first < max(1, len(values) // len(quantiles))]
    return np.unique(capped[np.round(quantiles * (len(capped) - 1)).astype(int)])


def _heights(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    # Halfway, on a log scale, between keeping the values and replacing them by their ranks.
    inner = values.clip(knots[1], knots[-2]) if len(knots) > 4 else values
    spread = np.ptp(inner) * ((inner - inner[0]) / np.ptp(inner)).std()
    heights = np.sqrt(np.minimum(np.diff(knots) / spread, 2) * 3.4 / (len(knots) - 1))
    return heights / max(np.interp(values, knots, np.r_[0, heights.cumsum()]).std(), 0.25)
