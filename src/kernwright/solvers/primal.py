"""Ridge regression in the primal for the additive kernel, with sign constraints for monotone columns."""

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion
from kernwright.kernels.additive.kernel import Additive
from kernwright.kernels.base import Kernel, device_for
from kernwright.runtime.device import sent
from kernwright.solvers.base import Shape, Solution, Solver
from kernwright.solvers.streaming import ROWS_AT_ONCE, ridge_sums

_MOST_KEPT_VALUES = 20_000_000  # Past this many embedded values, the solution is kept in primal form.


class Primal(Solver, name="primal"):
    """Solves the same system as `Cholesky` for the additive kernel, in O(n e²) time for e terms.

    It is the one solver besides boosting that supports monotone constraints.

    Parameters
    ----------
    keep_rows : bool
        Return the dual form, one term per training row, which has witnesses, where memory allows.
    """

    holds_monotone = True

    def __init__(self, *, keep_rows: bool = True) -> None:
        self.keep_rows = keep_rows

    def check(self, kernel: Kernel) -> None:
        _additive(kernel)

    def memory(self, shape: Shape) -> int:
        kept = min(shape.rows * shape.width, _MOST_KEPT_VALUES)
        return 8 * (4 * shape.width * (shape.width + ROWS_AT_ONCE) + 8 * shape.rows * shape.targets + kept)

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        kernel = _additive(kernel)
        intercept, weight, width = data.mean(), data.weights()[:, None], len(kernel.gain_)
        twin, origin = sent((kernel, intercept), device_for(kernel))
        system, moments = (part.cpu() for part in ridge_sums(twin.embed_all, width, data, origin))
        rhs = moments[:, :-1]
        # A trend is collinear with its ramps.
        added = max(0.0, 1e-10 * (float(system.trace()) or 1.0) - alpha)
        system.diagonal().add_(alpha + added)
        factor = torch.linalg.cholesky(system)  # It reads only the lower half.
        if any(data.task.monotone):
            coef = _sign_constrained(factor, rhs, kernel.signs(data.task.monotone))
            kernel = kernel.keeping(coef.any(1))
        else:
            coef = torch.cholesky_solve(rhs, factor)
        identity = torch.eye(len(intercept), dtype=torch.float64)
        found = KernelExpansion(intercept, kernel, coef.T.contiguous(), identity, free=True)
        if self.keep_rows and not added and len(data) * width <= _MOST_KEPT_VALUES:
            found = KernelExpansion(intercept, kernel, data.x, (data.y - found(data.x)) * weight / alpha)
        return Solution(found, added_ridge=added)


def _additive(kernel: Kernel) -> Additive:
    if not isinstance(kernel, Additive):
        raise InputError(f"The primal solver needs the additive kernel, not the {kernel.name} kernel.")
    return kernel


def _sign_constrained(factor: Tensor, rhs: Tensor, signs: Tensor) -> Tensor:
    """Sign-constrained least squares (BVLS). With two classes, the first's weights negate the second's."""
    target = torch.linalg.solve_triangular(factor, rhs, upper=False)[:, -1]
    size = float(target.norm()) or 1.0
    bounds = (np.where(signs.numpy() > 0, 0, -np.inf), np.where(signs.numpy() < 0, 0, np.inf))
    found = lsq_linear(factor.T.numpy(), target.numpy() / size, bounds, method="bvls", tol=1e-12).x
    coef = torch.from_numpy(found)[:, None] * size
    # Rounding could give a weight near 0 the wrong sign once it is converted to the dual form.
    coef[(signs != 0) & (coef[:, 0] * signs < 1e-9 * coef.abs().max())] = 0
    return coef if rhs.shape[1] == 1 else torch.cat([-coef, coef], 1)
