"""The exact solve."""

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions import KernelExpansion
from kernwright.kernels.base import Kernel, device_for
from kernwright.runtime.device import HOST, fetched, sent
from kernwright.runtime.parameters import require_positive
from kernwright.solvers.base import PrefixSolver, Shape, Solution
from kernwright.solvers.factor import Exact, solve_exactly
from kernwright.solvers.held_gram import HeldGram
from kernwright.solvers.steps import IRLS, IRLSResult


def nested_targets(data: Data, sizes: tuple[int, ...]) -> tuple[list[Tensor], Tensor, Tensor]:
    """The right-hand sides for several prefixes of the rows, side by side as columns.

    Returns each prefix's intercept, the centred targets (n, t × prefixes), and each column's mask of rows.
    """
    intercepts = [data.take(slice(size)).mean() for size in sizes]
    within = torch.arange(len(data))[:, None] < torch.tensor(sizes).repeat_interleave(data.y.shape[1])
    return intercepts, torch.cat([data.y - intercept for intercept in intercepts], 1) * within, within


class Cholesky(PrefixSolver, name="cholesky"):
    """Solves (K + alpha W⁻¹) C = Y - mean exactly, W being the row weights. alpha is not scaled by n.

    O(n³) time, and 2n² bytes in float32 or 4n² where float64 is needed.

    Parameters
    ----------
    tol : float
        The relative residual, measured in float64, at which iterative refinement stops.
    """

    def __init__(self, *, tol: float = 1e-6) -> None:
        self.tol = tol

    def check(self, kernel: Kernel) -> None:
        require_positive(self, "tol")

    def memory(self, shape: Shape) -> int:
        return 4 * shape.rows * (shape.rows + min(shape.rows + 256, 4400)) + shape.embedded_bytes()

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        intercepts, rhs, within = nested_targets(data, sizes)
        device = device_for(kernel)
        twin, x, ridge, rhs, within = sent((kernel, data.x, alpha / data.weights(), rhs, within), device)
        found = fetched(solve_exactly(twin, twin.embed_all(x), ridge, rhs, within, self.tol), device)
        return [
            _solution(KernelExpansion(intercept, kernel, data.x[:size], coef[:size].contiguous()), found)
            for size, intercept, coef in zip(sizes, intercepts, found.coef.chunk(len(sizes), 1), strict=True)
        ]

    def irls(self, kernel: Kernel, steps: IRLS, alpha: float) -> tuple[Solution, IRLSResult]:
        if device_for(kernel) != HOST:
            return super().irls(kernel, steps, alpha)
        gram, intercepts = HeldGram(kernel, kernel.embed_all(steps.data.x)), []

        def fit(problem: Data) -> Tensor:
            intercepts.append(mean := problem.mean())
            return mean + gram.solve(alpha / problem.weights(), problem.y - mean)

        progress, found = steps.take(fit), gram.found
        return _solution(KernelExpansion(intercepts[-1], kernel, steps.data.x, found.coef), found), progress


def _solution(expansion: KernelExpansion, found: Exact) -> Solution:
    status = "ridge added" if found.added_ridge else "converged"
    figures = (found.residual, found.refinements, found.added_ridge)
    return Solution(expansion, status, *figures, warning=found.warning())
