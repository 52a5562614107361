"""Reading numbers as people write them: grouped, with either decimal mark, a multiplier or a unit.

A column of a million amounts has only a few shapes, such as ``$9,999.99``. So each shape is matched once
in Python, and all its cells are converted together.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernwright.data.parsing.cells import Parsed, Style, buffers, from_buffers, tidy_values, try_cast, unread

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪₫฿]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|BRL|SEK|NOK|DKK|PLN|kr|zł"
_MEASURE = (
    r"[%‰]|°[CF]?|[kmµ]?g|[kcmµn]?m|k?m²|m³|[mµ]?s|min|h|m?[lL]|[kM]?Hz|[kM]?Wh?|V|[kMGT]B|km/h|m/s?|mph"
    r"|lbs?|oz|ft|mi|hp|kcal|(?:second|minute|hour|day|week|month|year)s?"
)
UNIT = re.compile(rf"{_CURRENCY}|{_MEASURE}", re.IGNORECASE)
_MULTIPLIERS = {
    3: "k thousand tsd",
    4: "万",
    5: "lakh lac",
    6: "m mm mn mln mil mill mio million",
    7: "cr crore",
    8: "亿 億",
    9: "b bn bln bil mrd billion",
    12: "t tn trn trillion",
}
_POWERS = {word: power for power, words in _MULTIPLIERS.items() for word in words.split()}
# Metres, millimetres, tonnes, bytes or kelvins, unless the column is of money or has other multipliers.
_ALSO_UNITS = re.compile(r"\s?(?:m|mm|mil|t|b)|\s[MKB]")
# Matched against shapes, whose digits are all 0 or 9.
_NUMBER = re.compile(
    rf"""'?(?P<open>\()?(?P<sign>[-+−–])?\s?(?P<before>{_CURRENCY})?\s?(?P<late>[-−–(])?
    (?P<number>(?P<digits>(?:[09]|[.,](?=[09]))(?:[09]|[.,'’\s](?=[09]))*\.?)(?P<exponent>[eE][-+]?[09]+)?)
    (?P<trailing>[-)])?
    (?P<suffix>(?(exponent)|(?:(?P<scale>\s?(?i:{"|".join(_POWERS)}))(?:(?<=[a-z]{{4}})s)?(?![a-zA-Z²³]|/s\b)\.?)?)
    \s?(?P<after>(?:[^\W\d_]|[$€£¥₹₩₽₺₪₫฿%‰°+/"])[^\d()]{{0,15}})?)(?P<close>\))?""",
    re.VERBOSE,
)
# Groups of three, or the Indian groups of two before the last three.
_WITH_MARK = {
    mark: re.compile(rf"(?:\d*|9\d{{0,2}}(?:([{other}'’\s])\d{{2,3}})*?[{other}'’\s]\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_TWO_WAY_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_INFINITY = "(inf|infinity|∞)"
_LONGEST_NUMBER = 400
FEW_VALUES = 12  # A column with no more distinct cells than this may be labels, such as 4K and 8K.


@dataclass(frozen=True)
class _Shape:
    """The cells that differ only in their digits, and how they read."""

    match: re.Match[str]
    rows: np.ndarray
    raw: np.ndarray  # (rows, width) their bytes
    marks: str  # Each decimal mark under which they are numbers.
    negative: bool

    @property
    def has_mark(self) -> bool:
        return "." in self.match["digits"] or "," in self.match["digits"]

    @property
    def scaled(self) -> bool:
        """Whether they have a multiplier that cannot be a unit."""
        before, scale, after = self.match.group("before", "scale", "after")
        return bool(
            scale and (before or re.fullmatch(_CURRENCY, after or "") or not _ALSO_UNITS.fullmatch(scale))
        )

    def unit(self, scaled: bool) -> str:
        """Their currency or unit. Unless the column is `scaled`, a multiplier counts as part of it."""
        before, after = self.match.group("before", "after" if scaled else "suffix")
        unit = f"{before or ''}{after or ''}".strip().lower()
        return unit.removesuffix("s") if len(unit) > 2 else unit

    def values(self, mark: str, scaled: bool) -> np.ndarray:
        """Their numbers: the digits, the decimal mark and the exponent are kept, and cast by Arrow."""
        start, end = (len(self.match.string[:edge].encode()) for edge in self.match.span("number"))
        kept = self.raw[:, start:end]
        kept = kept[:, np.isin(kept[0], list(f"0123456789{mark}eE+-".encode()))]
        kept[:, kept[0] == ord(",")] = ord(".")
        if scaled and self.match["scale"]:  # As an exponent, since multiplying would round twice.
            power = f"e{_POWERS[self.match['scale'].strip().lower()]}".encode()
            kept = np.hstack([kept, np.tile(np.frombuffer(power, np.uint8), (len(kept), 1))])
        text = from_buffers(np.arange(len(kept) + 1, dtype=np.int64) * kept.shape[1], kept.ravel())
        return text.cast(pa.float64()).to_numpy() * (-1 if self.negative else 1)


def parse_numbers(cells: pa.Array, style: Style) -> Parsed:
    """Read a column as numbers. The `style` settles cells such as ``1,234`` and ``5m``."""
    if plain := parse_plain_numbers(cells, style):
        return plain
    cells = tidy_values(cells)
    return parse_plain_numbers(cells, style) or _parse_written(cells, style)


def units_in(cells: pa.Array) -> Counter[str]:
    """How many cells are a number with each unit, known or not. Plain numbers count under ""."""
    units: Counter[str] = Counter()
    for shape in _shapes(cells):
        units[shape.unit(shape.scaled)] += len(shape.rows)
    return units


def has_codes(cells: pa.Array, parsed: Parsed) -> bool:
    """Whether what reads as whole numbers is really codes or labels.

    A leading zero or twenty digits gives a code away. So does a letter that is an unlikely multiplier: the
    B of flat 12B, or the K of a few labels such as 4K and 8K.
    """
    offsets, data = buffers(cells)
    if not len(data) or any(mark in part for part in (data[:4096], data) for mark in b".,"):
        return False  # The start usually shows a decimal mark, which spares a pass over the rest.
    if parsed.style.scaled and not parsed.style.unit:
        if len(cells.unique()) <= min(FEW_VALUES, len(cells) / 2):
            return True
        if not pc.match_substring_regex(cells, r"(?i)[^\s\dbt-]\s*$").true_count:
            return True
    lengths, first = np.diff(offsets), data.take(offsets[:-1], mode="clip")
    suspects = np.flatnonzero(((first == ord("0")) & (lengths > 2)) | (lengths > 19))
    return pc.match_substring_regex(cells.take(suspects), r"^(0[\dxX]\w+|\d{20,})$").true_count > 0


def parse_plain_numbers(cells: pa.Array, style: Style) -> Parsed | None:
    """Read ungrouped numbers with either decimal mark by a single cast, if that is all there is."""
    offsets, data = buffers(cells)
    mark = "," if ord(",") in data[:4096] else "."
    if mark == ",":
        if ord(".") in data:
            return None
        pointed = from_buffers(offsets, data + (data == ord(",")).view(np.uint8) * (ord(".") - ord(",")))
        cells = pc.if_else(cells.is_valid(), pointed, None) if cells.null_count else pointed
    elif (whole := try_cast(cells, pa.int64())) is not None:
        return Parsed(Style("number"), whole)
    if (values := try_cast(cells, pa.float64())) is None:
        return None
    for part in (cells[:256], cells):
        two_way = pc.match_substring_regex(part, _TWO_WAY_POINT)
        if np.count_nonzero(buffers(part)[1] == ord(".")) > two_way.true_count:
            return Parsed(Style("number", convention=mark.strip(".")), values, proven=frozenset(mark))
    if not two_way.true_count:
        return Parsed(Style("number"), values)
    if "," in (mark, style.convention):
        return None
    return Parsed(Style("number"), values, ambiguous=pc.index(two_way, True).as_py())


def _shapes(cells: pa.Array) -> Iterator[_Shape]:
    """Group the numbers by pattern: a zero that starts a run of digits stays 0, any other digit becomes 9."""
    offsets, data = buffers(cells)
    digit = data - ord("0") < 10  # Bytes below zero wrap around.
    follows_digit = np.concatenate([[False], digit])
    follows_digit[offsets] = False
    digit &= follows_digit[:-1] | (data != ord("0"))
    patterns = from_buffers(offsets, np.maximum(data, digit.view(np.uint8) * ord("9"))).dictionary_encode()
    rows = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
    # NumPy sorts small integer types by radix, in linear time.
    codes = patterns.indices.to_numpy()[rows].astype(np.min_scalar_type(len(patterns.dictionary)))
    groups = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    for text, members in zip(patterns.dictionary.to_pylist(), groups, strict=False):
        if not len(members) or len(text) > _LONGEST_NUMBER or not (match := _NUMBER.fullmatch(text)):
            continue
        signs = "".join(match[part] or "" for part in ("open", "sign", "late", "trailing", "close"))
        marks = "".join(mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(match["digits"]))
        if match["exponent"] and len(marks) == 2:
            marks = "," if "," in match["digits"] else "."
        if match["before"] in ("$", "£", "¥", "₹") and len(marks) == 2:
            marks = "."  # Where these are written first, a comma groups thousands.
        if marks and signs in ("", "+", "-", "−", "–", "()"):
            windows = np.lib.stride_tricks.sliding_window_view(data, len(text.encode()))
            yield _Shape(match, members, windows[offsets[members]], marks, signs not in ("", "+"))


def _parse_written(cells: pa.Array, style: Style) -> Parsed:
    shapes = list(_shapes(cells))
    scaled = style.scaled or (style.unit not in _POWERS and any(shape.scaled for shape in shapes))
    units: Counter[str] = Counter()
    for shape in shapes:
        units[shape.unit(scaled)] += len(shape.rows)
    # Any word is a unit if it follows most numbers of a varied column. Otherwise it may be a remark.
    usual = (unit for unit, rows in units.items() if unit and rows > units.total() / 2)
    accepted = {style.unit, *(unit for unit in usual if len(cells[:10_000].unique()) > FEW_VALUES)} - {""}
    unit = next((unit for unit, _ in units.most_common() if unit in accepted or UNIT.fullmatch(unit)), "")
    # 3 lb among kilograms is not 3, so a cell in another unit is left unparsed.
    shapes = [shape for shape in shapes if shape.unit(scaled) in ("", unit)]
    proven = frozenset(shape.marks for shape in shapes if shape.has_mark and len(shape.marks) == 1)
    mark = next(iter(proven)) if len(proven) == 1 else style.convention
    values = np.full(len(cells), np.nan)
    for shape in shapes:
        values[shape.rows] = shape.values(shape.marks if len(shape.marks) == 1 else mark or ".", scaled)
    rest = unread(cells, values)
    for pattern, infinity in ((rf"(?i)^\+?{_INFINITY}$", np.inf), (rf"(?i)^-{_INFINITY}$", -np.inf)):
        values[rest[pc.match_substring_regex(cells.take(rest), pattern).to_numpy(False)]] = infinity
    two_way = [int(shape.rows[0]) for shape in shapes if shape.has_mark and len(shape.marks) == 2]
    has_commas = mark == "," or any("," in shape.match["digits"] for shape in shapes)
    found = Style("number", unit, mark if has_commas else "", scaled)
    ambiguous = min(two_way) if two_way and not mark else None
    return Parsed(found, values, unread(cells, values), proven, ambiguous)
