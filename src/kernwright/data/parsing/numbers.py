"""Reading numbers as people write them: grouped, with either decimal mark, a currency or a unit."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernwright.data.parsing.cells import (
    Lookalikes,
    Parsed,
    buffers,
    from_buffers,
    present,
    shapes,
    tidy_values,
    try_cast,
)

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪₫฿]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|BRL|SEK|NOK|DKK|PLN|kr|zł"
_MEASURE = (
    r"[%‰]|°[CF]?|[kmµ]?g|[kcmµn]?m|k?m²|m³|[mµ]?s|min|h|m?[lL]|[kM]?Hz|[kM]?Wh?|V|[kMGT]B|km/h|m/s|mph"
    r"|lbs?|oz|ft|mi|hp|kcal|(?:second|minute|hour|day|week|month|year)s?"
)
UNIT = re.compile(rf"{_CURRENCY}|{_MEASURE}", re.IGNORECASE)
# Matched against shapes, whose digits are all 0 or 9.
_NUMBER = re.compile(
    rf"""'?(?P<open>\()?(?P<sign>[-+−–])?\s?(?P<before>{_CURRENCY})?\s?(?P<late>[-−–(])?
    (?P<digits>(?:[09]|[.,](?=[09]))(?:[09]|[.,'’\s](?=[09]))*\.?)(?P<exponent>[eE][-+]?[09]+)?
    (?P<trailing>[-)])?\s?(?P<after>{_CURRENCY}|(?<=\s)(?i:{_MEASURE})|{_MEASURE})?(?P<close>\))?""",
    re.VERBOSE,
)
# Groups of three, or the Indian groups of two before the last three.
_WITH_MARK = {
    mark: re.compile(rf"(?:\d*|9\d{{0,2}}(?:([{other}'’\s])\d{{2,3}})*?[{other}'’\s]\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_TWO_WAY_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)


@dataclass(frozen=True)
class _Form:
    """How the cells of one shape read. `marks` holds each decimal mark under which they are numbers."""

    shape: Lookalikes
    match: re.Match[str]
    marks: str
    unit: str
    negative: bool

    @property
    def has_mark(self) -> bool:
        return "." in self.match["digits"] or "," in self.match["digits"]

    def convert(self, mark: str) -> np.ndarray:
        digits = self.shape.part(self.match, "digits")
        kept = digits[:, np.isin(digits[0], list(f"0123456789{mark}".encode()))]
        kept[:, kept[0] == ord(",")] = ord(".")
        if self.match["exponent"]:
            kept = np.hstack([kept, self.shape.part(self.match, "exponent")])
        text = from_buffers(np.arange(len(kept) + 1, dtype=np.int64) * kept.shape[1], kept.ravel())
        values = text.cast(pa.float64()).to_numpy()
        return -values if self.negative else values


def parse_numbers(cells: pa.Array, convention: str = "") -> Parsed:
    """Read a column as numbers. `convention` is the decimal mark for cells such as ``1,234``."""
    if quick := _parse_quickly(cells, convention):
        return quick
    cells = tidy_values(cells)
    return _parse_quickly(cells, convention) or _parse_written(cells, convention)


def has_codes(cells: pa.Array) -> bool:
    """Whether whole numbers are really codes, which a leading zero or twenty digits gives away."""
    offsets, data = buffers(cells)
    if _has(data[:4096], ".") or _has(data[:4096], ",") or not len(data):
        return False
    lengths, first = np.diff(offsets), data.take(offsets[:-1], mode="clip")
    suspects = np.flatnonzero(((first == ord("0")) & (lengths > 2)) | (lengths > 19))
    if not len(suspects) or _has(data, ".") or _has(data, ","):
        return False
    return pc.match_substring_regex(cells.take(suspects), r"^(0[\dxX]\w+|\d{20,})$").true_count > 0


def _has(data: np.ndarray, character: str) -> bool:
    return bool((data == ord(character)).any())


def _parse_quickly(cells: pa.Array, convention: str) -> Parsed | None:
    """Read ungrouped numbers with either decimal mark by a single cast, if that is all there is."""
    offsets, data = buffers(cells)
    if not _has(data[:4096], ","):
        plain = _parse_plain(cells)
        return plain if plain and (plain.doubt is None or convention != ",") else None
    if _has(data, "."):
        return None
    pointed = from_buffers(offsets, data + (data == ord(",")).view(np.uint8) * (ord(".") - ord(",")))
    plain = _parse_plain(pc.if_else(cells.is_valid(), pointed, None) if cells.null_count else pointed)
    return (
        Parsed("number", plain.values, shown=frozenset(","), convention=",")
        if plain and plain.shown
        else None
    )


def _parse_plain(cells: pa.Array) -> Parsed | None:
    """Read numbers as programs write them."""
    if (whole := try_cast(cells, pa.int64())) is not None:
        return Parsed("number", whole)
    if (values := try_cast(cells, pa.float64())) is None:
        return None
    for part in (cells[:256], cells):
        two_way = pc.match_substring_regex(part, _TWO_WAY_POINT)
        if pc.match_substring(part, ".").true_count > two_way.true_count:
            return Parsed("number", values, shown=frozenset("."))
    return Parsed("number", values, doubt=pc.index(two_way, True).as_py() if two_way.true_count else None)


def _form(shape: Lookalikes) -> _Form | None:
    match = _NUMBER.fullmatch(shape.text)
    if match is None or (match["before"] and match["after"]):
        return None
    signs = "".join(match[part] or "" for part in ("open", "sign", "late", "trailing", "close"))
    marks = "".join(mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(match["digits"]))
    if not marks or signs not in ("", "+", "-", "−", "–", "()"):
        return None
    unit = match["before"] or match["after"] or ""
    if match["exponent"] and len(marks) == 2:
        marks = "," if "," in match["digits"] else "."
    if match["before"] in ("$", "£", "¥", "₹") and len(marks) == 2:
        marks = "."  # Where these are written first, a comma groups thousands.
    unit = unit.lower().removesuffix("s") if len(unit) > 2 else unit.lower()
    return _Form(shape, match, marks, unit, signs not in ("", "+"))


def _parse_written(cells: pa.Array, convention: str) -> Parsed:
    values = np.full(len(cells), np.nan)
    forms = []
    for shape in shapes(cells):
        if form := _form(shape):
            forms.append(form)
        elif _INFINITY.fullmatch(shape.text):
            values[shape.rows] = -np.inf if shape.text[0] == "-" else np.inf
    units: Counter[str] = Counter()
    for form in forms:
        units[form.unit] += len(form.shape.rows) if form.unit else 0
    unit = units.most_common(1)[0][0] if units else ""
    # 3 lb among kilograms is not 3, so a cell in another unit counts as a stray.
    forms = [form for form in forms if form.unit in ("", unit)]
    shown = frozenset(form.marks for form in forms if form.has_mark and len(form.marks) == 1)
    settled = next(iter(shown)) if len(shown) == 1 else convention
    for form in forms:
        values[form.shape.rows] = form.convert(form.marks if len(form.marks) == 1 else settled or ".")
    two_way = [int(form.shape.rows[0]) for form in forms if form.has_mark and len(form.marks) == 2]
    has_commas = any("," in form.match["digits"] for form in forms)
    return Parsed(
        "number",
        values,
        strays=np.flatnonzero(present(cells) & np.isnan(values)),
        unit=unit,
        shown=shown,
        doubt=min(two_way) if two_way and not settled else None,
        convention=settled if has_commas or settled == "," else "",
    )
