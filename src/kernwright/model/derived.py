# MOVED
from kernwright.model.encoder import ARITHMETIC as ARITHMETIC
from kernwright.model.encoder import CENTRE as CENTRE
from kernwright.model.encoder import CROSS as CROSS
from kernwright.model.encoder import Derived as Derived
from kernwright.model.encoder import TextScore as TextScore
from kernwright.model.encoder import appended as appended
from kernwright.model.encoder import slots as slots
from kernwright.model.encoder import with_derived as with_derived
