"""What counts as a word, in any script."""

import re
import unicodedata
from functools import cache

from kernwright.data.names import fold

COMMON = 5  # The fewest rows that hold a word or a name, if it may outlive them.
# Thai, Lao, Myanmar, Khmer, kana and Han leave no space between words, so each character counts as one.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_SIGNS = "!?\u2600-\u27bf\U0001f300-\U0001faff"  # With emoji.


@cache
def _word() -> re.Pattern[str]:
    # Python's \w leaves out combining marks, which would break a Hindi word at each vowel.
    marks = "".join(each for each in map(chr, range(0x10000)) if unicodedata.category(each)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*|'{letter}+)*|[{_UNSPACED}][{marks}]*|[{_SIGNS}]")


def words_in(text: str) -> list[str]:
    """The words of a text, in order, without their case."""
    return _word().findall(fold(text))


def without_word(text: str, word: str) -> str:
    """The folded text, with `word` taken out wherever it stands."""
    return _word().sub(lambda found: "" if found[0] == word else found[0], fold(text))


def count_real_words(text: str) -> float:
    """How many words a text has, leaving out codes such as ``SW1A``. Two unspaced characters make one."""
    spaced = sum(_lettered(word[:2]) and _lettered(word[-2:-1]) for word in text.split())
    return max(spaced, len(re.findall(f"[{_UNSPACED}]", text)) / 2)


def _lettered(text: str) -> bool:
    return bool(text) and all(unicodedata.category(each)[0] in "LM" for each in text)
