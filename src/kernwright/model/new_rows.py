# MOVED
from kernwright.model.outputs import mostly_seen as mostly_seen
from kernwright.model.outputs import read_new_rows as read_new_rows
