"""A panel of series: it turns a user's rows into lag features, and machines' outputs into forecasts."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.columns.kinds import Column, NumberColumn
from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing
from kernwright.data.parsing.cells import Style
from kernwright.data.series.features import Baselines, ForecastIndex, PerRow, lag_features, mean
from kernwright.data.series.history import History
from kernwright.errors import warn
from kernwright.runtime.records import record

_RECENT = 12  # Periods, or a season if that is longer.
_MOST_COMPARED = 8


@record("lessons")
@dataclass(frozen=True, eq=False)
class Examples(PerRow):
    """The past forecasts and outcomes that the machines learned from, one for each training row."""

    index: ForecastIndex
    baselines: Baselines
    actual: np.ndarray  # (n,)


@dataclass(frozen=True)
class Prepared:
    """A user's rows, ready for the machines."""

    x: np.ndarray  # (n, d)
    index: ForecastIndex
    baselines: Baselines
    new: np.ndarray  # (n,) marks the rows whose series has no earlier value
    past: np.ndarray  # (n,) marks those at or before their series' last known period


@record("panel")
@dataclass(frozen=True, eq=False)
class Panel:
    """What a forecaster keeps beside its machines."""

    history: History
    target: str
    horizon: int
    seasons: tuple[int, ...]
    compared: tuple[int, ...]  # The user's features that are also given as changes from their recent mean.
    examples: Examples | None = None

    @classmethod
    def of(cls, history: History, target: str, horizon: int, seasons: tuple[int, ...]) -> "Panel":
        """Before anything is learned."""
        numbers = (it.role == "value" and not it.levels for it in history.schema.features)
        compared = np.flatnonzero(_varying(history) & np.fromiter(numbers, bool))[:_MOST_COMPARED]
        return cls(history, target, horizon, seasons, tuple(compared.tolist()))

    def floor(self, origin: Any = np.inf) -> np.ndarray:
        """The lower bound on forecasts from `origin`: 0, unless a negative value was seen by then."""
        negative = self.history.period[self.history.y < 0]
        return np.where(len(negative) and origin >= negative.min(), -np.inf, 0.0)

    @property
    def span(self) -> int:
        """How many periods count as recent."""
        return max(_RECENT, self.seasons[0])

    def column(self, part: str) -> str:
        """The name of a column that describes the target's past."""
        return f"{self.target} ({part})"

    def columns(self, x: np.ndarray, index: ForecastIndex) -> tuple[Baselines, dict[str, np.ndarray]]:
        """The baselines and features of some forecasts, whose rows the user's schema encodes as `x`."""
        history, features = self.history, self.history.schema.features
        baselines, past = lag_features(history.values, index, self.seasons)
        columns = {feature.name: x[:, j] for j, feature in enumerate(features) if j != history.axis}
        origins, own = index.origins()
        for j in self.compared:
            recent = mean(origins.window(history.as_grid(history.x[:, j]), self.span))[own]
            columns[f"{features[j].name} (change)"] = x[:, j] - recent
        if self.seasons[0] > 1 and self.seasons[0] not in history.calendar.cycles():
            columns[f"{history.schema.time} (place in the season)"] = index.period % self.seasons[0] * 1.0
        return baselines, columns | {self.column(part): values for part, values in past.items()}

    def schema_for(self, columns: dict[str, np.ndarray]) -> Schema:
        """The machines' schema: the user's columns, with the time replaced by all that is derived from it."""
        source = self.history.schema
        note = f"orders the rows, a {self.history.calendar.unit} apart"
        changed = [Column(name=str(source.time), kind="time", note=note)]
        only_one = self.history.keys if len(self.history.names) == 1 else ()
        changed += [Column(name=key, kind="constant", note="names the one series") for key in only_one]
        own = source.replacing(changed).fitted
        taken = {*source.columns, *(feature.name for column in own for feature in column.features())}
        derived = partial(NumberColumn, kind="derived", note="known at the origin", style=Style("number"))
        return Schema((*own, *(derived(name=name) for name in columns if name not in taken)))

    def prepare(self, X: Any, schema: Schema) -> Prepared:
        """Lag features in the machines' `schema`, each from the last value of the row's series before it."""
        history = self.history
        # Adding the series first spares a new one the warning for an unseen category. It gets its own below.
        x = history.schema.with_levels(X, history.keys).encode(X, new=True)
        series, period = history.locate(x)
        index = history.index(series, period, period - 1)
        if (new := index.origin < 0).any():
            # The series of median size stands in, from its last value before that period or else its first.
            stand_in = np.full(len(x), np.argsort(self.levels)[len(self.levels) // 2])
            origin = (period - 1).clip(history.period[history.series == stand_in[0]].min())
            period = np.where(new, np.maximum(period, origin + 1), period)
            index = history.index(np.where(new, stand_in, series), period, period - 1)
            warn(
                f"{new.sum():,} of the rows, first row {new.argmax() + 1:,}, are of a new series. They get "
                "the forecast of the series of median size. Add its values with with_rows."
            )
        baselines, columns = self.columns(x, index)
        if len(far := np.flatnonzero(period > history.calendar.periods(self.upcoming[-1:]))):
            warn(
                f"{len(far):,} of the rows, first row {far[0] + 1:,}, lie past the horizon of "
                f"{self.horizon:,}, where no score holds. Add the latest values, or raise horizon."
            )
        past = ~new & (period <= self.latest.origin[series])
        return Prepared(as_matrix(columns, schema), index, baselines, new, past)

    def restored(self, outputs: np.ndarray, baselines: Baselines, origin: Any = np.inf) -> np.ndarray:
        """The forecasts, (n,), that the machines' `outputs` (n, 1) stand for."""
        return (baselines.smoothed + baselines.scale * outputs[:, 0]).clip(self.floor(origin))

    @cached_property
    def latest(self) -> ForecastIndex:
        """Each series at its last value, before the first period to come."""
        count, length = self.history.places.shape
        return self.history.index(np.arange(count), np.full(count, length), np.full(count, length))

    @cached_property
    def levels(self) -> np.ndarray:
        """Each series' mean over its recent values."""
        return mean(self.latest.window(self.history.values, self.span))

    @cached_property
    def upcoming(self) -> np.ndarray:
        """The times of the next `horizon` periods."""
        return self.history.calendar.after(self.history.x[:, self.history.axis].max(), self.horizon)

    def future(self) -> pd.DataFrame:
        """The next `horizon` periods of every series, as a table. Other columns take their recent median."""
        history, count = self.history, len(self.history.names)
        recent = history.period > (self.latest.origin - self.span)[history.series]
        usual = pd.DataFrame(history.x[recent]).groupby(history.series[recent]).quantile(0.5, "lower")
        features, series = history.schema.features, np.repeat(np.arange(count), self.horizon)
        varying = (features[j].column for j in np.flatnonzero(_varying(history)))
        if unknown := list(dict.fromkeys(name for name in varying if name != history.schema.time)):
            warn(
                f"The future of {listing(unknown)} is not known, so each series keeps its recent median. "
                "To give those values, use predict."
            )
        table = history.schema.decode(usual.to_numpy()).iloc[series].reset_index(drop=True)
        table[history.schema.time] = history.written(self.upcoming)[np.tile(np.arange(self.horizon), count)]
        return table.reindex(columns=list(history.schema.columns))


def as_matrix(columns: dict[str, np.ndarray], schema: Schema) -> np.ndarray:
    """The columns as the machines' rows, (n, d). A series that came after the fit is a level never seen."""
    own = ((columns[it.name], it.levels) for it in schema.features)
    return np.column_stack([np.where(v >= levels, -1, v) if levels else v for v, levels in own]).astype(float)


def _varying(history: History) -> np.ndarray:
    """Marks the features that change within some series, (d,)."""
    rows = pd.DataFrame(history.x).groupby(history.series)
    return (rows.max() > rows.min()).any().to_numpy()
