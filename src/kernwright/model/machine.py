"""One fitted machine, and the calibration of its output."""

from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from kernwright.data.rows.data import Data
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

    def __call__(self, x: Tensor) -> Tensor:
        """Its own raw prediction, (n, t), for encoded rows."""
        return self.calibration(self.solution.expansion(x))

    def refitted(self, data: Data) -> "Machine":
        """Solved on other rows, with its kernel or its trees' splits as they are."""
        solve = partial(self.solver.solve, data=data, alpha=self.alpha)
        return self._with(self.solution.expansion.refitted(data, solve), data)

    def extended(self, data: Data) -> "Machine":
        """`refitted` on its own rows followed by new ones. Its solver may keep some of its work."""
        known = self.solution.expansion
        solve = partial(self.solver.extend, data=data, alpha=self.alpha, known=known)
        return self._with(known.refitted(data, solve), data)

    def without_traces(self, rows: Data, fewest: int) -> "Machine":
        """Without hashes of rows, and without what names fewer than `fewest` of the `rows`."""
        expansion = self.solution.expansion.without_traces(rows, fewest)
        return replace(self, solution=replace(self.solution, expansion=expansion))

    def _with(self, solution: Solution, data: Data) -> "Machine":
        own = self.calibration
        return replace(
            self, solution=solution, calibration=own if own.limits is None else own.held_near(data.y)
        )
