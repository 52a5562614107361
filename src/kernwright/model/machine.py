# MOVED
from kernwright.model.fitted import Machine as Machine
