# MOVED
from kernwright.explain.reasons import reason_texts as reason_texts
