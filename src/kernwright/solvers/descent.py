# MOVED
from kernwright.solvers.centers import Descent as Descent
from kernwright.solvers.centers import Network as Network
from kernwright.solvers.kmeans import starting_centers as starting_centers
