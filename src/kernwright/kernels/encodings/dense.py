"""The plain encoding: standardized numbers, one-hot common levels, and missing-value indicators."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.columns.payloads import withheld
from kernwright.data.rows.data import Data
from kernwright.runtime.records import record

MAX_LEVELS = 64  # Rarer levels reach a kernel through cross-fitted target encoding.
_SAMPLE_CELLS = 20_000_000
ABSURD = 1e3  # Standardized values are clipped to this many standard deviations.


def summary_rows(data: Data) -> Tensor:
    """The rows that an encoding takes its statistics from: all of them, unless the table is large."""
    some = data.sample(min(100_000, max(2_000, _SAMPLE_CELLS // max(1, data.x.shape[1]))))
    return withheld(some.x, data.features)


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
        return torch.cat(
            [x.index_select(1, self.level_of) == self.code, x.index_select(1, self.gap_of).isnan()], 1
        )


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
        x = summary_rows(data)[:, numbers]
        # One extreme outlier would dominate the standard deviation, so it is left out here.
        away = (x - x.nanmedian(0).values).abs()
        usual = away.masked_fill(away == 0, torch.nan).nanmedian(0).values
        x = x.masked_fill(away > ABSURD**2 * usual, torch.nan)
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
            z = z.sub_(self.mean).div_(self.spread).nan_to_num_().clamp_(-ABSURD, ABSURD)
        else:
            z = z.sub_(self.mean).nan_to_num_() if centred else torch.where(z.isnan(), self.mean, z)
        return torch.cat([z, self.indicators(x)], 1)
