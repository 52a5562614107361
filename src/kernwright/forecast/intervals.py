# MOVED
from kernwright.forecast.prediction import intervals as intervals
