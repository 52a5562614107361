"""One fitted machine, and the calibration of its output."""

from dataclasses import dataclass

from kernwright.losses import Calibration
from kernwright.runtime.records import record
from kernwright.solvers.base import Solution, Solver


@record("machine")
@dataclass(frozen=True, eq=False)
class Machine:
    """One kernel, solved on every row. It adds weight × calibration(expansion(x)) to the raw prediction."""

    name: str
    solver: Solver
    alpha: float
    solution: Solution
    calibration: Calibration
    weight: float
