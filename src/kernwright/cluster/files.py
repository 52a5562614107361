# MOVED
from kernwright.cluster.table import files_of as files_of
