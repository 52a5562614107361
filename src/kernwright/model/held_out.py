# MOVED
from kernwright.model.fitted import Fold as Fold
from kernwright.model.fitted import HeldOut as HeldOut
