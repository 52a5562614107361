# MOVED
from kernwright.solvers.distillation import restatable as restatable
from kernwright.solvers.distillation import restated as restated
from kernwright.solvers.distillation import restating_bytes as restating_bytes
