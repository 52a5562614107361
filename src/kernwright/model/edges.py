# MOVED
from kernwright.model.extrapolation import LEAD as LEAD
from kernwright.model.extrapolation import REACH as REACH
from kernwright.model.extrapolation import Edges as Edges
