"""The leaf values that boosting itself found, in place of a solve."""

from dataclasses import replace

from kernwright.errors import InputError
from kernwright.expansion import TreeExpansion
from kernwright.kernels.base import Kernel
from kernwright.kernels.data import Data
from kernwright.solvers.base import Shape, Solution, Solver


class Boosting(Solver, name="boosting"):
    """The booster's own output, for a kernel that grows trees. It takes no time and no `alpha`."""

    penalized = False

    def check(self, kernel: Kernel) -> None:
        if not kernel.grows_trees:
            raise InputError(
                f"The boosting solver needs trees, which the {kernel.name} kernel lacks. Use 'leaf'."
            )

    def memory(self, shape: Shape) -> int:
        return 32 * shape.rows * shape.targets

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        forest, offset, spread = (getattr(kernel, name) for name in ("forest_", "offset_", "spread_"))
        forest = replace(forest, value=forest.value * spread.numpy()[forest.output, None])
        return Solution(TreeExpansion(offset, forest), iterations=len(forest), linked=True)
