# MOVED
from kernwright.report.summary import notebook_view as notebook_view
