"""Which of a column's labels are one label, typed in several ways.

Spacing, Unicode form and a closing full stop never make a new label. Letter case does not in a word, as in
Yes and yes, but it may in a short code, as in the genotypes AA, Aa and aa.
"""

import re
from collections import Counter
from collections.abc import Sequence

from kernwright.data.names import plain_form
from kernwright.data.parsing.cells import MISSING_WORDS

_THREE_LETTERS = re.compile(r"[^\W\d_]{3}")
_REPEATED_LETTERS = re.compile(r"(?:(.)\1+)+")
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"}, {"no", "ok"})
_USUAL_SHARE = 0.85  # Of the rows, in one letter case, from which the other cases are slips.


def spelling(text: str) -> str:
    """What the spellings of a label share when letter case tells labels apart."""
    text = plain_form(text)
    return text[:-1] if text.endswith(".") and text[-2:-1].isalnum() else text


def shared_keys(texts: Sequence[str], counts: Sequence[int]) -> list[str]:
    """For each distinct text of a column, a key that it shares with its other spellings alone."""
    cased = [spelling(text) for text in texts]
    rows: Counter[str] = Counter()
    for text, count in zip(cased, counts, strict=True):
        if text.casefold() not in MISSING_WORDS:
            rows[text] += count
    forms = Counter(text.casefold() for text in rows)
    if len(forms) == len(rows) or _case_is_careless(rows, forms):
        return [text.casefold() for text in cased]
    return [text.casefold() if _is_word(text.casefold()) else text for text in cased]


def _is_word(key: str) -> bool:
    return bool(_THREE_LETTERS.search(key)) and not _REPEATED_LETTERS.fullmatch(key)


def _case_is_careless(rows: Counter[str], forms: Counter[str]) -> bool:
    """Whether the column shows that the case of its codes means nothing."""
    if any(count > 1 and _is_word(key) for key, count in forms.items()):
        return True
    codes = Counter({text: count for text, count in rows.items() if not _is_word(text.casefold())})
    if "yes" in forms or any(forms.keys() == initials for initials in _INITIALS):
        return True
    usual = max(
        sum(count for text, count in codes.items() if text == case(text))
        for case in (str.upper, str.lower, str.capitalize)
    )
    return len(forms) > 1 and usual >= _USUAL_SHARE * codes.total()
