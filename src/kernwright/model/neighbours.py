# MOVED
from kernwright.model.outline import spatial_kernel as spatial_kernel
