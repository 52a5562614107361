# MOVED
from kernwright.report.study import playground as playground
