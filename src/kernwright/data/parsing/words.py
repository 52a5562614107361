"""What counts as a word, in any script."""

import re
import unicodedata
from functools import cache

from kernwright.data.names import fold

COMMON = 5  # A word or a level is rare if fewer rows hold it. A model without rows keeps no rare one.
# Thai, Lao, Myanmar, Khmer, kana and Han leave no space between words, so each character counts as one.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_EMOJI = "!?\u2600-\u27bf\U0001f300-\U0001faff"
_EMOTICONS = (
    r"[:;=]['^-]?(?:[)(\][|*]|[/\\](?![/\\\w])|[dpo3sx](?!\w))|[)(]-?[:;](?!\S)"  # :-) ;P :/ (:
    r"|</?3|[-^>;ot]_+[-^<;ot](?!\w)|\^\^"  # <3 ^_^ T_T
)
_FLAGS = "[\U0001f1e6-\U0001f1ff]{2}|[\U000e0020-\U000e007f]+"  # A country's, and the tags of a region's.


@cache
def _word() -> re.Pattern[str]:
    # Python's \w leaves out combining marks, which would break a Hindi word at each vowel.
    marks = "".join(each for each in map(chr, range(0x10000)) if unicodedata.category(each)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*|'{letter}+)*|[{_UNSPACED}][{marks}]*|[{_EMOJI}]")


@cache
def _symbol() -> re.Pattern[str]:
    symbols = "".join(each for each in map(chr, range(0x20000)) if unicodedata.category(each)[0] == "S")
    # The class is long and slow to search, so letters and spaces are turned away first.
    return re.compile(rf"{_EMOTICONS}|{_FLAGS}|(?![\w\s{_EMOJI}])[{re.escape(symbols)}%#*@&§†•‰]")


def words_in(text: str) -> list[str]:
    """The words of a text, in order and without their case, and then its emoticons, flags and symbols.

    Those come last so that they do not part a pair of neighbouring words.
    """
    folded = fold(text)
    return _word().findall(folded) + _symbol().findall(folded)


def without_word(text: str, word: str) -> str:
    """The folded text, with `word` taken out wherever it stands."""
    pattern = _word() if _word().fullmatch(word) else _symbol()
    return pattern.sub(lambda found: "" if found[0] == word else found[0], fold(text))


def count_real_words(text: str) -> float:
    """How many words a text has, leaving out codes such as ``SW1A``. Two unspaced characters make one."""
    spaced = sum(_lettered(word[:2]) and _lettered(word[-2:-1]) for word in text.split())
    return max(spaced, len(re.findall(f"[{_UNSPACED}]", text)) / 2)


def _lettered(text: str) -> bool:
    return bool(text) and all(unicodedata.category(each)[0] in "LM" for each in text)
