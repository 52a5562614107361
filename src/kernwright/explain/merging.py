# MOVED
from kernwright.model.variants import merged as merged
