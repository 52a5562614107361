# MOVED
from kernwright.data.columns.levels import COMMON as COMMON
from kernwright.data.columns.texts import without_word as without_word
from kernwright.data.columns.texts import words_in as words_in
