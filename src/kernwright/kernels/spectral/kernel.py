"""The spectral mixture kernel, with a trend."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel, Tags, zeros
from kernwright.kernels.composite import features_of
from kernwright.kernels.radial.base import FAR, TO_BASE_2
from kernwright.kernels.radial.rbf import ARD
from kernwright.kernels.spectral.periodogram import Peak, find_periods, random_peaks, tallest_peaks
from kernwright.runtime.device import number
from kernwright.runtime.parameters import require_count

_MOST_FREQUENCIES = 4096
_MOST_PEAKS = 12
_MOST_NAMED = 3
_MEMORY = 0.1  # The initial length scale of the drift term, in training ranges.
_TREND_ENDS = 10.0  # Trends are flat beyond this many training ranges from the middle, to bound outliers.
# In cycles per training range. Adam steps by about 0.1, and a shift of a whole cycle would miss the peak.
_SHIFT, _FREE_SHIFT, _SPREAD = 0.05, 0.5, 0.05


class Spectral(Kernel, name="spectral"):
    """Seasons and trends that extrapolate past the training rows: k = a S + b R + c S R + d L + e B + g D.

    S(x, x') = Σ_p w_p E[cos 2πf(x_j - x'_j)] with f ~ N(μ_p, s_p²) is a spectral mixture (Wilson and Adams,
    2013). Each peak p lies along one column j, and starts at a peak of the targets' periodogram. R is `ARD`
    on every column. Along dates and the columns with a peak, L is the linear kernel and B the cubic spline's;
    both extrapolate linearly. D = exp(-|t - t'| / m), an Ornstein-Uhlenbeck process, absorbs transient
    drifts, which would otherwise bias the final slope. a to g, w, μ, s and m are learned.

    Parameters
    ----------
    n_frequencies : int
        Quadrature nodes for E, at quantiles of the density. They set resolution and add no parameter.
    periods : dict, optional
        A period, or several, for each named column, in its units (days for a date). Left out, they are found.
    free : bool
        Learn every frequency and its weight on their own: two parameters each, which can fit noise.
    learn : bool
        Take given `periods` only as the starting point.
    """

    tags = Tags(extrapolates=True)

    def __init__(
        self,
        n_frequencies: int = 48,
        *,
        periods: Mapping[str, Any] | None = None,
        free: bool = False,
        learn: bool = False,
    ) -> None:
        super().__init__()
        self.n_frequencies = n_frequencies
        self.periods = periods
        self.free = free
        self.learn = learn

    def prepare(self, data: Data) -> None:
        require_count(self, "n_frequencies", 1, _MOST_FREQUENCIES)
        found = find_periods(data)[:_MOST_PEAKS] if self.periods is None else self._given(data)
        self.n_found_ = len(found)
        peaks = found or tallest_peaks(data, 2)
        if self.free:
            peaks = (found + tallest_peaks(data, self.n_frequencies))[: self.n_frequencies]
            faintest = min((peak.share for peak in peaks), default=0.01)
            peaks += random_peaks(data, self.n_frequencies - len(peaks), faintest)
            self.n_found_ = min(len(found), len(peaks))
        dates = {j for j, feature in enumerate(data.features) if feature.role == "trend"}
        self._prepare_axes(data, sorted(dates | {peak.feature for peak in peaks}))
        self._prepare_density(peaks)
        self.log_memory_ = zeros(len(self.axes_))
        self.rest_ = ARD()
        self.rest_.prepare(data)
        seasons, trend = max(sum(peak.share for peak in peaks), 0.01), self._trend_share(data)
        rest = max(1 - seasons - trend, 0.01)
        starts = [seasons, rest, 0.1 * min(seasons, rest), trend + 0.01, trend + 0.01, 0.5 * rest / _MEMORY]
        self.log_start_ = torch.tensor(starts, dtype=torch.float64).log()
        self.log_amplitude_ = nn.Parameter(self.log_start_.clone())

    def _given(self, data: Data) -> list[Peak]:
        if not isinstance(self.periods, Mapping) or not self.periods:
            raise InputError(
                f"Spectral's periods must be like {{'date': [7, 365.25]}}, not {self.periods!r}."
            )
        peaks = []
        for column, given in self.periods.items():
            feature, periods = features_of(data.features, [column])[0], np.ravel(given)
            if data.features[feature].levels:
                raise InputError(f"The column {column!r} is a category, so it cannot have a period.")
            if periods.dtype.kind not in "iuf" or not (np.isfinite(periods) & (periods > 0)).all():
                raise InputError(f"A period of {column!r} must be a number above 0, not {given!r}.")
            peaks += [Peak(feature, 1 / float(period), 0.1) for period in periods]
        return peaks

    def _prepare_axes(self, data: Data, features: list[int]) -> None:
        """Centre the features that carry waves or a trend, and give each a range of about 1."""
        self.axes_ = torch.tensor(features, dtype=torch.int64)
        self.labels_ = [(data.features[j].name, data.features[j].unit) for j in features]
        x = data.sample(10_000).x[:, self.axes_]
        levels = torch.tensor([0.01, 0.99], dtype=torch.float64)
        low, high = x.nanquantile(levels, 0).nan_to_num() if features else x.new_zeros(2, 0)
        self.middle_, self.range_ = (low + high) / 2, torch.where(high > low, high - low, 1.0)

    def _prepare_density(self, peaks: list[Peak]) -> None:
        count = len(peaks)
        features = torch.tensor([peak.feature for peak in peaks], dtype=torch.int64)
        self.axis_ = torch.searchsorted(self.axes_, features)
        self.seed_ = torch.tensor([peak.frequency for peak in peaks], dtype=torch.float64)
        self.log_share_ = torch.tensor([peak.share + 1e-12 for peak in peaks], dtype=torch.float64).log()
        self.shift_ = zeros(count).requires_grad_(self.periods is None or bool(self.learn))
        self.log_gain_ = zeros(count)
        self.log_spread_ = zeros(count).requires_grad_(not self.free)
        # Frequencies go to the peaks round-robin, and each peak places its own at evenly spaced quantiles.
        turn = torch.arange(count if self.free or not count else max(count, self.n_frequencies))
        self.peak_ = turn % max(1, count)
        self.siblings_ = self.peak_.bincount()[self.peak_].double()
        self.quantile_ = torch.special.ndtri((turn // max(1, count) + 0.5) / self.siblings_)

    def _trend_share(self, data: Data) -> float:
        """The most variance that a line along one axis explains."""
        rows = data.sample(10_000)
        t, y = self._positions(rows.x).nan_to_num().clamp(-2, 2), (rows.y - rows.mean()) / rows.spread()
        t = t - t.mean(0)
        shares = (t.T @ y).square().mean(1) / (len(t) * t.square().sum(0) + 1e-12)
        return max(shares.tolist(), default=0.0)

    def _positions(self, x: Tensor) -> Tensor:
        return ((x[:, self.axes_] - self.middle_) / self.range_).clamp(-1e9, 1e9)

    def density(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each peak's weight, centre and spread. The last two are in cycles per unit of its column."""
        per_unit = 1 / self.range_[self.axis_]
        centre = self.seed_ + (_FREE_SHIFT if self.free else _SHIFT) * self.shift_ * per_unit
        spread = _SPREAD * self.log_spread_.exp() * per_unit
        return (self.log_share_ + self.log_gain_).softmax(0), centre, spread

    def embed(self, x: Tensor) -> Tensor:
        t, peak, axis = self._positions(x), self.peak_, self.axis_[self.peak_]
        weight, centre, spread = self.density()
        cycles = (centre[peak] + spread[peak] * self.quantile_) * self.range_[axis]
        angle = 2 * math.pi * cycles * t.nan_to_num()[:, axis]
        height = (weight[peak] / self.siblings_).sqrt() * ~t.isnan()[:, axis]  # 0 for a missing value.
        place = t.nan_to_num().clamp(-_TREND_ENDS, _TREND_ENDS)
        return torch.cat([height * angle.cos(), height * angle.sin(), place, self.rest_.embed(x)], 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        cuts = [2 * len(self.peak_), 2 * len(self.peak_) + len(self.axes_)]
        left = a.tensor_split(cuts, 1)
        right = left if a is b else b.tensor_split(cuts, 1)
        season, rest, both, line, bend, drift = self.log_amplitude_.exp()
        seasons, alike = left[0] @ right[0].T, self.rest_(left[2], right[2])
        # Learning compares rows with themselves, and their places on the axes depend on no parameter.
        ours, theirs = (left[1].detach(),) * 2 if a is b else (left[1], right[1])
        k = _trend_products(ours, theirs, line, bend)
        k.addcmul_(seasons, torch.addcmul(season, alike, both)).addcmul_(alike, rest)
        for s, t, memory in zip(ours.T, theirs.T, _MEMORY * self.log_memory_.exp(), strict=True):
            apart = (s[:, None] - t).abs_()
            fading = (apart.clamp(max=number(FAR * memory.detach())) * (-TO_BASE_2 / memory)).exp2_()
            # Scaling by the length scale keeps the drift's short-range roughness independent of it.
            k.addcmul_(apart.pow(3), bend / 2).addcmul_(fading, drift * memory)
        return k

    def penalty(self) -> Tensor:
        priors = [(self.log_amplitude_ - self.log_start_) / 3, self.log_spread_ / 1.5, self.log_memory_ / 2]
        if not self.free:
            priors += [self.shift_ / 2, self.log_gain_ / 2]
        return 0.5 * torch.cat(priors).square().sum() + self.rest_.penalty()

    def width(self, features: Sequence[Feature]) -> int:
        require_count(self, "n_frequencies", 1, _MOST_FREQUENCIES)
        return super().width(features) + 2 * self.n_frequencies + 2

    def remark(self) -> str:
        centres, ranges = self.density()[1].tolist(), self.range_.tolist()
        named: list[tuple[int, float]] = []
        for axis, centre in list(zip(self.axis_.tolist(), centres, strict=True))[: self.n_found_]:
            # The harmonics of a stronger peak only give its season a shape.
            offsets = (centre - f * max(1, round(centre / f)) for own, f in named if own == axis)
            if all(abs(offset) * ranges[axis] > 0.5 for offset in offsets):
                named.append((axis, centre))
        words = [_in_words(1 / frequency, *self.labels_[axis]) for axis, frequency in named[:_MOST_NAMED]]
        return "; ".join(words) or "no clear period"


def _in_words(period: float, column: str, unit: str) -> str:
    length = f"{period:,.0f}" if 1000 <= abs(period) < 1e15 else f"{period:.4g}"
    unit = unit.removesuffix("s") if length == "1" else unit
    return " ".join(filter(None, ["period", length, unit, "in", column]))


def _trend_products(s: Tensor, t: Tensor, line: Tensor, bend: Tensor) -> Tensor:
    """The line's kernel 1 + 12 s t, and all of the spline's but its first term, by one matrix product.

    The spline is integrated Brownian motion that starts at the middle and runs both ways:
    ½ (|s - t|³ - |s|³ - |t|³ + 3 s t (|s| + |t|)).
    """
    u, v = s.abs(), t.abs()
    left = [line - bend / 2 * u**3, s * (12 * line + 1.5 * bend * u), torch.ones_like(s), s]
    right = [torch.ones_like(t), t, -bend / 2 * v**3, 1.5 * bend * t * v]
    return torch.cat(left, 1) @ torch.cat(right, 1).T
