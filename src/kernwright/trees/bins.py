# MOVED
from kernwright.trees.forest import Bins as Bins
