# MOVED
from kernwright.explain.effects import column_importances as column_importances
