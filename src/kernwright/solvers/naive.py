"""The baseline forecasts that a model must beat. They read no kernel, and take no `alpha`."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.data.series.calendar import Calendar, season_in, seasons_of
from kernwright.errors import InputError
from kernwright.expansions.base import Solution
from kernwright.expansions.naive import ForecastColumn, LastSeason, Slots
from kernwright.kernels.base import Kernel
from kernwright.losses import loss_for
from kernwright.solvers.base import Shape, Solver

_LATEST_ROWS = 50_000  # Enough to see which columns tell the series apart.
_MOST_KEYS, _MOST_CANDIDATES = 4, 40
_MOST_SERIES_NUMBERS = 2.0**52  # A float holds no larger whole number exactly.
_MOST_TERMS = 1 << 24
_BINS = 50


class Naive(Solver, name="naive"):
    """The seasonal naive forecast: the value one season earlier, in the same series.

    A forecaster's rows already hold baseline forecasts as features, and `baseline` names one. For other
    time-ordered rows, the season and the columns that identify a series are inferred here.
    """

    penalized = False

    def __init__(self, baseline: str | None = None) -> None:
        self.baseline = baseline

    def check(self, kernel: Kernel) -> None:
        raise InputError("The naive solver reads no kernel. Under time= it joins the ledger by itself.")

    def memory(self, shape: Shape) -> int:
        return 64 * shape.rows * shape.targets

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        return self.forecast(data)

    def forecast(self, data: Data) -> Solution:
        """Fit the baseline to these rows."""
        if self.baseline is not None:
            feature = dict(data.task.guesses)[self.baseline]
            return Solution(ForecastColumn(data.y.new_zeros(1), feature), linked=True)
        axis = time_axis(data)
        assert axis is not None
        return Solution(_last_season(data, _slots(data, axis)), linked=True)


def time_axis(data: Data) -> int | None:
    """The feature that holds the rows' times, if one does."""
    trends = (j for j, feature in enumerate(data.features) if feature.role == "trend")
    return next((j for j in trends if data.times is not None and data.x[:, j].equal(data.times)), None)


def _last_season(data: Data, slots: Slots) -> LastSeason:
    """For each series and phase of the season, the mean target of the latest period with that phase."""
    loss, periods = loss_for(data), slots.periods(data.x)
    known, series = slots.series(data.x).unique(return_inverse=True)
    slot, never = series * slots.season + periods % slots.season, int(periods.min()) - 1
    source = torch.full((len(known) * slots.season,), never).scatter_reduce_(0, slot, periods, "amax")
    weight = data.weights() * (source[slot] == periods)
    mass = weight.new_zeros(len(source)).index_add_(0, slot, weight)
    values = data.y.new_zeros(len(source), data.y.shape[1]).index_add_(0, slot, weight[:, None] * data.y)
    values, source = (values / mass[:, None]).unflatten(0, (len(known), -1)), source.view(len(known), -1)
    # For a phase that a series has not reached yet, use its last value.
    last, place = source.max(1, keepdim=True)
    place = torch.where(source > never, torch.arange(slots.season), place)
    values, baseline = values[torch.arange(len(known))[:, None], place], loss.baseline(data)
    if loss.logarithmic:
        values = values.clamp(min=loss.link(baseline) / 20).log()  # A forecast of 0 has infinite deviance.
    return LastSeason(baseline, slots, known, torch.where(source > never, source, last), values - baseline)


def _slots(data: Data, axis: int) -> Slots:
    """The periods, the series and the season of rows whose time is feature `axis`."""
    times, dates = data.x[:, axis].numpy(), data.features[axis].unit == "days"
    calendar, span, distinct = Calendar.of(times, dates=dates), float(np.ptp(times)), len(pd.unique(times))
    start, step = calendar.start, calendar.step
    if calendar.between_periods(times).mean() > 0.1 or span / step > 20 * distinct:
        # Irregular times are binned by day, or else into intervals of equal length.
        start, step = (start // 1 + 0.499, 1.0) if dates and span >= 14 else (start, span / _BINS)
    periods = np.round((times - start) / step).astype(np.int64)
    latest = times.argsort(kind="stable")[-_LATEST_ROWS:]
    keys = _series_keys(data.take(latest), periods[latest], data.features[axis].column)
    held = data.x[:, keys]
    low, high = held.nan_to_num(torch.inf).amin(0) - 1, held.nan_to_num(-torch.inf).amax(0) + 1
    series = Slots(axis, start, step, 1, keys, low, high).series(data.x).numpy()
    most = min(periods.max() + 1, _MOST_TERMS // len(pd.unique(series)))
    seasons = seasons_of(Calendar(start, step, dates, calendar.months if step == calendar.step else 0), most)
    if not dates:
        cells = pd.Series(data.y[latest, 0].numpy()).groupby([series[latest], periods[latest]]).mean()
        some = cells.loc[np.unique(series[latest])[:100]].unstack()
        values = some.reindex(columns=range(some.columns.min(), some.columns.max() + 1)).to_numpy()
        seasons = (season_in(values[:, -most:]),)
    return Slots(axis, start, step, int((*seasons, 1)[0]), keys, low, high)


def _balanced(codes: np.ndarray, periods: np.ndarray) -> bool:
    """Whether each value's row count varies less from period to period than Poisson counts would."""
    shape = (codes.max() + 1, periods.max() + 1)
    if shape[0] * shape[1] > 10 * len(codes):
        return False
    counts = np.bincount(codes * shape[1] + periods, minlength=shape[0] * shape[1]).reshape(shape)
    counts = counts[:, 1:-1] if shape[1] > 3 else counts  # The periods at the ends may be partial.
    return bool(np.square(np.diff(counts)).sum() < 0.7 * counts.sum())


def _series_keys(data: Data, periods: np.ndarray, time: str) -> Tensor:
    """Greedily choose the features that identify a series: those giving the fullest series × period grid."""
    x = np.nan_to_num(data.x.numpy(), nan=-2)
    whole = [j for j, it in enumerate(data.features) if it.column != time and not (x[:, j] % 1).any()]
    whole = sorted(whole, key=lambda j: not data.features[j].levels)[:_MOST_CANDIDATES]
    codes, periods = {j: pd.factorize(x[:, j])[0] for j in whole}, pd.factorize(periods)[0]
    whole = [j for j in whole if _balanced(codes[j], periods)]
    keys, series, best = list[int](), np.zeros(len(x), np.int64), float(periods.max() + 1)
    for _ in range(_MOST_KEYS):
        room = _MOST_SERIES_NUMBERS / np.prod(np.ptp(x[:, keys], axis=0) + 3)
        tried = {j: pd.factorize(series * len(x) + codes[j])[0] for j in whole if np.ptp(x[:, j]) + 3 < room}
        cells = {j: len(pd.unique(own * len(x) + periods)) for j, own in tried.items()}
        fullness = {j: cells[j] ** 2 / (own.max() + 1) / (periods.max() + 1) for j, own in tried.items()}
        if not fullness or max(fullness.values()) <= 1.05 * best:
            break
        keys.append(max(fullness, key=fullness.__getitem__))
        series, best = tried[keys[-1]], fullness[keys[-1]]
    return torch.tensor(keys, dtype=torch.int64)
