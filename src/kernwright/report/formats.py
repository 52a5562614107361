"""Numbers and cells as a reader would write them."""

import math
import re
from collections.abc import Iterable
from numbers import Integral, Real
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd

BLANK = "–"
LONGEST_CLASS = 100  # Characters of a class's name.
_MOST_FINER = 14
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def digits_for(value: float, spread: float, least: int) -> int:
    """How many significant digits of `value` show two digits of a difference of `spread`."""
    if not (0 < abs(value) < math.inf and 0 < spread < math.inf):
        return least
    return max(least, min(12, math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2))


def number(value: float | None, digits: int = 3, spread: float = 0) -> str:
    """To `digits` significant digits, or finer to reach the unit and to show a difference of `spread`."""
    if value is None or math.isnan(value):
        return BLANK
    size, digits = abs(value), digits_for(value, spread, digits)
    if size and not 1e-4 <= size < 1e15:
        text = f"{value:.{digits}g}"
    else:
        places = max(0, digits - 1 - math.floor(math.log10(size))) if size else 0
        text = f"{value + 0.0:,.{places}f}"
    return text.replace("-", "−")


def fixed(value: float | None, places: int = 3, *, sign: bool = False) -> str:
    """To a number of decimal places, never as minus zero."""
    if value is None or math.isnan(value):
        return BLANK
    return f"{value:{'+' if sign else ''}z,.{places}f}".replace("-", "−")


def percent(value: float | None, places: int = 0, *, sign: bool = False) -> str:
    """A share as a percentage."""
    return BLANK if value is None or math.isnan(value) else fixed(100 * value, places, sign=sign) + "%"


def cell(value: Any, limit: int = 40, finer: int = 0, spread: float = 0) -> str:
    """A user's value, cut to `limit` characters. `finer` adds digits, as does a small `spread`."""
    if pd.isna(value) is True:
        return BLANK
    if isinstance(value, pd.Timestamp):
        clock = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f"][value != value.normalize() and min(3, 1 + finer)]
        return value.strftime(f"%Y-%m-%d{clock}")
    if isinstance(value, Real) and not isinstance(value, bool | np.bool_ | Integral):
        # Four digits are a year as often as an amount, so thousands separators start at five.
        size = abs(float(value))
        usual = len(f"{size:.0f}") if 1e4 <= size < 1e15 else 5 if size >= 1000 else 4
        digits = digits_for(size, spread if size % 1 else 0, usual + finer)
        plain = f"{value:,.{digits - usual}f}" if 1e4 <= size < 1e15 else f"{value:z.{digits}g}"
        return plain.replace("-", "−")
    return clip(str(value), limit)


def cells(values: Iterable[Any], limit: int = 40) -> list[str]:
    """Values that stand together, with enough digits or letters to tell apart those that differ."""
    values = list(values)
    texts = [BLANK if pd.isna(value) is True else str(value) for value in values]
    words = dict.fromkeys(text for text, value in zip(texts, values, strict=True) if isinstance(value, str))
    names = _told_apart(list(words), limit)
    for finer in range(_MOST_FINER):
        shown = [
            names.get(text) or cell(value, limit, finer) for text, value in zip(texts, values, strict=True)
        ]
        if len(set(shown)) >= len(set(texts)):
            break
    return shown


def class_names(classes: np.ndarray | None) -> list[str]:
    """A model's classes as a page shows them; none for a regression."""
    return [] if classes is None else cells(classes, LONGEST_CLASS)


def evenly(count: int, most: int) -> np.ndarray:
    """The positions of at most `most` of `count` things to show, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _told_apart(texts: list[str], limit: int) -> dict[str, str]:
    """Distinct texts, clipped. Those that begin alike keep a short head, and go on where they differ."""
    alike: dict[str, list[str]] = {}
    for text in texts:
        alike.setdefault(clip(text, limit), []).append(text)
    names: dict[str, str] = {}
    for clipped, group in alike.items():
        shared, head = len(commonprefix(group)), limit // 4  # noqa: RUF071
        if len(group) == 1 or shared <= 2 * head + 1:
            names |= dict.fromkeys(group, clipped)
            continue
        tails = _told_apart([text[shared - head :] for text in group], limit)
        names |= {text: clip(text, head + 1) + tails[text[shared - head :]] for text in group}
    return names


def clip(text: str, limit: int = 80) -> str:
    """At most `limit` characters, with any that would reorder or break a page spelled out."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text[: limit + 1])
    if len(text) <= limit:
        return text
    return text[: limit - 1] + "…"
