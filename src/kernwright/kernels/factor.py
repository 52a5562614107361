# MOVED
from kernwright.kernels.gram import Factor as Factor
from kernwright.kernels.gram import gram_panels as gram_panels
from kernwright.kernels.gram import times as times
