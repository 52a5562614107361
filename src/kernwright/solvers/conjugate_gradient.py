"""Matrix-free preconditioned conjugate gradients: the Gram matrix is never stored."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.gram import Gram
from kernwright.runtime.device import sent
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.base import Shape, Solution, Solver
from kernwright.solvers.factor import relative_size
from kernwright.solvers.preconditioner import Preconditioner

Operator = Callable[[Tensor], Tensor]


def conjugate_gradients(
    product: Operator, precondition: Operator, rhs: Tensor, tol: float, max_iter: int
) -> tuple[Tensor, float, int]:
    """Solve product(x) = rhs for all columns at once. Returns x, its worst relative residual, the steps."""
    scale = rhs.abs().amax(0).clamp(min=1e-300)
    rhs = rhs / scale
    x, residual, direction = torch.zeros_like(rhs), rhs.clone(), torch.zeros_like(rhs)
    last, steps = torch.ones_like(scale), 0
    while (size := relative_size(residual, rhs)) > tol and steps < max_iter:
        checkpoint()
        guess = precondition(residual)
        agreement = (residual * guess).sum(0)
        direction = guess + direction * (agreement / last)
        image = product(direction)
        curvature = (direction * image).sum(0)
        if not (curvature >= -1e-9 * direction.norm(dim=0) * image.norm(dim=0)).all():
            raise InputError(
                "Conjugate gradients found a Gram matrix that is not finite and positive semi-definite. "
                "Check the kernel's formula, or raise alpha."
            )
        step = agreement / curvature.clamp(min=1e-300)
        x.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        last, steps = agreement.clamp(min=1e-300), steps + 1
    return x * scale, size, steps


class ConjugateGradient(Solver, name="cg"):
    """Solves the same system as `Cholesky`, by products with the kernel. O(n²) time a step, O(n) memory.

    Parameters
    ----------
    tol : float
        The relative residual to reach.
    max_iter : int
    rank : int
        The preconditioner's landmarks, and the rows in each of its neighbourhoods. It takes 24 × rank bytes
        a row. 0 turns it off, and it is always off for a kernel of trees, whose products cost less than it.
    """

    def __init__(self, *, tol: float = 1e-5, max_iter: int = 500, rank: int = 512) -> None:
        self.tol = tol
        self.max_iter = max_iter
        self.rank = rank

    def check(self, kernel: Kernel) -> None:
        require_positive(self, "tol")
        require_count(self, "max_iter")
        require_count(self, "rank", 0)

    def memory(self, shape: Shape) -> int:
        return shape.embedded_bytes() + Preconditioner.memory(shape, self.rank)

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        operands = (kernel, data.x, (alpha / data.weights())[:, None], data.y - data.mean())
        twin, x, ridge, rhs = sent(operands, device_for(kernel))
        z = twin.embed_all(x)
        gram = Gram.of(twin, z).product()
        coef, residual, steps = conjugate_gradients(
            lambda v: gram(v).addcmul_(ridge, v),
            self._preconditioner(twin, z, ridge, data.generator()),
            rhs,
            self.tol,
            self.max_iter,
        )
        expansion = KernelExpansion(data.mean(), kernel, data.x, coef.cpu())
        if residual <= self.tol:
            return Solution(expansion, residual=residual, iterations=steps)
        advice = (
            f"CG stopped after {steps} steps at residual {residual:.1e} (tol={self.tol:g}). "
            "Raise max_iter or alpha."
        )
        return Solution(expansion, "stopped early", residual, steps, warning=advice)

    def _preconditioner(
        self, kernel: Kernel, z: Tensor, ridge: Tensor, generator: torch.Generator
    ) -> Operator:
        if kernel.tags.grows_trees or not self.rank:
            return lambda v: v / (1 + ridge)
        return Preconditioner.build(kernel, z, ridge[:, 0], self.rank, generator)
