# MOVED
from kernwright.kernels.radial.base import Waves as Waves
from kernwright.kernels.radial.base import draw_waves as draw_waves
from kernwright.kernels.radial.base import has_waves as has_waves
