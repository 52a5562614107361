"""Matching column names and category labels that differ only in how they were typed."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from kernwright.errors import InputError

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u00ad\u200b\u2060\ufeff]")
_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---")


def plain_form(text: str) -> str:
    """Remove differences of spacing, Unicode form and typographic punctuation."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_PUNCTUATION)
    return " ".join(text.split())


def fold(text: str) -> str:
    """Remove differences of letter case too."""
    return plain_form(text).casefold()


def name_key(name: str) -> str:
    """Fold a column name, also taking spaces, hyphens and underscores as the same."""
    return re.sub(r"[ _-]+", " ", fold(name))


def _without_separators(name: str) -> str:
    """What SeniorCitizen, senior_citizen and Senior Citizen share."""
    return name_key(name).replace(" ", "")


def name_order(name: str) -> tuple[list[str], str]:
    """Sort key for column names: folded, with runs of digits compared as numbers."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", name_key(name))], name


def quote(value: object, width: int = 60) -> str:
    """Show a user's value in a message: on one line, cut short, and with control codes spelled out."""
    text = str(value)
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, int]:
    """Give the position in `present` of each wanted name that is there, exactly or once folded."""
    exact = {name: position for position, name in enumerate(present)}
    found = {name: exact[name] for name in wanted if name in exact}
    if len(found) == len(wanted):
        return found
    spare: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        if name not in found:
            spare.setdefault(_without_separators(name), []).append(position)
    for name in wanted:
        if name not in found and (positions := spare.pop(_without_separators(name), None)):
            if len(positions) > 1:
                rivals = " or ".join(quote(present[position]) for position in positions[:3])
                raise InputError(f"The column {quote(name)} could be {rivals}. Give its exact name.")
            found[name] = positions[0]
    return found


def nearest(name: str, present: Sequence[str]) -> str | None:
    """The name that a misspelt or shortened one most likely means."""
    keys = {name_key(other): other for other in present}
    key = name_key(name)
    near = difflib.get_close_matches(key, keys, n=1) or [other for other in keys if key and key in other]
    return keys[near[0]] if near else None


def listing(names: Sequence[object], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(quote(name) for name in names[:most]) + rest


def find_column(name: str, present: Sequence[str], purpose: str) -> int:
    """Give the position of the column that the option `purpose` names, or refuse with a suggestion."""
    found = match_names([name], present)
    if not found:
        near = nearest(name, present)
        hint = f"Did you mean {quote(near, 120)}?" if near else f"The table has {listing(present)}."
        raise InputError(f"There is no column {quote(name)} for {purpose}. {hint}")
    return found[name]
