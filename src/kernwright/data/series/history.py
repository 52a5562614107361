"""Every known value of every series, by period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.columns.frames import as_frame
from kernwright.data.columns.kinds import CategoryColumn, Column
from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing, quote
from kernwright.data.series.calendar import Calendar
from kernwright.data.series.past import Moments
from kernwright.errors import InputError
from kernwright.runtime.records import record

_MOST_CELLS = 50_000_000  # Series × periods.
_NO_NAME = -2  # The code of a gap in a series' name.


@record("history")
@dataclass(frozen=True, eq=False)
class History:
    """The user's rows that have a target, as their own `schema` encodes them."""

    schema: Schema
    keys: tuple[str, ...]  # The columns that name a series.
    calendar: Calendar
    names: np.ndarray  # (series, keys) each series' codes in those columns
    x: np.ndarray  # (n, d)
    y: np.ndarray  # (n,)
    series: np.ndarray  # (n,)
    period: np.ndarray  # (n,)

    @classmethod
    def empty(cls, schema: Schema, keys: Sequence[str], times: np.ndarray) -> "History":
        """With the calendar of these `times`, and no rows yet."""
        axis = next((it for it in schema.features if it.column == schema.time), None)
        if axis is None:
            raise InputError(
                f"Every row has the same {quote(schema.time)}, so there is no history to learn from."
            )
        schema = schema.replacing(_plain(column, key=column.name in keys) for column in schema.fitted)
        none = np.empty(0, np.int64)
        calendar, x = Calendar.of(times, dates=axis.unit == "days"), np.empty((0, len(schema.features)))
        return cls(
            schema, tuple(keys), calendar, np.empty((0, len(keys)), np.int64), x, none * 1.0, none, none
        )

    @cached_property
    def _features(self) -> dict[str, int]:
        return {feature.name: j for j, feature in enumerate(self.schema.features)}

    @property
    def axis(self) -> int:
        """The feature that holds the time."""
        return self._features[str(self.schema.time)]

    @cached_property
    def places(self) -> np.ndarray:
        """The row of each series and period, (series, periods), or -1."""
        places = np.full((len(self.names), self.period.max() + 1), -1, np.int32)
        places[self.series, self.period] = np.arange(len(self.y))
        return places

    @cached_property
    def values(self) -> np.ndarray:
        """The targets, (series, periods), with NaN for a gap."""
        return self.laid_out(self.y)

    @cached_property
    def _latest(self) -> np.ndarray:
        periods = np.arange(self.places.shape[1], dtype=np.int32)
        return np.maximum.accumulate(np.where(self.places >= 0, periods, -1), axis=1)

    def laid_out(self, column: np.ndarray) -> np.ndarray:
        """A value for each row, by series and period."""
        return np.append(column, np.nan)[self.places]

    def moments(self, series: np.ndarray, period: np.ndarray, origin: np.ndarray) -> Moments:
        """Forecasts from each series' last value at or before `origin`. That is -1 where there is none."""
        latest = self._latest[series, origin.clip(0, self.places.shape[1] - 1)]
        return Moments(series, np.where((series >= 0) & (origin >= 0), latest, -1).astype(np.int64), period)

    def locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The series of encoded rows, -1 if unknown, and their periods."""
        times, calendar = x[:, self.axis], self.calendar
        if len(gaps := np.flatnonzero(np.isnan(times))):
            raise InputError(
                f"A forecast needs a time, but row {gaps[0] + 1:,} has no {quote(self.schema.time)}."
            )
        if len(astray := np.flatnonzero(calendar.astray(times))):
            before, after = self.when(np.array([0, 1])).astype(str)
            raise InputError(
                f"A series needs evenly spaced times, as {quote(before)} and {quote(after)} begin them, "
                f"but the {quote(self.schema.time)} of row {astray[0] + 1:,} falls between two periods. "
                "Correct it, or total the rows by period."
            )
        return _index(self.names).get_indexer(_index(self._names_in(x))), calendar.periods(times)

    def _names_in(self, x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(x[:, [self._features[key] for key in self.keys]], nan=_NO_NAME).astype(np.int64)

    def knowing(self, X: Any) -> Schema:
        """The schema, with the names of any new series in `X` after those that it has."""
        schema, frame = self.schema, as_frame(X)
        given = frame.names if frame.named and schema.named else schema.columns
        cells = dict(zip(given, frame.columns(), strict=False))
        return schema.replacing(
            column.with_levels(cells[name])
            for name, column in schema.needed_in(given).items()
            if column.name in self.keys and isinstance(column, CategoryColumn) and name in cells
        )

    def with_rows(self, X: Any, y: np.ndarray) -> "History":
        """With those rows of a user's table whose `y` is known. One for a known period corrects it."""
        grown = replace(self, schema=self.knowing(X))
        x, rows = grown.schema.encode(X), np.flatnonzero(~np.isnan(y))
        names = np.concatenate([self.names, grown._names_in(x[rows])])
        grown = replace(grown, names=names[~_index(names).duplicated()])
        series, period = (own[rows] for own in grown.locate(x))
        if len(early := rows[period < 0]):
            raise InputError(
                f"The time in row {early[0] + 1:,} is before the model's history begins. Fit again."
            )
        _refuse_repeats(grown, rows, series, period, y[rows])
        old, new = (self.x, self.y, self.series, self.period), (x[rows], y[rows], series, period)
        x, y, series, period = map(np.concatenate, zip(old, new, strict=True))
        if len(grown.names) * (length := int(period.max()) + 1) > _MOST_CELLS:
            raise InputError(
                f"{len(grown.names):,} series over {length:,} periods are more than the limit of "
                f"{_MOST_CELLS:,} values. Look for a stray date, or leave out the oldest periods."
            )
        kept = ~pd.Index(series * length + period).duplicated("last")
        return replace(grown, x=x[kept], y=y[kept], series=series[kept], period=period[kept])

    def when(self, periods: np.ndarray) -> pd.Index:
        """Periods as the time column has them."""
        shown, style = self.calendar.shown(periods), self.schema.column(str(self.schema.time)).style
        return shown.tz_localize("UTC") if self.calendar.dates and style and style.unit else shown

    def named(self, series: np.ndarray) -> pd.DataFrame:
        """The columns that name these series."""
        codes = self.names[series].astype(np.float64)
        cells = {key: self.schema.column(key).decode(codes[:, [k]]) for k, key in enumerate(self.keys)}
        return pd.DataFrame(cells, index=pd.RangeIndex(len(series)))


def _plain(column: Column, *, key: bool) -> Column:
    """A column as plain numbers or codes. One that names a single series today may name more tomorrow."""
    if not any(it.payload for it in column.features()) and (column.features() or not key):
        return column
    if key or isinstance(column, CategoryColumn):
        return CategoryColumn(name=column.name, kind="category", labels=getattr(column, "labels", ()))
    return Column(
        name=column.name, kind="ignored", note="left out: a model of series reads no text or vector"
    )


def _index(names: np.ndarray) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([np.zeros(len(names), np.int64), *names.T])


def _refuse_repeats(
    history: History, rows: np.ndarray, series: np.ndarray, period: np.ndarray, y: np.ndarray
) -> None:
    """A plain copy of a row is harmless. Two values for one period could be parts, or a correction."""
    found = pd.DataFrame({"series": series, "period": period, "y": y}, rows).drop_duplicates()
    if len(clashes := found[found.duplicated(["series", "period"])]):
        own, when = clashes["series"].iloc[0], clashes["period"].iloc[0]
        first = rows[(series == own) & (period == when)][0]
        whose = (
            f"The series {listing(history.named(np.array([own])).iloc[0].tolist())}"
            if history.keys
            else "The table"
        )
        raise InputError(
            f"{whose} has two values for {quote(history.when(np.array([when])).astype(str)[0])}, in row "
            f"{first + 1:,} and row {clashes.index[0] + 1:,}: the series and date pair is repeated. Name "
            "every column that tells the series apart in series= (--series), or total or average such rows."
        )
