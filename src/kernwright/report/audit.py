# MOVED
from kernwright.report.study import write_audit as write_audit
