"""Every known value of every series, by period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.columns.kinds import CategoryColumn, Column, DateColumn
from kernwright.data.columns.schema import Schema
from kernwright.data.names import listing, quote
from kernwright.data.parsing.cells import Style, Values, as_text
from kernwright.data.parsing.dates import stamps_of
from kernwright.data.parsing.forms import Context, read_values
from kernwright.data.parsing.periods import pattern_of, write_periods
from kernwright.data.series.calendar import Calendar
from kernwright.data.series.features import ForecastIndex
from kernwright.errors import InputError, one_warning
from kernwright.runtime.records import record

_MOST_CELLS = 50_000_000  # Series × periods.
_NO_NAME = -2  # The code of a missing value in a series' name.
_FEW_TIMES, _LONG_GAP = 3, 6  # Up to 3 times beyond a gap of 6 steps may be mistyped.
_SAMPLED_TIMES = 2_000
_NEARLY_A_YEAR = 300  # In days.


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
    time_type: str = ""  # Of the user's time column, if it holds "numbers" or is a pandas period type.

    @classmethod
    def empty(cls, schema: Schema, keys: Sequence[str], times: np.ndarray, time_type: str = "") -> "History":
        """With the calendar of these `times`, and no rows yet."""
        axis = next((it for it in schema.features if it.column == schema.time), None)
        if axis is None:
            raise InputError(
                f"Every row has the same {quote(schema.time)}, so there is no history to learn from."
            )
        schema = schema.replacing(_plain(column, key=column.name in keys) for column in schema.fitted)
        column, none = schema.column(axis.column), np.empty(0, np.int64)
        calendar = Calendar.of(times, dates=axis.unit == "days", zone=getattr(column, "zone", ""))
        names, x = np.empty((0, len(keys)), np.int64), np.empty((0, len(schema.features)))
        return cls(schema, tuple(keys), calendar, names, x, none * 1.0, none, none, time_type)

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
        """The targets, (series, periods), with NaN if missing."""
        return self.as_grid(self.y)

    @cached_property
    def _latest(self) -> np.ndarray:
        periods = np.arange(self.places.shape[1], dtype=np.int32)
        return np.maximum.accumulate(np.where(self.places >= 0, periods, -1), axis=1)

    def as_grid(self, column: np.ndarray) -> np.ndarray:
        """A value for each row, by series and period."""
        return np.append(column, np.nan)[self.places]

    def index(self, series: np.ndarray, period: np.ndarray, origin: np.ndarray) -> ForecastIndex:
        """Forecasts from each series' last value at or before `origin`. That is -1 where there is none."""
        latest = self._latest[series, origin.clip(0, self.places.shape[1] - 1)]
        found = np.where((series >= 0) & (origin >= 0), latest, -1)
        return ForecastIndex(series, found.astype(np.int64), period)

    def locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The series of encoded rows, -1 if unknown, and their periods."""
        times, calendar = x[:, self.axis], self.calendar
        if len(gaps := np.flatnonzero(np.isnan(times))):
            raise InputError(
                f"A forecast needs a time, but row {gaps[0] + 1:,} has no valid {quote(self.schema.time)}."
            )
        if len(between := np.flatnonzero(calendar.between_periods(times))):
            before, after = self.when(np.array([0, 1])).astype(str)
            raise InputError(
                f"A series needs evenly spaced times, as {quote(before)} and {quote(after)} begin them, "
                f"but the {quote(self.schema.time)} of row {between[0] + 1:,} falls between two periods. "
                "Correct it, or total the rows by period."
            )
        return _index(self.names).get_indexer(_index(self._names_in(x))), calendar.periods(times)

    def _names_in(self, x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(x[:, [self._features[key] for key in self.keys]], nan=_NO_NAME).astype(np.int64)

    def with_rows(self, X: Any, y: np.ndarray) -> "History":
        """With those rows of a user's table whose `y` is known. One for a known period corrects it."""
        grown = replace(self, schema=self.schema.with_levels(X, self.keys))
        x, rows = grown.schema.encode(X), np.flatnonzero(~np.isnan(y))
        names = np.concatenate([self.names, grown._names_in(x[rows])])
        grown = replace(grown, names=names[~_index(names).duplicated()])
        _refuse_strays(grown, rows, np.r_[self.x, x[rows]])
        series, period = (own[rows] for own in grown.locate(x))
        if len(early := rows[period < 0]):
            raise InputError(
                f"The time in row {early[0] + 1:,} is before the model's history begins. Fit again."
            )
        found = {"series": series, "period": period, "time": x[rows, self.axis], "y": y[rows]}
        _refuse_repeats(grown, pd.DataFrame(found, rows))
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
        """Periods as the user writes them."""
        return self.written(self.calendar.times(periods))

    def written(self, times: np.ndarray) -> pd.Index:
        """Times as the user writes them: numbers, codes such as 202001, or dates in their own zone."""
        column = self.schema.column(str(self.schema.time))
        if isinstance(column, DateColumn) and column.style.pattern:
            codes = write_periods(stamps_of(times), column.style.pattern)
            return pd.to_numeric(codes) if self.time_type == "numbers" else codes
        if column.kind in ("date", "duration", "clock"):
            found = pd.Index(column.decode(times[:, None]))
            return found.astype(self.time_type) if self.time_type.startswith("period") else found
        whole = not ((times % 1).any() or self.calendar.step % 1)
        return pd.Index(times.astype(np.int64) if whole else times.round(9))

    def named(self, series: np.ndarray) -> pd.DataFrame:
        """The columns that name these series."""
        codes = self.names[series].astype(np.float64)
        cells = {key: self.schema.column(key).decode(codes[:, [k]]) for k, key in enumerate(self.keys)}
        return pd.DataFrame(cells, index=pd.RangeIndex(len(series)))


def time_pattern(name: str, cells: Values) -> str:
    """The pattern of a time column that is written in codes, such as 202001; otherwise ""."""
    if cells.dtype.kind not in "iufOU" or isinstance(cells.dtype, pd.PeriodDtype):
        return ""
    texts = as_text(name, pd.Series(cells).dropna().unique()[:_SAMPLED_TIMES])
    return pattern_of(pd.Index(texts.to_pylist(), str).str.strip(), name)


def coded_dates(name: str, cells: Values, pattern: str) -> np.ndarray:
    """The dates that a time column's codes stand for. A cell that breaks the `pattern` is refused."""
    with one_warning(silent=True):
        found = read_values({name: cells}, {name: Style("date", pattern=pattern)}, Context())[name]
    if len(rows := found.strays):
        [like] = write_periods(pd.DatetimeIndex(found.values).dropna()[:1], pattern)
        raise InputError(
            f"The time column {quote(name)} holds periods such as {quote(like)}, but row {rows[0] + 1:,} has "
            f"{quote(cells[rows[0]])}, which is no such period. Correct it, or leave the row out."
        )
    return found.values


def _plain(column: Column, *, key: bool) -> Column:
    """A column without payloads. A constant `key` becomes a category, since new series may be added."""
    if not any(it.payload for it in column.features()) and (column.features() or not key):
        return column
    if key or isinstance(column, CategoryColumn):
        return CategoryColumn(name=column.name, kind="category", labels=getattr(column, "labels", ()))
    return Column(name=column.name, kind="ignored", note="left out: a forecaster reads no text or vector")


def _index(names: np.ndarray) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([np.zeros(len(names), np.int64), *names.T])


def _refuse_strays(history: History, rows: np.ndarray, x: np.ndarray) -> None:
    """Refuse a few times far from the rest, as a mistyped year gives. The new `rows` are the last of `x`.

    Forecasts start after the latest time, so a shorter gap is enough if few of the series have crossed it.
    """
    times, series = x[:, history.axis], _index(history._names_in(x)).factorize()[0]
    gaps = np.diff(known := np.unique(times))
    if not (few := min(_FEW_TIMES, len(gaps) // 3)):
        return
    inner = gaps[few:-few]
    long = max(_LONG_GAP * np.median(inner), 2 * inner.max())
    very_long = max(long, min(_NEARLY_A_YEAR, inner.sum()) if history.calendar.dates else inner.sum() / 4)
    first, last = known[0], known[-1]
    for k in range(few):
        if gaps[k] > very_long:
            first = known[k + 1]
        crossed = len(np.unique(series[times >= known[-1 - k]])) / (series.max() + 1)
        if gaps[-1 - k] > (very_long if crossed > 0.5 else long):
            last = known[-2 - k]
    new = times[len(times) - len(rows) :]
    if len(far := np.flatnonzero((new < first) | (new > last))):
        stray, start, end = map(quote, history.written(np.array([new[far[0]], first, last])).astype(str))
        raise InputError(
            f"The {quote(history.schema.time)} of row {rows[far[0]] + 1:,}, {stray}, lies far from the other "
            f"times, which run from {start} to {end}. Correct it, or leave the row out."
        )


def _refuse_repeats(history: History, rows: pd.DataFrame) -> None:
    """Refuse two different values for one series and period. An exact duplicate is harmless."""
    times = rows.pop("time").to_numpy()
    offset = (history.calendar.local(times) - times).round(4)  # Tells apart the hours that a clock repeats.
    distinct = rows.assign(offset=offset).drop_duplicates()
    if len(clashes := distinct[distinct.duplicated(["series", "period", "offset"])]):
        series, period = (clashes[name].to_numpy()[:1] for name in ("series", "period"))
        first = rows.index[(rows["series"] == series[0]) & (rows["period"] == period[0])][0]
        name = listing(history.named(series).to_numpy()[0].tolist())
        whose = f"The series {name}" if history.keys else "The table"
        raise InputError(
            f"{whose} has two values for {quote(history.when(period).astype(str)[0])}, in row "
            f"{first + 1:,} and row {clashes.index[0] + 1:,}: the series and date pair is repeated. Name "
            "every column that tells the series apart in series= (--series), or total or average such rows."
        )
