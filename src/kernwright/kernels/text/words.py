# MOVED
from kernwright.kernels.text.readers import Vocabulary as Vocabulary
