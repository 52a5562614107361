# MOVED
from kernwright.expansions.centers import locate as locate
