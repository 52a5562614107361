"""Times that are written as codes: ``202001``, ``2020-W05``, ``Q1 2020``, ``20200131`` or a serial date.

A *pattern* says how. It is a template for a period and its year, such as ``{year}-W{week:02}``; a `strftime`
format; or the name of a count, such as ``serial``. A period stands for its first day.
"""

import re
from functools import cache

import numpy as np
import pandas as pd

from kernwright.data.parsing.cells import MONTH_NAMES

_MONTHS_IN = {"month": 1, "quarter": 3, "half": 6}
# The days in a period, and a day on which one begins. A week belongs to the year that holds most of it, as in
# ISO 8601. The last two divide a year of 364 days, so their dates only keep the order and the spacing.
_DAYS_IN = {
    "week": (7, "2019-12-30"),
    "week_from_sunday": (7, "2019-12-29"),
    "week_of_52": (7, "2019-12-30"),
    "period_of_13": (28, "2019-12-30"),
}
_FORMATS = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%j", "%d%m%Y", "%m%d%Y")
_SHORT_FORMATS = ("%y%m", "%y%m%d", "%b-%y", "%b %y")
# The milliseconds in a unit, the count at the start of 1970, and the counts that are likely to be dates.
_COUNTS = {
    "unix seconds": (1_000, 0, (3e8, 5e9)),
    "unix milliseconds": (1, 0, (3e11, 5e12)),
    "serial": (86_400_000, 25_569, (18_000, 80_000)),
}
_YEAR, _PERIOD = r"(?P<year>(?:1[89]|2[01])\d\d)", rf"(?P<n>\d\d?|{'|'.join(MONTH_NAMES)})"
_NAMES_A_DATE = re.compile(r"date|day|week|month|quarter|serial|stamp|^ds$", re.IGNORECASE)
_EVEN = 0.8  # A two-digit year needs this fraction of evenly spaced times, since Jan-20 could be a day.
_LEAST_READ = 0.7  # The fraction of the distinct cells that a pattern must parse.


def pattern_of(texts: pd.Index, name: str) -> str:
    """The pattern by which a column's distinct cells are most evenly spaced, or "" if they are no codes.

    202012 and 202101 are neighbours as months, and not as weeks or numbers. Where the cells cannot tell, the
    column's `name` and the letters in the cells do, and otherwise they are months.
    """

    def evenness(times: np.ndarray, tolerance: float) -> float:
        gaps = np.diff(np.unique(times[np.isfinite(times)]))
        if len(gaps) + 1 < max(2, _LEAST_READ * len(texts)):
            return 0.0
        return np.isclose(gaps, np.quantile(gaps, 0.5, method="lower"), tolerance, 0).sum() / (len(texts) - 1)

    def score(pattern: str) -> float:
        if not pattern:
            return as_numbers
        return evenness((read_periods(texts, pattern) - np.datetime64(0, "s")) / np.timedelta64(1, "s"), 0.15)

    as_numbers = evenness(_numbers(texts), 1e-3)
    # A plain count can look like a serial date, and a year like a month with a short year.
    counts = [it for it in _COUNTS if it != "serial" or as_numbers < 1 or _NAMES_A_DATE.search(name)]
    best = max([*_templates(texts, name), *_FORMATS, *counts, "", *_SHORT_FORMATS], key=score)
    return best if score(best) > _EVEN * (best in _SHORT_FORMATS) else ""


def read_periods(texts: pd.Index, pattern: str) -> np.ndarray:
    """The time that each text stands for, or NaT."""
    if pattern in _COUNTS:
        unit, epoch, (low, high) = _COUNTS[pattern]
        counts = _numbers(texts)
        seconds = np.where((low <= counts) & (counts <= high), (counts - epoch) * unit / 1000, np.nan)
        return seconds.round().astype("M8[s]").astype("M8[us]")
    if pattern.startswith("%"):
        width = len(pd.Timestamp(0).strftime(pattern))
        padded = texts.where(texts.str.len().isin([width - 1, width])).str.zfill(width)  # Numbers lose a 0.
        stamps = pd.to_datetime(padded, format=pattern, errors="coerce")
        return stamps.where((stamps.year >= 1800) & (stamps.year < 2200)).to_numpy("M8[us]")
    pieces = re.split(r"({.*?})", pattern)
    fields = (_YEAR if it == "{year}" else _PERIOD if "{" in it else re.escape(it) for it in pieces)
    found = texts.str.extract(f"^{''.join(fields)}$", re.IGNORECASE)
    if re.fullmatch(r"{year}\.{\w+:02}", pattern):  # As a number, October's 2020.10 is 2020.1.
        found["n"] = found["n"].str.ljust(2, "0")
    year, number = _numbers(found["year"]), _numbers([MONTH_NAMES.get(str(n).lower(), n) for n in found["n"]])
    years, starts = _periods(_unit(pattern))
    at = years.searchsorted(np.nan_to_num(year)) + np.nan_to_num(number).astype(int) - 1
    return np.where(years[at] == year, starts[at], np.datetime64("NaT"))


def write_periods(stamps: pd.DatetimeIndex, pattern: str) -> pd.Index:
    """The inverse of `read_periods`."""
    if pattern in _COUNTS:
        unit, epoch, _ = _COUNTS[pattern]
        return pd.Index([f"{count:.15g}" for count in stamps.as_unit("ms").asi8 / unit + epoch])
    if pattern.startswith("%"):
        return stamps.strftime(pattern)
    years, starts = _periods(kind := _unit(pattern))
    at = starts.searchsorted(stamps.to_numpy("M8[us]"), "right") - 1
    fields = zip(years[at], at - years.searchsorted(years[at]) + 1, stamps.month_name(), strict=True)
    return pd.Index([pattern.format_map({"year": year, kind: n, "name": name}) for year, n, name in fields])


def _templates(texts: pd.Index, name: str) -> list[str]:
    """The templates of the commonest shape of cell, with the likeliest first."""
    templates = []
    for first, second in ((_YEAR, _PERIOD), (_PERIOD, _YEAR)):
        shape = rf"^(?P<a>[^\d{{}}]*?){first}(?P<b>[^\d{{}}]*?){second}(?P<c>[^\d{{}}]*)$"
        if len(found := texts.str.extract(shape, re.IGNORECASE).dropna()):
            a, b, c = found.value_counts(["a", "b", "c"]).idxmax()  # The text around the numbers.
            n = found["n"]
            padding = ":02" if n.str.startswith("0").any() or (n.str.len() == 2).all() else ""
            hints = f"{a}{b}{c}".lower()
            units = sorted(
                [*_MONTHS_IN, *_DAYS_IN], key=lambda it: (it[0] not in hints, it[:4] not in name.lower())
            )
            fields = [f"{{{unit}{padding}}}" for unit in units]
            if not n.str.isdigit().all():
                fields = ["{name}" if n.str.len().max() > 4 else "{name:.3}"]
            templates += [
                f"{a}{{year}}{b}{it}{c}" if first == _YEAR else f"{a}{it}{b}{{year}}{c}" for it in fields
            ]
    return templates


def _unit(template: str) -> str:
    return next(it for it in re.findall(r"{(\w+)", template) if it != "year").replace("name", "month")


def _numbers(texts: pd.Index | pd.Series | list) -> np.ndarray:
    return pd.to_numeric(np.asarray(texts, object), errors="coerce").astype(np.float64)


@cache
def _periods(unit: str) -> tuple[np.ndarray, np.ndarray]:
    """The year and the first day of every period of one kind, in order."""
    if unit in _MONTHS_IN:
        starts = middles = np.datetime64("1700-01") + np.arange(0, 12 * 8_000, _MONTHS_IN[unit])
    else:
        days, first = _DAYS_IN[unit]
        since = np.arange(-364 * 320, 364 * 1_000, days)
        starts = np.datetime64(first) + since
        middles = np.datetime64("2020") + since // 364 if "_of_" in unit else starts + 3
    return middles.astype("M8[Y]").astype(np.int64) + 1970, starts.astype("M8[us]")
