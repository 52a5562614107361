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
_MOST_FINER = 14
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float | None, digits: int = 3) -> str:
    """To `digits` significant digits, or to the unit if that is finer, with thousands marked."""
    if value is None or math.isnan(value):
        return BLANK
    size = abs(value)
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


def count(value: float) -> str:
    """A whole number."""
    return f"{value:,.0f}"


def cell(value: Any, limit: int = 40, finer: int = 0) -> str:
    """A value of the user's table, cut to `limit` characters, and with `finer` more digits than usual."""
    if pd.isna(value) is True:
        return BLANK
    if isinstance(value, pd.Timestamp):
        clock = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f"][value != value.normalize() and min(3, 1 + finer)]
        return value.strftime(f"%Y-%m-%d{clock}")
    if isinstance(value, Real) and not isinstance(value, bool | np.bool_ | Integral):
        # Four digits are a year as often as an amount, so marks start at five.
        size = abs(float(value))
        digits = finer + (5 if size >= 1000 else 4)
        plain = f"{value:,.{finer}f}" if 1e4 <= size < 1e15 else f"{value:z.{digits}g}"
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
