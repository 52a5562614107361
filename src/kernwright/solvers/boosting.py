"""The leaf values that boosting itself found, in place of a solve."""

from dataclasses import replace
from typing import cast

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import TreeExpansion
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel
from kernwright.kernels.leaf import Leaf
from kernwright.solvers.base import Shape, Solver
from kernwright.trees.booster import Ensemble


class Boosting(Solver, name="boosting"):
    """The booster's own output, for a kernel that grows trees. It takes no time and no `alpha`."""

    penalized = False
    holds_monotone = True

    def check(self, kernel: Kernel) -> None:
        if not isinstance(kernel, Leaf):
            raise InputError(
                f"The boosting solver needs trees, which the {kernel.name} kernel lacks. Use 'leaf'."
            )

    def memory(self, shape: Shape) -> int:
        return 32 * shape.rows * shape.targets

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        self.check(kernel)
        leaf = cast(Leaf, kernel)
        return boosted(leaf.trees_, leaf.learning_rate)


def boosted(trees: Ensemble, learning_rate: float) -> Solution:
    """The trees' own output, in the units of a raw prediction."""
    forest = replace(trees.forest, value=trees.forest.value * trees.spread.numpy()[trees.forest.output, None])
    expansion = TreeExpansion(trees.offset, forest, learning_rate, trees.l2)
    return Solution(expansion, iterations=len(forest), linked=True)
