"""Reading lengths of time as pandas, Python, spreadsheets and people write them."""

import re

import numpy as np
import pyarrow as pa

from kernwright.data.parsing.cells import Parsed, present, shapes, tidy_values
from kernwright.data.parsing.dates import parse_clock

_DAYS = r"(?P<minus>-)?p?(?:(?P<day>\d{1,6}) ?(?:d|days?),? ?)?"
_FRACTION = r"(?:[.,](?P<fraction>\d{1,6})\d*)?"
_FORMS = [
    re.compile(_DAYS + form, re.IGNORECASE | re.ASCII)
    for form in (
        rf"\+?(?P<hour>\d{{1,6}}):(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?",
        r"t?(?:(?P<hour>\d{1,6}) ?(?:h|hrs?|hours?),? ?)?(?:(?P<minute>\d{1,6}) ?(?:m|mins?|minutes?),? ?)?"
        rf"(?:(?P<second>\d{{1,9}}){_FRACTION} ?(?:s|secs?|seconds?))?",
    )
]


def parse_durations(cells: pa.Array, convention: str = "") -> Parsed:
    """Read cells such as ``1 days 04:48:19``, ``37:05``, ``1h 30min`` or ``PT90M`` as seconds.

    `read_table` gives times of day as durations, so ``1:30 PM`` reads as one too.
    """
    cells = tidy_values(cells)
    values = np.round(parse_clock(cells).values * 3600, 6)
    for shape in shapes(cells):
        match = _FORMS[0].fullmatch(shape.text) or _FORMS[1].fullmatch(shape.text)
        if match is None or not any(map(str.isdigit, shape.text)):
            continue
        day, hour, minute, second = (shape.integer(match, it) for it in ("day", "hour", "minute", "second"))
        fraction = shape.integer(match, "fraction") / 10 ** len(match["fraction"] or "")
        rest, sign = (hour * 60 + minute) * 60 + second + fraction, -1 if match["minus"] else 1
        # Python and pandas write an hour less than nothing as -1 day, and then 23:00:00 more.
        apart = match["day"] and ":" in shape.text
        seconds = sign * day * 86_400 + (rest if apart else sign * rest)
        impossible = (np.maximum(minute, second) > 59) & (":" in shape.text)
        values[shape.rows] = np.where(impossible, np.nan, seconds)
    return Parsed("duration", values, strays=np.flatnonzero(present(cells) & np.isnan(values)))
