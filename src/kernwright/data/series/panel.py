"""The layer between a user's series and the machines: it prepares their rows, and restores their answers."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.columns.kinds import Column, NumberColumn
from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing, quote
from kernwright.data.parsing.forms import Style
from kernwright.data.series.history import History
from kernwright.data.series.past import Anchors, Moments, describe
from kernwright.data.series.smoothing import mean
from kernwright.errors import InputError, warn
from kernwright.runtime.records import record

_RECENT = 12  # Periods, or a season if that is longer.
_MOST_COMPARED = 8


@record("lessons")
@dataclass(frozen=True, eq=False)
class Lessons:
    """The forecasts that the machines learned from, in the order of their training rows."""

    moments: Moments
    anchors: Anchors
    actual: np.ndarray  # (n,)


@dataclass(frozen=True)
class Prepared:
    """A user's rows, ready for the machines."""

    x: np.ndarray  # (n, d)
    anchors: Anchors
    ahead: np.ndarray  # (n,)
    new: np.ndarray  # (n,) marks the rows whose series has no earlier value
    past: np.ndarray  # (n,) and those whose series has a value as late


@record("panel")
@dataclass(frozen=True, eq=False)
class Panel:
    """What a model of series keeps beside its machines."""

    history: History
    target: str
    horizon: int
    seasons: tuple[int, ...]
    compared: tuple[int, ...]  # The user's features that are also given as changes from their recent mean.
    lessons: Lessons | None = None

    @classmethod
    def of(cls, history: History, target: str, horizon: int, seasons: tuple[int, ...]) -> "Panel":
        """Before anything is learned."""
        numbers = (it.role == "value" and not it.levels for it in history.schema.features)
        compared = np.flatnonzero(_varying(history) & np.fromiter(numbers, bool))[:_MOST_COMPARED]
        return cls(history, target, horizon, seasons, tuple(compared.tolist()))

    @cached_property
    def floor(self) -> float:
        """What no forecast goes under: 0, unless some value has."""
        return 0.0 if self.history.y.min() >= 0 else -np.inf

    @property
    def span(self) -> int:
        """How many periods count as recent."""
        return max(_RECENT, self.seasons[0])

    def column(self, part: str) -> str:
        """The name of a column that describes the target's past."""
        return f"{self.target} ({part})"

    def columns(self, x: np.ndarray, moments: Moments) -> tuple[Anchors, dict[str, np.ndarray]]:
        """The anchors and the columns of some moments, whose own rows the user's schema encodes as `x`."""
        history, features = self.history, self.history.schema.features
        anchors, past = describe(history.values, moments, self.seasons)
        columns = {feature.name: x[:, j] for j, feature in enumerate(features) if j != history.axis}
        for j in self.compared:
            recent = mean(moments.window(history.laid_out(history.x[:, j]), self.span))
            columns[f"{features[j].name} (change)"] = x[:, j] - recent
        if self.seasons[0] > 1 and not history.calendar.dates:
            columns[f"{history.schema.time} (place in the season)"] = moments.period % self.seasons[0] * 1.0
        return anchors, columns | {self.column(part): values for part, values in past.items()}

    def schema_for(self, columns: dict[str, np.ndarray]) -> Schema:
        """The machines' schema: the user's columns, with the time replaced by all that is derived from it."""
        source = self.history.schema
        note = f"orders the rows, a {self.history.calendar.unit} apart"
        changed = [Column(name=str(source.time), kind="time", note=note)]
        if len(self.history.names) == 1:
            changed += [
                Column(name=key, kind="constant", note="names the one series") for key in self.history.keys
            ]
        own = source.replacing(changed).fitted
        taken = {*source.columns, *(feature.name for column in own for feature in column.features())}
        derived = partial(NumberColumn, kind="derived", note="known at the origin", style=Style("number"))
        return Schema((*own, *(derived(name=name) for name in columns if name not in taken)))

    def prepare(self, X: Any, schema: Schema) -> Prepared:
        """Describe each row from the last value that its series has before it, for the machines' `schema`."""
        history = self.history
        x = history.knowing(X).encode(X, new=True)  # A new series gets its own warning, not a category's.
        series, period = history.locate(x)
        moments = history.moments(series, period, period - 1)
        if (new := moments.origin < 0).any():
            # The series of median size stands in, from its last value before that period or else its first.
            stand_in = np.full(len(x), np.argsort(self.levels)[len(self.levels) // 2])
            origin = (period - 1).clip(history.period[history.series == stand_in[0]].min())
            period = np.where(new, np.maximum(period, origin + 1), period)
            moments = history.moments(np.where(new, stand_in, series), period, period - 1)
            _warn(
                f"{new.sum():,} of the rows, first row {new.argmax() + 1:,}, are of a new series. They get "
                "the forecast of the series of median size. Add its values with with_rows."
            )
        anchors, columns = self.columns(x, moments)
        if len(far := np.flatnonzero(period >= history.places.shape[1] + self.horizon)):
            _warn(
                f"{len(far):,} of the rows, first row {far[0] + 1:,}, lie past the horizon of "
                f"{self.horizon:,}, where no score holds. Add the latest values, or raise horizon."
            )
        return Prepared(
            stacked(columns, schema),
            anchors,
            moments.ahead,
            new,
            ~new & (period <= self.latest.origin[series]),
        )

    def restored(self, outputs: np.ndarray, anchors: Anchors) -> np.ndarray:
        """The forecasts, (n,), that the machines' `outputs` (n, 1) stand for."""
        return (anchors.guess + anchors.scale * outputs[:, 0]).clip(self.floor)

    @cached_property
    def latest(self) -> Moments:
        """Each series at its last value, before the first period to come."""
        count, length = self.history.places.shape
        return self.history.moments(np.arange(count), np.full(count, length), np.full(count, length))

    @cached_property
    def levels(self) -> np.ndarray:
        """Each series' mean over its recent values."""
        return mean(self.latest.window(self.history.values, self.span))

    def future(self) -> pd.DataFrame:
        """The next `horizon` periods of every series, as a user's table. Other columns stay as of late."""
        history, (count, length) = self.history, self.history.places.shape
        recent = history.period > (self.latest.origin - self.span)[history.series]
        usual = pd.DataFrame(history.x[recent]).groupby(history.series[recent]).quantile(0.5, "lower")
        features, series = history.schema.features, np.repeat(np.arange(count), self.horizon)
        varying = (features[j].column for j in np.flatnonzero(_varying(history)))
        if unknown := list(dict.fromkeys(name for name in varying if name != history.schema.time)):
            _warn(
                f"The future of {listing(unknown)} is not known, so each series keeps its recent median. "
                "To give those values, use predict."
            )
        table = history.schema.decode(usual.to_numpy()).iloc[series].reset_index(drop=True)
        table[history.schema.time] = history.when(np.tile(length + np.arange(self.horizon), count))
        return table.reindex(columns=list(history.schema.columns))

    def with_rows(self, X: Any, y: np.ndarray) -> "Panel":
        """With more history, so that forecasts start from later origins."""
        if np.isnan(y).all():
            raise InputError(f"No row has a value of {quote(self.target)}, so there is nothing to add.")
        return replace(self, history=self.history.with_rows(X, y))


def stacked(columns: dict[str, np.ndarray], schema: Schema) -> np.ndarray:
    """The columns as the machines' rows, (n, d). A series that came after the fit is a level never seen."""
    own = ((columns[it.name], it.levels) for it in schema.features)
    return np.column_stack([np.where(v >= levels, -1, v) if levels else v for v, levels in own]).astype(float)


def _varying(history: History) -> np.ndarray:
    """Marks the features that change within some series, (d,)."""
    rows = pd.DataFrame(history.x).groupby(history.series)
    return (rows.max() > rows.min()).any().to_numpy()


def _warn(message: str) -> None:
    warn(message)
