# MOVED
from kernwright.data.rows.targets import Targets as Targets
from kernwright.data.rows.targets import class_codes as class_codes
from kernwright.data.rows.targets import read_targets as read_targets
from kernwright.data.rows.targets import target_frame as target_frame
