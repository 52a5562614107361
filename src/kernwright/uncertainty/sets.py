# MOVED
from kernwright.uncertainty.conformal import SetCalibrator as SetCalibrator
from kernwright.uncertainty.conformal import require_coverage as require_coverage
from kernwright.uncertainty.conformal import score_within as score_within
from kernwright.uncertainty.conformal import supports as supports
