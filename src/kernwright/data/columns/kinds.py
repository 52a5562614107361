"""The kinds of fitted column. Each turns its cells into features, and features back into cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from kernwright.data.columns.levels import UNSEEN, Label, LevelIndex, count_levels
from kernwright.data.names import quote
from kernwright.data.parsing.cells import Style, Values
from kernwright.data.parsing.dates import DAY, days_since_1970, stamps_of, to_local, with_zone
from kernwright.errors import warn

_YEAR = 365.2425  # In days.
_PAST_THE_CALENDAR = 2_932_897  # The day after 9999-12-31.
_ENOUGH_ROWS = 20  # With fewer, a column can be empty by chance.
_MANY_LEVELS = 20  # With more, as of towns or customers, new ones are ordinary.


def stand_in(label: Label, position: int) -> Label:
    """A placeholder for a redacted level or word, so that the others keep their codes."""
    return f"(withheld {position})" if isinstance(label, str) else -1e15 - position


@dataclass(frozen=True)
class Feature:
    """One encoded column.

    Attributes
    ----------
    name, column
        Its own name, and that of the user's column it came from.
    levels
        0 for a number, else the count of categories.
    role
        "value", "trend" (a date's or the time column's), "cycle" (a date's), "text", or "special"
        (1 where a column holds one of its special codes or placeholder dates, and else 0). "words",
        "vector" and "sparse" are the key of a payload: see `payloads.py`.
    unit
        "days" for a date's trend.
    """

    name: str
    column: str
    levels: int = 0
    role: str = "value"
    unit: str = ""

    @property
    def payload(self) -> bool:
        """Whether its values are the keys of payloads."""
        return self.role in ("words", "vector", "sparse")


@dataclass(frozen=True, kw_only=True)
class Column:
    """A column that gives no feature, and the base of those that do.

    `kind` and `note` tell the user what was done. A column with a `style` is parsed as that before
    `encode` sees it; one without gets the cells as they came.
    """

    tag: ClassVar[str] = "unused"
    name: str
    kind: str
    note: str = ""
    style: Style | None = None
    often_missing: bool = False  # Whether most training rows had no value, so that a new table may have none.
    only: Label | None = None  # The one number or label of a constant column.

    def features(self) -> list[Feature]:
        return []

    def encode(self, values: Values) -> list[np.ndarray]:
        """One array per feature."""
        return []

    def decode(self, block: np.ndarray) -> Values:
        """The cells that this column's features, (n, features), stand for."""
        return np.full(len(block), np.nan)

    def counts(self, block: np.ndarray) -> np.ndarray:
        """For each value that the column names, such as a level or a word, how many encoded rows hold it."""
        return np.zeros(0)

    def withholding(self, marked: np.ndarray, block: np.ndarray, *, trim: bool) -> "Column":
        """This column with the `marked` ones of those values redacted. `block` is recoded in place.

        With `trim`, trailing redacted levels are dropped, and unseen levels no longer draw a warning.
        """
        return self

    def without_payload(self) -> "Column":
        """This column, giving only those of its features that are plain numbers."""
        return self

    def warn_of_surprise(
        self, name: str, cells: Values, written: Style | None, place: Callable[[int], str]
    ) -> bool:
        """Warn if a new table's cells, `written` in some style, are unlike those in training. Say if so."""
        if surprise := self._surprise(cells, written.unit if written else "", place):
            warn(f"Column {quote(name)} {surprise}")
        return bool(surprise)

    def _surprise(self, cells: Values, unit: str, place: Callable[[int], str]) -> str:
        if len(cells) >= _ENOUGH_ROWS and pd.isna(cells[:_ENOUGH_ROWS]).all() and pd.isna(cells).all():
            return "" if self.often_missing else "has no value in any row, so the predictions do without it."
        # A spreadsheet shows 12% and stores 0.12, so one table saved in two ways differs a hundredfold.
        learned = self.style.unit if self.style else ""
        if unit == "%" and not learned:
            return "has percent signs, but in training it had none. 12% is read as 12, not as 0.12."
        if learned == "%" and not unit and 0 < np.nanmax(np.abs(np.asarray(cells, float)), initial=0) < 1:
            return "had percent signs in training, and now looks like fractions. 0.12 is read as 0.12%."
        return ""


@dataclass(frozen=True, kw_only=True)
class NumberColumn(Column):
    """A number, a boolean, a duration in seconds or a time of day in hours.

    A row that holds one of the `special` codes has no number, and a 1 in that code's indicator. A last
    indicator marks the rows that are really missing.
    """

    tag: ClassVar[str] = "number"
    role: str = "value"
    special: tuple[float, ...] = ()

    def features(self) -> list[Feature]:
        states = [*(f"is {code:.15g}" for code in self.special), "is missing"] if self.special else []
        flags = [Feature(f"{self.name} ({state})", self.name, role="special") for state in states]
        return [Feature(self.name, self.name, role=self.role), *flags]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        if not self.special:
            return [values]
        flags = [values == code for code in self.special]
        return [np.where(np.any(flags, axis=0), np.nan, values), *flags, np.isnan(values)]

    def decode(self, block: np.ndarray) -> Values:
        values = block[:, 0]
        for position, code in enumerate(self.special, 1):
            values = np.where(block[:, position] >= 0.5, code, values)
        if self.kind == "boolean":
            return pd.arrays.BooleanArray(values >= 0.5, np.isnan(values))
        if self.kind == "duration":
            return pd.to_timedelta(values, unit="s")
        if self.kind == "clock":
            return pd.to_datetime(np.round(values * 3600), unit="s").time
        return values


def cycle(part: str, stamps: np.ndarray) -> np.ndarray:
    """One cyclic part of some dates, NaN where missing."""
    days, within = np.divmod(stamps.view(np.int64), DAY)
    if part == "hour":
        values = within / (DAY / 24)
    elif part == "weekday":
        values = (days + 3) % 7  # 1970 began on a Thursday, and Monday is 0.
    elif part == "day of month":
        values = days - stamps.astype("M8[M]").astype("M8[D]").view(np.int64) + 1
    else:
        values = {"year sin": np.sin, "year cos": np.cos}[part](2 * np.pi * (days % _YEAR) / _YEAR)
    return np.where(np.isnat(stamps), np.nan, values)


@dataclass(frozen=True, kw_only=True)
class DateColumn(Column):
    """A date, as a trend (days since 1970 in UTC) and the `cycles` of its local clock and calendar.

    A row that holds one of the `placeholders`, such as 9999-12-31, has no date, and a 1 in its indicator.
    """

    tag: ClassVar[str] = "date"
    kind: str = "date"
    style: Style
    cycles: tuple[str, ...] = ()
    placeholders: tuple[int, ...] = ()  # In days since 1970.

    @property
    def zone(self) -> str:
        """The time zone of the cycles' clock. It is "" for UTC, and for dates without a zone."""
        return self.style.zone

    def features(self) -> list[Feature]:
        cycles = [Feature(f"{self.name} ({part})", self.name, role="cycle") for part in self.cycles]
        days = np.array(self.placeholders, "M8[D]")
        flags = [Feature(f"{self.name} (is {day})", self.name, role="special") for day in days]
        return [Feature(self.name, self.name, role="trend", unit="days"), *cycles, *flags]

    def counts(self, block: np.ndarray) -> np.ndarray:
        return block[:, 1 + len(self.cycles) :].sum(0)

    def withholding(self, marked: np.ndarray, block: np.ndarray, *, trim: bool) -> Column:
        days, note = np.array(self.placeholders), self.note
        for day in days[marked].astype("M8[D]"):
            note = note.replace(f"; {day} is a placeholder", "")
        days[marked] = _PAST_THE_CALENDAR + np.flatnonzero(marked)
        block[:, 1 + len(self.cycles) + np.flatnonzero(marked)] = 0
        return replace(self, placeholders=tuple(days.tolist()), note=note)

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        if flags := [values.view(np.int64) // DAY == day for day in self.placeholders]:
            values = np.where(np.any(flags, axis=0), np.datetime64("NaT"), values)
        local = to_local(values, self.zone)
        return [days_since_1970(values), *(cycle(part, local) for part in self.cycles), *flags]

    def decode(self, block: np.ndarray) -> Values:
        days = block[:, 0]
        for position, day in enumerate(self.placeholders, 1 + len(self.cycles)):
            days = np.where(block[:, position] >= 0.5, day, days)
        return with_zone(stamps_of(days), self.style)


@dataclass(frozen=True, kw_only=True)
class CategoryColumn(Column):
    """A category as codes, or an ordered one as a number, its rank."""

    tag: ClassVar[str] = "category"
    labels: tuple[Label, ...]
    ordered: bool = False
    usual_new: float = 0.0  # The share of a new table's rows that may hold unseen levels without a warning.

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.labels)

    def features(self) -> list[Feature]:
        return [Feature(self.name, self.name, levels=0 if self.ordered else len(self.labels))]

    def unseen(self, values: Values) -> np.ndarray:
        """The rows whose cell is neither a known label nor missing."""
        return np.flatnonzero(self._index.codes(self.name, values) == UNSEEN)

    def _surprise(self, cells: Values, unit: str, place: Callable[[int], str]) -> str:
        if len(self.labels) > _MANY_LEVELS or len(rows := self.unseen(cells)) <= self.usual_new * len(cells):
            return super()._surprise(cells, unit, place)
        count = "1 row" if len(rows) == 1 else f"{len(rows):,} of the {len(cells):,} rows"
        first = f"{quote(cells[rows[0]], 30)} on {place(int(rows[0]))}"
        return f"has a category that the model never saw in {count}, first {first}."

    def with_levels(self, values: Values) -> "CategoryColumn":
        """This column, with the levels that only these cells hold after its own."""
        levels, _ = count_levels(self.name, values[self.unseen(values)])
        return replace(self, labels=(*self.labels, *levels))

    def counts(self, block: np.ndarray) -> np.ndarray:
        return np.bincount(block[block[:, 0] >= 0, 0].astype(int), minlength=len(self.labels))

    def withholding(self, marked: np.ndarray, block: np.ndarray, *, trim: bool) -> Column:
        codes = block[:, 0]
        codes[np.isin(codes, np.flatnonzero(marked))] = np.nan if self.ordered else UNSEEN
        labels = tuple(stand_in(label, k) if marked[k] else label for k, label in enumerate(self.labels))
        note = self.note.replace(quote(self.labels[0], 20), "a value") if marked[0] else self.note
        if not trim:
            return replace(self, labels=labels, note=note)
        return replace(
            self,
            labels=labels[: 1 + np.flatnonzero(~marked).max(initial=0)],
            note=f"{note}; {marked.sum():,} too rare to name",
            usual_new=1.0,
            often_missing=bool((codes >= 0).mean() < 0.5),
        )

    def encode(self, values: Values) -> list[np.ndarray]:
        codes = self._index.codes(self.name, values)
        return [np.where(codes == UNSEEN, np.nan, codes) if self.ordered else codes]

    def decode(self, block: np.ndarray) -> Values:
        codes = np.round(block[:, 0])
        if self.ordered:
            codes = codes.clip(0, len(self.labels) - 1)
        known = [self.labels[int(code)] if 0 <= code < len(self.labels) else None for code in codes.tolist()]
        return pd.Series(known, dtype=object).infer_objects().array
