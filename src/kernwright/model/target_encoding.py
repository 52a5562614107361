# MOVED
from kernwright.model.encoder import TargetEncoder as TargetEncoder
from kernwright.model.encoder import cross_fitting_parts as cross_fitting_parts
from kernwright.model.encoder import with_target_encoding as with_target_encoding
