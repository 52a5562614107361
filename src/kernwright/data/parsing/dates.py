"""Reading dates and times of day as people write them."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kernwright.data.parsing.cells import Lookalikes, Parsed, present, shapes, tidy_values, try_cast

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)
}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"\s?(?P<half>[ap]\.?m\.?)?"
)
_ZONE = r"\s?(?P<utc>z|utc|gmt)?(?:(?P<east>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAYS = (
    r"(?P<year>9\d{3})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>9\d{3})-(?P<month>\d\d)",
    r"(?P<year>9\d{3})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
    rf"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark){_YEAR}",
    # A short year needs a padded day and month here, or version 1.2.10 would be a date.
    rf"(?=\d\d\.\d\d|.*\.\d{{4}})(?P<first>\d\d?)(?P<mark>\.)(?P<next>\d\d?)\.{_YEAR}",
    rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-\s/]?(?P<name>[a-z]{{3,9}})[.,]?[-\s/]?{_YEAR}",
    rf"(?P<name>[a-z]{{3,9}})\.?[-\s](?P<day>\d\d?)(?:st|nd|rd|th)?(?:,\s?|[-\s]){_YEAR}",
    r"(?P<name>[a-z]{3,9})\.?[-\s](?P<year>9\d{3})",
)
_MICROSECONDS = 1_000_000


def _compile(pattern: str) -> re.Pattern[str]:
    """Any script's spaces may stand in a date, such as the narrow one before PM, but only ASCII digits."""
    return re.compile(pattern.replace(r"\d", "[0-9]"), re.IGNORECASE)


_DATES = [_compile(rf"{_WEEKDAY}{day}(?:(?:t|,?\s+){_CLOCK}{_ZONE})?") for day in _DAYS]
_TIME_OF_DAY = _compile(_CLOCK)


def parse_dates(cells: pa.Array, convention: str = "") -> Parsed:
    """Read a column as dates. `convention`, "day" or "month", says how ``01/02/2024`` starts.

    Times that carry an offset are moved to UTC, and the column's unit is then "UTC".
    """
    if (stamps := try_cast(cells, pa.timestamp("us"))) is not None:
        return Parsed("date", stamps)  # ISO 8601 without a zone, which Arrow reads ten times faster.
    # Many rows share a day, so each different cell is parsed once.
    coded = cells.dictionary_encode()
    found, codes = _parse_written(coded.dictionary, convention), coded.indices.fill_null(-1).to_numpy()
    return replace(
        found,
        values=np.append(found.values, np.datetime64("NaT", "us"))[codes],
        strays=np.flatnonzero(np.isin(codes, found.strays)),
        doubt=None if found.doubt is None else int((codes == found.doubt).argmax()),
    )


def _parse_written(cells: pa.Array, convention: str) -> Parsed:
    cells = tidy_values(cells)
    forms = [(shape, match) for shape in shapes(cells) if (match := _match(shape.text))]
    shown, two_way = _order_evidence(forms)
    settled = next(iter(shown)) if len(shown) == 1 else convention
    values = np.full(len(cells), np.datetime64("NaT", "us"))
    for shape, match in forms:
        values[shape.rows] = _days(shape, match, settled) + _time_of_day(shape, match) - _offset(shape, match)
    return Parsed(
        "date",
        values,
        strays=np.flatnonzero(present(cells) & np.isnat(values)),
        unit="UTC" if any(match["utc"] or match["east"] for _, match in forms) else "",
        shown=frozenset(shown),
        doubt=min(two_way) if two_way and not settled else None,
        convention=settled if shown or two_way else "",
    )


def parse_clock(cells: pa.Array, convention: str = "") -> Parsed:
    """Read a column of times of day, such as ``13:30`` or ``1:30 PM``, as hours."""
    cells = tidy_values(cells)
    values = np.full(len(cells), np.nan)
    for shape in shapes(cells):
        if match := _TIME_OF_DAY.fullmatch(shape.text):
            values[shape.rows] = _time_of_day(shape, match) / np.timedelta64(1, "h")
    return Parsed("clock", values, strays=np.flatnonzero(present(cells) & np.isnan(values)))


def _match(text: str) -> re.Match[str] | None:
    for pattern in _DATES:
        match = pattern.fullmatch(text)
        if match and match.groupdict().get("name", "jan").lower() in _MONTHS:
            return match
    return None


def _order_evidence(forms: list[tuple[Lookalikes, re.Match[str]]]) -> tuple[set[str], list[int]]:
    """Find what the dates prove about day or month first, and a row per shape that reads both ways."""
    shown, two_way, dotted = set(), [], False
    for shape, match in forms:
        if "first" in match.re.groupindex:
            first, second = shape.integer(match, "first"), shape.integer(match, "next")
            low, high = np.minimum(first, second), np.maximum(first, second)
            proof = (low >= 1) & (low <= 12) & (high > 12) & (high <= 31)
            shown |= {"day" if leads else "month" for leads in np.unique((first > second)[proof])}
            two_way += shape.rows[(low >= 1) & (high <= 12) & (low != high)][:1].tolist()
            dotted |= match["mark"] == "."
    # The countries that write dates with dots put the day first.
    return shown or ({"day"} if dotted else set()), two_way


def _days(shape: Lookalikes, match: re.Match[str], order: str) -> np.ndarray:
    groups = match.re.groupindex
    year = shape.integer(match, "year")
    if len(match["year"]) == 2:
        year += np.where(year < 69, 2000, 1900)  # The POSIX rule.
    if "first" in groups:
        first, second = shape.integer(match, "first"), shape.integer(match, "next")
        day_first = (first > 12) | ((second <= 12) & (order == "day"))
        day, month = np.where(day_first, first, second), np.where(day_first, second, first)
    else:
        day = shape.integer(match, "day") if "day" in groups else np.ones_like(year)
        named = "name" in groups
        month = np.full_like(year, _MONTHS[match["name"].lower()]) if named else shape.integer(match, "month")
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    days[(month < 1) | (month > 12) | (day < 1) | (days >= (months + 1).astype("M8[D]"))] = "NaT"
    return days


def _time_of_day(shape: Lookalikes, match: re.Match[str]) -> np.ndarray:
    hour, minute, second = (shape.integer(match, part) for part in ("hour", "minute", "second"))
    impossible = (hour > (12 if match["half"] else 24)) | (minute > 59) | (second > 60)
    if match["half"]:
        hour = hour % 12 + (12 if match["half"][0] in "pP" else 0)
    fraction = shape.integer(match, "fraction") * 10 ** (6 - len(match["fraction"] or ""))
    times = (((hour * 60 + minute) * 60 + second) * _MICROSECONDS + fraction).astype("m8[us]")
    times[impossible] = "NaT"
    return times


def _offset(shape: Lookalikes, match: re.Match[str]) -> np.ndarray:
    minutes = shape.integer(match, "zone_hour") * 60 + shape.integer(match, "zone_minute")
    return (-minutes if match["east"] == "-" else minutes).astype("m8[m]")
