"""Deciding, from its cells and its name, what to do with a column. No label is looked at."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from kernwright.data.columns.kinds import CategoryColumn, Column, DateColumn, NumberColumn, cycle
from kernwright.data.columns.levels import COMMON, Label, as_label, count_levels
from kernwright.data.columns.texts import SpelledColumn, TextColumn, common_words, is_prose, is_spelled_out
from kernwright.data.names import listing, name_key, quote
from kernwright.data.parsing.cells import Style, Values
from kernwright.data.parsing.dates import days_since_1970, to_local
from kernwright.data.parsing.numbers import FEW_VALUES, UNIT, units_in
from kernwright.errors import InputError, warn

_THINGS = "account|case|client|customer|employee|item|loan|order|passenger|patient|product|record|row|user"
_ID_NAME = re.compile(rf"(^|\W|{_THINGS})(id|uuid|guid)$|^id\W")
_CAMEL_CASE_ID = re.compile(r"[a-z]I[dD]$")
_COUNTER_NAME = re.compile(
    rf"unnamed: \d+|index|#|no\.?|row ?(names)?|({_THINGS}|serial) ?(number|num|no\.?)"
)
_POSTCODE_NAME = re.compile(r"(^|\W)(zip|zip ?code|post(al)? ?code|plz)$")
_ENOUGH_ROWS = 20  # With fewer, all values can differ by chance.
_UNIT_SAMPLE = 5_000
_SLIPS = "case, spacing or a full stop (--exact, or the category dtype, keeps them apart)"
_MOST_PLACEHOLDERS = 4
# The end of the year 9999 as a number: a year, a month, a day, a spreadsheet's serial day and Unix seconds.
_NEVER = (9999, 999912, 99991231, 2958465, 253402214400)
_CONSTANT = "left out: every row has the same value"
_MEASURES = {"duration": "in seconds", "clock": "as hours since midnight"}


def infer_values(name: str, cells: Values, values: np.ndarray, style: Style, *, is_time: bool) -> Column:
    """Fit a column whose `cells` were read as these numbers or dates."""
    gaps = np.isnan(values)
    known = values[~gaps] if gaps.any() else values
    missing = len(gaps) - len(known)
    if not len(known):
        return Column(name=name, kind="empty", note="left out: every value is missing", style=style)
    # One value plus missing cells is a tick box: missingness carries the information.
    if known.min() == (largest := known.max()) and not missing:
        only = None if style.kind == "date" else float(largest)
        return Column(name=name, kind="constant", note=_CONSTANT, style=style, only=only)
    if style.kind == "date":
        return _with_gaps(_infer_dates(name, known, style, is_time=is_time), missing, len(gaps))
    if style.kind == "number" and not is_time and (coded := _infer_code(name, cells, known)):
        return coded
    if not is_time and largest in _NEVER and 0 < known[known < largest].max(initial=0) < largest / 4:
        return infer_special(name, values, style, (float(largest),))
    measure = f"in {style.unit}" if style.unit else _MEASURES.get(style.kind, "")
    note, role = (_join("orders the rows", measure), "trend") if is_time else (measure, "value")
    column = NumberColumn(name=name, kind=style.kind, note=note, style=style, role=role)
    return _with_gaps(column, missing, len(gaps))


def infer_special(name: str, values: np.ndarray, style: Style, codes: tuple[float, ...]) -> Column:
    """Fit a column of numbers in which the `codes` stand for something else."""
    counts = ", ".join(f"{code:.15g} in {(values == code).sum():,}" for code in codes)
    note = f"special codes: {counts} rows"
    column = NumberColumn(name=name, kind="number", note=note, style=style, special=codes)
    return _with_gaps(column, int(np.isnan(values).sum()), len(values))


def infer_words(name: str, values: Values, *, categorical: bool) -> Column:
    """Fit a column of labels or text. If `categorical`, the user has said that it is a category."""
    levels, merged = count_levels(name, values)
    filled = levels.total()
    if not levels:
        return Column(name=name, kind="empty", note="left out: every value is missing")
    if len(levels) == 1 and filled == len(values):
        return Column(name=name, kind="constant", note=_CONSTANT, only=next(iter(levels)))
    with_gaps = partial(_with_gaps, missing=len(values) - filled, rows=len(values))
    if isinstance(values, pd.Categorical) and values.ordered and not categorical:
        ranks = tuple(as_label(name, cell) for cell in values.categories.tolist())
        note = f"{len(ranks):,} levels, by rank"
        return with_gaps(CategoryColumn(name=name, kind="ordered", note=note, labels=ranks, ordered=True))
    if not categorical and not isinstance(values, pd.Categorical):
        check_mixed_units(name, list(levels), filled, "--categorical (categorical= in Python)")
    if not categorical and filled >= _ENOUGH_ROWS and len(levels) > filled / 2:
        if is_prose(levels):
            note, words = "read by its words", common_words(levels)
            return with_gaps(TextColumn(name=name, kind="text", note=note, words=words, whole=True))
        if len(levels) >= 0.98 * filled:
            return Column(name=name, kind="identifier", note="left out: nearly every row has its own value")
    labels = tuple(label for label, _ in levels.most_common())
    size = f"{len(labels):,} levels" if len(labels) > 1 else f"{quote(labels[0], 20)} or missing"
    spelled = not categorical and is_spelled_out(levels)
    size += ", also read by their words" if spelled else ""
    note = _join(size, f"{merged:,} merged as slips of {_SLIPS}" if merged else "")
    # New ids are expected. Otherwise a few rows may hold levels that were too rare to be seen in training.
    by_chance = 0.15 if min(levels.values()) < COMMON else min(0.15, max(0.015, 10 / len(values)))
    usual_new = 1.0 if _names_things(name) else by_chance
    kind = SpelledColumn if spelled else CategoryColumn
    return with_gaps(kind(name=name, kind="category", note=note, labels=labels, usual_new=usual_new))


def check_mixed_units(name: str, labels: list[Label], rows: int, option: str) -> None:
    """Refuse distinct `labels` that are really amounts in several units, such as 1.2 GB and 500 MB.

    Whole numbers with unknown suffixes may be codes, such as the seats 12A and 7F, so those get a warning.
    """
    if len(labels) <= max(FEW_VALUES, min(rows / 2, 50)):
        return
    texts = [str(label).strip() for label in labels[:_UNIT_SAMPLE]]
    common = dict(units_in(pa.array(texts, pa.large_string())).most_common(6))
    units = [unit for unit in common if unit]
    if sum(common.values()) < 0.9 * len(texts) or sum(map(common.__getitem__, units)) < 0.1 * len(texts):
        return
    message = (
        f"Column {quote(name)} holds numbers with the suffixes {listing(units)}. If they are amounts, write "
        f"them all in one unit. If they are labels, say so with {option}."
    )
    if sum(map(bool, map(UNIT.fullmatch, units))) > len(units) / 2 or re.search(r"\d[.,]\d", " ".join(texts)):
        raise InputError(message)
    if len(labels) > rows / 2:
        warn(message)


def _with_gaps(column: Column, missing: int, rows: int) -> Column:
    if not missing:
        return column
    return replace(column, note=_join(column.note, f"{missing:,} missing"), often_missing=missing > rows / 2)


def _infer_dates(name: str, stamps: np.ndarray, style: Style, *, is_time: bool) -> Column:
    days = stamps.astype("M8[D]").view(np.int64)
    placeholders = () if is_time else _placeholders(days)
    real = stamps[~np.isin(days, placeholders)]
    cycles = _supported_cycles(to_local(real, style.zone))
    if style.last_year is None:  # The years were written in full. New ones with two digits are near them.
        style = replace(style, last_year=int(1970 + np.median(days_since_1970(real)) / 365.25 + 50))
    parts = dict.fromkeys("time of year" if part.startswith("year") else part for part in cycles)
    note = _join(
        ", ".join(["trend", *parts]),
        f"{style.convention} first" if style.convention else "",
        f"in {style.zone or 'UTC'}" if style.unit else "",
        *(f"{day} is a placeholder" for day in np.array(placeholders, "M8[D]")),
    )
    return DateColumn(name=name, note=note, style=style, cycles=cycles, placeholders=placeholders)


def _placeholders(days: np.ndarray) -> tuple[int, ...]:
    """Sentinel dates for "none" or "never": far outside the others, and repeated or a millennium off."""
    distinct, counts = np.unique(days, return_counts=True)
    if len(distinct) <= _MOST_PLACEHOLDERS:
        return ()
    low, high = distinct[len(distinct) // 4], distinct[-1 - len(distinct) // 4]
    years_away = np.maximum(low - distinct, distinct - high) / 365
    far = (years_away > max(10, 4 * (high - low) / 365)) & ((counts >= 3) | (years_away > 1000))
    return tuple(distinct[far].tolist()) if far.sum() <= _MOST_PLACEHOLDERS else ()


def _join(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _names_things(name: str) -> bool:
    return bool(_ID_NAME.search(name_key(name)) or _CAMEL_CASE_ID.search(name))


def _infer_code(name: str, values: Values, known: np.ndarray) -> Column | None:
    """Detect integer ids and codes. Only the column's name can tell: 1, 2, 3… may be a real input."""
    if known[0] % 1 or (known != np.round(known)).any():
        return None
    key, names_things = name_key(name), _names_things(name)
    counts_rows = _COUNTER_NAME.fullmatch(key)
    if not (names_things or counts_rows or _POSTCODE_NAME.search(key)):
        return None
    share = len(pd.unique(known)) / len(known)
    if (names_things and share >= 0.9) or (counts_rows and share == 1):
        return Column(name=name, kind="identifier", note="left out: it numbers the rows; rename it to use it")
    return None if counts_rows else infer_words(name, values, categorical=True)


def _supported_cycles(stamps: np.ndarray) -> tuple[str, ...]:
    """The calendar cycles that vary, and repeat often enough to be told from the trend."""
    days = days_since_1970(stamps)
    span = np.ptp(days)
    cycles = []
    for part, least_span, least_values in (("hour", 2, 2), ("weekday", 14, 2), ("day of month", 360, 8)):
        if span >= least_span and len(pd.unique(cycle(part, stamps))) >= least_values:
            cycles.append(part)
    # The first of each month falls on every weekday, and that means nothing.
    if "weekday" in cycles and np.median(np.diff(np.sort(pd.unique(np.floor(days))))) >= 28:
        cycles.remove("weekday")
    if span >= 360 and len(pd.unique(stamps.astype("M8[M]").view(np.int64) % 12)) > 1:
        cycles += ["year sin", "year cos"]
    return tuple(cycles)
