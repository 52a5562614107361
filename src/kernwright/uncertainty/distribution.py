"""A regressor's predictive distribution, from that of held-out rows' normalized residuals (y − ŷ) / σ(x).

This is a split-conformal predictive system (Vovk and others, 2018), shrunk toward Student's t when the rows
are few, and with a shape for each band of the prediction when they are many.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses import loss_for
from kernwright.runtime.records import record
from kernwright.uncertainty.scale import Scale, Signals

_TAIL = torch.tensor([1e-6, 1e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 3e-3], dtype=torch.float64)
#: The levels at which a shape is tabulated. Between them it is linear.
LEVELS = torch.cat([_TAIL, torch.arange(1, 200, dtype=torch.float64) / 200, 1 - _TAIL.flip(0)])
#: What `leeway` counts for at each level: 1 at the ends of a 90% interval.
LEEWAY = torch.special.ndtri(LEVELS) / torch.special.ndtri(LEVELS.new_tensor(0.95))

_NODES = torch.linspace(-4.5, 4.5, 61, dtype=torch.float64)
#: A quadrature rule for means over the distribution: its levels, and their weights.
NODES, NODE_WEIGHTS = torch.special.ndtr(_NODES), (-_NODES.square() / 2).softmax(0)

_WALL, _FEWEST_AT_WALL = 0.02, 10  # An extreme that so many targets hold is a limit, such as a cap on prices.
_FREEDOM, _T_MEAN_SIZE = 5, 0.949  # Of Student's t, and its mean absolute value.
_PRIOR_ROWS, _BAND_PRIOR_ROWS = 60, 100  # What Student's t counts for in the shape, and that in a band's.
_ROWS_PER_BAND, _MOST_BANDS = 120, 5
_FEW_ROWS = 20  # A scale from so few rows is widened by 1.2 over their count, since it is only estimated.


@dataclass(frozen=True)
class Distribution:
    """Each row's quantiles of one target at `LEVELS`, before its bounds cut them. They never cross."""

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


@record("bounds")
@dataclass(frozen=True, eq=False)
class Bounds:
    """Where each target cannot go, judging by the values seen."""

    low: Tensor  # (t,)
    high: Tensor  # (t,)
    whole: Tensor  # (t,) bool: counts, under a loss for counts

    @classmethod
    def fit(cls, rows: Data) -> "Bounds":
        y = rows.amounts()
        low, high, enough = y.amin(0), y.amax(0), max(_FEWEST_AT_WALL, _WALL * len(y))
        floor = torch.where((y == low).sum(0) >= enough, low, torch.where(low >= 0, 0.0, -torch.inf))
        whole = (y == y.round()).all(0) & loss_for(rows).logarithmic
        return cls(floor, torch.where((y == high).sum(0) >= enough, high, torch.inf), whole)


@record("residual_calibrator")
@dataclass(frozen=True, eq=False)
class ResidualCalibrator:
    """The quantile at level u is ŷ + σ(x) × shape(u), plus leeway. Tuples have an item for each target."""

    scales: tuple[Scale, ...]
    shapes: tuple[Tensor, ...]  # (bands, levels)
    middles: tuple[Tensor, ...]  # (bands,) the rising predictions, between which the shapes are blended
    bounds: Bounds
    end: float  # The last time among the training rows.

    @classmethod
    def fit(
        cls, signals: Signals, rows: Data, bounds: Bounds, end: float, removed: tuple[Tensor, ...] = ()
    ) -> "ResidualCalibrator":
        """From held-out `rows`, and the normalized residuals of any that an edit has `removed`."""
        fits = []
        for k, (actual, predicted) in enumerate(zip(rows.amounts().T, signals.predicted.T, strict=True)):
            count = _independent_rows(actual - predicted, rows)
            scale, sizes = Scale.fit(signals, k, rows, count)
            # A target at a bound is censored. Twice its residual takes rows like it past the bound too.
            z = (actual - predicted) / sizes
            side = (actual >= bounds.high[k]) * 1 - (actual <= bounds.low[k]) * 1
            z = torch.cat([z + side * z.abs(), *removed[k : k + 1]])
            fits.append((scale, *map(torch.from_numpy, _shapes(z.numpy(), predicted.numpy(), rows, count))))
        scales, shapes, middles = zip(*fits, strict=True)
        return cls(scales, shapes, middles, bounds, end)

    def residuals(self, signals: Signals, rows: Data) -> tuple[Tensor, ...]:
        """The normalized residuals of other held-out rows."""
        errors = rows.amounts() - signals.predicted
        return tuple(errors[:, k] / scale(signals, k) for k, scale in enumerate(self.scales))

    def __call__(self, signals: Signals, k: int) -> Distribution:
        """The distribution of target k."""
        found = self.unsorted(signals, k)
        return replace(found, table=found.table.cummax(1).values)

    def unsorted(self, signals: Signals, k: int) -> Distribution:
        """The same, except that rounding may make its quantiles cross."""
        predicted, shape, middles = signals.predicted[:, k, None], self.shapes[k], self.middles[k]
        blended = shape[0] + ((predicted - middles[:-1]) / middles.diff()).clamp(0, 1) @ shape.diff(dim=0)
        size, leeway = self.scales[k](signals, k)[:, None], signals.leeway[:, k, None]
        low, high, whole = (values[k].item() for values in vars(self.bounds).values())
        return Distribution(predicted + size * blended + leeway * LEEWAY, low, high, whole)


def _shapes(z: np.ndarray, predicted: np.ndarray, rows: Data, count: float) -> tuple[np.ndarray, np.ndarray]:
    """The shape in each band of the predictions, and the bands' mean predictions.

    The residuals `z` past the last prediction are of removed rows, and are dealt among the bands.
    """
    aimed = loss_for(rows).quantile is not None
    centre, widening = np.median(z) * aimed, 1 + min(1, _FEW_ROWS / count) * 1.2 / count
    student = centre + np.abs(z - centre).mean() / _T_MEAN_SIZE * stats.t.ppf(LEVELS.numpy(), _FREEDOM)
    steady = rows.times is None or aimed  # One period's bias says little about the next one's.
    shapes = [_quantiles(z if steady else np.r_[z, -z], student, count / (count + _PRIOR_ROWS))]
    bands = max(1, min(_MOST_BANDS, int(count // _ROWS_PER_BAND) * steady))
    band = np.searchsorted(np.quantile(predicted, np.arange(1, bands) / bands), predicted)
    members = [np.flatnonzero(band == k) for k in np.unique(band)]
    if len(members) > 1:
        weight, extra = count / (count + _BAND_PRIOR_ROWS * len(members)), z[len(band) :]
        shapes = [
            _quantiles(np.r_[z[own], extra[k :: len(members)]], shapes[0], weight)
            for k, own in enumerate(members)
        ]
    middles = np.array([predicted[own].mean() for own in members])
    return centre + (np.stack(shapes) - centre) * widening, middles


def _quantiles(z: np.ndarray, reference: np.ndarray, weight: float) -> np.ndarray:
    """The residuals' at `LEVELS`, averaged with the `reference`, whose tails go on past them."""
    levels, ranks = LEVELS.numpy(), np.arange(1, len(z) + 1) / (len(z) + 1)
    tails = reference - np.interp(levels.clip(ranks[0], ranks[-1]), levels, reference)
    return weight * (np.interp(levels, ranks, np.sort(z)) + tails) + (1 - weight) * reference


def _independent_rows(errors: Tensor, rows: Data) -> float:
    """The effective sample size: the count of groups, or less where errors persist in time."""
    count = float(len(rows) if rows.groups is None else len(rows.groups.unique()))
    if rows.times is None:
        return count
    errors = errors[rows.times.argsort(stable=True)]
    persistence = float((errors[1:] @ errors[:-1] / (errors @ errors)).nan_to_num().clamp(0, 1))
    return min(count, max(3.0, len(rows) * (1 - persistence) / (1 + persistence)))
