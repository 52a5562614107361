"""Piecewise-linear encoding (Gorishniy and others, 2022): a number becomes ramps between its quantiles."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.encodings.dense import Indicators, summary_rows
from kernwright.runtime.records import record


@record("ramps")
@dataclass(frozen=True, eq=False)
class Ramps:
    """Columns in [0, 1]: ramps that each rise from one knot to the next, and then the indicators.

    A positive combination of one feature's ramps is a monotone warp of it, flat beyond the outer knots.
    """

    ramp_of: Tensor  # (r,) feature
    start: Tensor  # (r,) the knot where each ramp leaves 0
    run: Tensor  # (r,) the distance to the knot where it reaches 1
    height: Tensor  # (r,) initial weights, which sum the ramps to a mildly compressive warp of unit variance
    median: Tensor  # (d,) imputes missing values
    indicators: Indicators

    @classmethod
    def fit(cls, data: Data, n_ramps: int) -> "Ramps":
        x = summary_rows(data)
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
                ramps.append(
                    np.stack(
                        [np.full(len(knots) - 1, j), knots[:-1], np.diff(knots), _heights(values, knots)]
                    )
                )
        ramp_of, start, run, height = torch.from_numpy(np.hstack(ramps))
        return cls(
            ramp_of.long(), start, run, height, x.nanmedian(0).values.nan_to_num(), Indicators.fit(data)
        )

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
