"""Reading dates, times of day and durations as people write them.

pandas does the arithmetic. It would also read ``1.2.10`` as a date and ``12`` as a duration, so the patterns
here first say which cells count.
"""

import datetime
import re
import zoneinfo
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernwright.data.parsing.cells import MONTH_NAMES, Parsed, Style, tidy_values, try_cast, unread
from kernwright.data.parsing.periods import read_periods

DAY = 86_400_000_000  # In microseconds.
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAYS = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?" + day, re.ASCII)
    for day in (
        r"(?P<year>(?:[1-9]\d{3}|0001))(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>[1-9]\d{3})(?:-(?=\d\d$)|年(?=.*日))(?P<month>\d\d?)(?:月(?P<day>\d\d?)日)?",
        # The day and the month may swap. A short year needs them padded, or version 1.2.10 would be a date.
        rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(?P<month>\d\d?)(?P<swap>[-/.])(?P<day>\d\d?)(?P=swap){_YEAR}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{{3,9}})[.,]?[- /]?{_YEAR}",
        rf"(?P<month>[a-z]{{3,9}})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?(?:, ?|[- ]){_YEAR}",
        r"(?P<month>[a-z]{3,9})\.?[- ](?P<year>[1-9]\d{3})",
    )
]
_MINUTES = r":[0-5]\d(?::(?:[0-5]\d|60)(?:\.\d+)?)?"
_CLOCK = rf"(?P<clock>(?:[01]?\d|2[0-4]){_MINUTES}) ?(?:(?P<half>[ap])\.?m\.?)?"
_ZONE = r" ?(?P<zone>(?:z|utc|gmt)?(?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)?)"
_AMOUNT = r"\d[\d.]* ?(?:{}),? ?"
_DURATION = (
    rf"^-?(?:(?:{_AMOUNT.format('w|d|days?')})*(?:\+?\d+{_MINUTES}|"
    rf"(?:{_AMOUNT.format('h|hr|hours?|m|min|[mun]?s|sec')})*)|p(?:\d+d)?(?:t(?:\d[\d.]*[hms])+)?)$"
)
# Many zones share their offsets and clock changes. These are tried before the rest.
_USUAL_ZONES = "Europe/London Europe/Berlin Europe/Athens Australia/Sydney Pacific/Auckland America/New_York"
_USUAL_ZONES += " America/Chicago America/Denver America/Los_Angeles"
_YEARS_AHEAD = 10


def parse_dates(cells: pa.Array, style: Style) -> Parsed:
    """Read a column as dates. The `style` settles how ``01/02/24`` starts, and its century."""
    if style.pattern:
        texts, rows = _distinct(cells)
        starts = read_periods(pd.Index(texts.to_pylist(), str), style.pattern)[rows]
        if not np.isnat(starts).all():  # Plain dates will do in place of the codes.
            return Parsed(style, starts, unread(tidy_values(cells), starts))
    if (stamps := try_cast(cells, pa.timestamp("us"))) is not None:
        return Parsed(replace(style, unit=""), stamps)  # ISO 8601 without a zone, which Arrow reads fastest.
    if style.unit and (stamps := try_cast(cells, pa.timestamp("us", "UTC"))) is not None:
        return Parsed(style, stamps)
    texts, rows = _distinct(cells)
    parts = _extract(texts, rf"(?P<day>.*?)(?:(?:t|,? +){_CLOCK}{_ZONE})?")
    days = _parse_days(parts["day"], style)
    clock = np.where(_filled(parts["clock"]), _time_of_day(parts), np.timedelta64(0, "us"))
    hours, minutes = (pc.utf8_rpad(parts[name], 2, "0") for name in ("hours", "minutes"))
    offset = _spans(pc.binary_join_element_wise(hours, minutes, pa.scalar(":", hours.type)))
    values, found = days.values + clock - offset, replace(days.style, unit="")
    if (zoned := _filled(parts["zone"]) & ~np.isnat(values)).any():
        found = replace(found, unit="UTC", zone=style.zone or _zone_with(values[zoned], offset[zoned]))
        values = np.where(zoned, values, from_local(values, found.zone))
    ambiguous = None if days.ambiguous is None else int((rows == days.ambiguous).argmax())
    strays = np.flatnonzero((_filled(texts) & np.isnat(values))[rows])
    return Parsed(found, values[rows], strays, days.proven, ambiguous)


def parse_clock(cells: pa.Array, style: Style) -> Parsed:
    """Read a column of times of day, such as ``13:30`` or ``1:30 PM``, as hours."""
    texts, rows = _distinct(cells)
    hours = _time_of_day(_extract(texts, _CLOCK))[rows] / np.timedelta64(1, "h")
    return Parsed(style, hours, unread(tidy_values(cells), hours))


def parse_durations(cells: pa.Array, style: Style) -> Parsed:
    """Read cells such as ``1 days 04:48:19``, ``37:05``, ``1h 30min`` or ``PT90M`` as seconds.

    `read_table` gives times of day as durations, so ``1:30 PM`` reads as one too.
    """
    texts, rows = _distinct(cells)
    short = pc.replace_substring_regex(texts, r"(hr|min|sec)(?:ute|ond)?s?", r"\1")
    short = pc.if_else(pc.match_substring_regex(short, _DURATION), short, "")
    # pandas wants days, weeks and ISO 8601 in capitals.
    lettered = pc.replace_substring(pc.replace_substring_regex(short, r"d(ays?)?", "D"), "w", "W")
    spans = _spans(pc.if_else(pc.match_substring(short, "p"), pc.ascii_upper(short), lettered))
    spans = np.where(np.isnat(spans), _time_of_day(_extract(texts, _CLOCK)), spans)
    seconds = spans[rows] / np.timedelta64(1, "s")
    return Parsed(style, seconds, unread(tidy_values(cells), seconds))


def days_since_1970(stamps: np.ndarray) -> np.ndarray:
    """Dates as days, NaN where missing."""
    return np.where(np.isnat(stamps), np.nan, stamps.view(np.int64) / DAY)


def stamps_of(days: np.ndarray) -> pd.DatetimeIndex:
    """The inverse. A float of days is good to about a microsecond, so milliseconds come back exactly."""
    return pd.DatetimeIndex(np.round(days * (DAY / 1000)).astype("M8[ms]").astype("M8[us]"))


def with_zone(stamps: pd.DatetimeIndex, style: Style) -> pd.DatetimeIndex:
    """Dates in the time zone that their column has, if any. They are then given in UTC."""
    return stamps.tz_localize("UTC").tz_convert(style.zone or "UTC") if style.unit else stamps


def to_local(stamps: np.ndarray, zone: str) -> np.ndarray:
    """What the clock of a time zone shows at some times in UTC."""
    if not zone:
        return stamps
    near = pd.DatetimeIndex(_in_range(stamps))
    return stamps + (near.tz_localize("UTC").tz_convert(zone).tz_localize(None) - near).to_numpy("m8[us]")


def from_local(stamps: np.ndarray, zone: str) -> np.ndarray:
    """The inverse of `to_local`. An hour that a clock change repeats is taken as its first occurrence."""
    if not zone:
        return stamps
    near = pd.DatetimeIndex(_in_range(stamps))
    zoned = near.tz_localize(zone, ambiguous=np.ones(len(near), bool), nonexistent="shift_forward")
    return stamps + (zoned.tz_convert(None) - near).to_numpy("m8[us]")


def _in_range(stamps: np.ndarray) -> np.ndarray:
    """A placeholder such as 9999-12-31 would overflow when pandas moves it to another zone."""
    return stamps.clip(np.datetime64("1700-01-01"), np.datetime64("2200-01-01"))


def _zone_with(stamps: np.ndarray, offsets: np.ndarray) -> str:
    """A time zone that has these offsets at these times in UTC, or "" if they are UTC's or of many places."""
    if len(seen := pd.unique(offsets)) == 1:
        minutes = int(seen[0] / np.timedelta64(1, "m"))
        return "{}{:02}:{:02}".format("+-"[minutes < 0], *divmod(abs(minutes), 60)) if minutes else ""
    if np.ptp(seen) <= np.timedelta64(2, "h"):
        others = sorted(zone for zone in zoneinfo.available_timezones() if "/" in zone)
        for zone in (*_USUAL_ZONES.split(), *others):
            if all((to_local(stamps[:n], zone) - stamps[:n] == offsets[:n]).all() for n in (64, None)):
                return zone
    return ""


def _distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells, in lower case with plain spaces and decimal points, and each row's index."""
    coded = cells.dictionary_encode(null_encoding="encode")
    texts = pc.replace_substring_regex(pc.ascii_lower(tidy_values(coded.dictionary)), r"[\t\p{Z}]", " ")
    texts = pc.replace_substring_regex(texts, r"(:\d\d:\d\d),(\d)|(\d),(\d+ ?s)", r"\1\3.\2\4")
    return texts.fill_null(""), coded.indices.to_numpy()


def _extract(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group of a pattern that matches whole cells; empty where it does not."""
    groups = pc.extract_regex(texts, f"^{pattern}$")
    return {field.name: part.fill_null("") for field, part in zip(groups.type, groups.flatten(), strict=True)}


def _filled(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(texts).to_numpy() > 0


def _spans(texts: pa.Array) -> np.ndarray:
    """Durations, by pandas, which needs the seconds after hours and minutes."""
    coded = texts.dictionary_encode()
    whole = pc.replace_substring_regex(coded.dictionary, r"^[^:]*:\d\d$", r"\0:00").to_numpy(False)
    return pd.to_timedelta(whole, errors="coerce").to_numpy().astype("m8[us]")[coded.indices.to_numpy()]


def _time_of_day(parts: dict[str, pa.Array]) -> np.ndarray:
    spans, hour = _spans(parts["clock"]), np.timedelta64(1, "h")
    late = pc.equal(parts["half"], "p").to_numpy(False)
    halved = np.where(spans < 13 * hour, spans - 12 * hour * (spans >= 12 * hour), np.timedelta64("NaT"))
    return np.where(_filled(parts["half"]), halved + 12 * hour * late, spans)


def _day_fields(text: str) -> tuple[int, int, int, bool, str]:
    """A date's year, month and day, whether the year is short, and its mark if the other two may swap."""
    for pattern in _DAYS:
        if (match := pattern.fullmatch(text)) and (match["month"].isdigit() or match["month"] in MONTH_NAMES):
            year, month = match.group("year", "month")
            day, swap = match.groupdict().get("day"), match.groupdict().get("swap", "")
            return int(year), MONTH_NAMES.get(month) or int(month), int(day or 1), len(year) == 2, swap
    return 0, 0, 0, False, ""


def _parse_days(texts: pa.Array, style: Style) -> Parsed:
    coded = texts.dictionary_encode()
    fields = [*map(_day_fields, coded.dictionary.to_pylist()), _day_fields("")]
    year, month, day, short, swap = map(np.array, zip(*fields, strict=True))
    last_year = style.last_year or (_last_year(np.unique(year[short])) if short.any() else None)
    year = np.where(short, (last_year or 0) - ((last_year or 0) - year) % 100, year)

    def dates(month: np.ndarray, day: np.ndarray) -> np.ndarray:
        iso = [f"{y:04}-{m}-{d}" for y, m, d in zip(year.tolist(), month.tolist(), day.tolist(), strict=True)]
        return pd.to_datetime(iso, format="%Y-%m-%d", errors="coerce").to_numpy().astype("M8[us]")

    written, swapped = dates(month, day), dates(day * (swap != ""), month)
    no_month, no_day = np.isnat(written), np.isnat(swapped)
    only = {"day": no_month & ~no_day, "month": no_day & ~no_month & (swap != "")}
    # The countries that write dates with dots put the day first.
    proven = {order for order, rows in only.items() if rows.any()} or ({"day"} if "." in swap else set())
    order = next(iter(proven)) if len(proven) == 1 else style.convention
    codes = coded.indices.to_numpy()
    two_way = np.flatnonzero((~no_month & ~no_day & (month != day))[codes])
    return Parsed(
        replace(style, convention=order if proven or len(two_way) else "", last_year=last_year),
        np.where(no_month | (~no_day & (order == "day")), swapped, written)[codes],
        proven=frozenset(proven),
        ambiguous=int(two_way[0]) if len(two_way) and not order else None,
    )


def _last_year(short: np.ndarray) -> int:
    """The latest year that two digits stand for in a column that holds these distinct `short` years.

    The century breaks in a run of years that no date falls in, so that neighbours stay together. A run that
    leaves no date over ten years ahead is preferred. If there is no run, the century breaks at this year.
    """
    now = datetime.date.today().year
    for ends, least in ((np.arange(now + _YEARS_AHEAD, 1998, -1), 3), (np.arange(now, 2099), 15)):
        before, after = ((ends - short[:, None]) % 100).min(0), ((short[:, None] - ends - 1) % 100).min(0)
        if (run := (before + after).clip(max=15)).max() >= least:
            best = run.argmax()
            return int(ends[best] + (after[best] - before[best]) // 2)  # Its middle leaves room for new rows.
    return now
