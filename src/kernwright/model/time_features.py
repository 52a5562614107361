# MOVED
from kernwright.model.extrapolation import TimeFeatures as TimeFeatures
