# MOVED
from kernwright.losses.calibration import least as least
from kernwright.losses.calibration import total_loss as total_loss
