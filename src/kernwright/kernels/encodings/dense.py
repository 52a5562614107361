# MOVED
from kernwright.kernels.encoding import MAX_LEVELS as MAX_LEVELS
from kernwright.kernels.encoding import Dense as Dense
from kernwright.kernels.encoding import Indicators as Indicators
