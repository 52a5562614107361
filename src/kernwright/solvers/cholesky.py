"""The exact solve: mixed-precision Cholesky with iterative refinement."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import Expansion, KernelExpansion
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.gram import Factor, Gram, gram_panels, times
from kernwright.runtime.device import HOST, fetched, sent
from kernwright.runtime.parameters import require_positive
from kernwright.solvers.base import IRLS, Fitted, PrefixSolver, Shape, relative_residual
from kernwright.solvers.conjugate_gradient import conjugate_gradients

_DOUBLE_UP_TO = 1000  # Below this many rows, refining costs more than float32 saves.
_HELD_UP_TO = 4200  # Up to this many rows, the Gram matrix is cached for the refinement.
_USABLE = 1e-4  # A float64 residual above this means that the matrix is singular in practice.
_STEP_TOL = 1e-2  # Of IRLS, relative to the warm start's residual. Each step reduces it as much again.
_MOST_PRODUCTS = 12  # CG steps that cost about one factorization.
_LEAST_RIDGE = 1e-4  # Relative to the diagonal. Below it, the system is too ill-conditioned for float32.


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
            found.solution(KernelExpansion(intercept, kernel, data.x[:size], coef[:size].contiguous()))
            for size, intercept, coef in zip(sizes, intercepts, found.coef.chunk(len(sizes), 1), strict=True)
        ]

    def irls(self, kernel: Kernel, steps: IRLS, alpha: float) -> Fitted:
        if device_for(kernel) != HOST:
            return super().irls(kernel, steps, alpha)
        gram = HeldGram(kernel, kernel.embed_all(steps.data.x))
        return steps.run(lambda problem: gram.solve(problem, alpha, problem.mean()))


def nested_targets(data: Data, sizes: tuple[int, ...]) -> tuple[list[Tensor], Tensor, Tensor]:
    """The right-hand sides for several prefixes of the rows, side by side as columns.

    Returns each prefix's intercept, the centred targets (n, t × prefixes), and each column's mask of rows.
    """
    intercepts = [data.take(slice(size)).mean() for size in sizes]
    within = torch.arange(len(data))[:, None] < torch.tensor(sizes).repeat_interleave(data.y.shape[1])
    return intercepts, torch.cat([data.y - intercept for intercept in intercepts], 1) * within, within


@dataclass(frozen=True)
class Exact:
    """The outcome of `solve_exactly`."""

    coef: Tensor
    residual: float
    refinements: int = 0
    added_ridge: float = 0.0

    def solution(self, expansion: Expansion, status: str = "") -> Solution:
        """The solver's answer, given the expansion that these coefficients make."""
        status = status or ("ridge added" if self.added_ridge else "converged")
        advice = (
            f"The Gram matrix was singular, so {self.added_ridge:.2g} was added to alpha. "
            "Raise alpha, or check for repeated rows and that the kernel is positive semi-definite."
        )
        figures = (self.residual, self.refinements, self.added_ridge)
        return Solution(expansion, status, *figures, warning=advice if self.added_ridge else "")


@torch.no_grad()
def solve_exactly(kernel: Kernel, z: Tensor, ridge: Tensor, rhs: Tensor, within: Tensor, tol: float) -> Exact:
    """Solve (K + diag(ridge)) coef = rhs to `tol`, by the cheapest Cholesky factorization that reaches it.

    It tries in turn float32 with iterative refinement in float64, float64, and float64 with growing jitter.
    """
    held = gram_panels(kernel, z, torch.float64) if len(z) <= _HELD_UP_TO else []
    product = partial(times, held) if held else Gram.of(kernel, z).product()

    def attempt(dtype: torch.dtype, added: float) -> Exact | None:
        copies = ((columns, panel.to(dtype, copy=True)) for columns, panel in held)
        factor = Factor.of(copies if held else gram_panels(kernel, z, dtype), ridge + added)
        if factor is None:
            return None
        coef, residual, last = torch.zeros_like(rhs), rhs, 1.0
        for step in range(12):
            coef += factor.solve(residual, within)
            residual = (rhs - product(coef) - (ridge + added)[:, None] * coef) * within
            size = float(relative_residual(residual, rhs))
            stalled = not size < last / 4
            if size <= tol or (stalled and dtype == torch.float64 and size <= _USABLE):
                return Exact(coef, size, step, added)
            if stalled:
                break
            last = size
        return None

    if len(z) > _DOUBLE_UP_TO and (found := attempt(torch.float32, 0.0)):
        return found
    diagonal = float(kernel.diagonal(z[:1000]).abs().mean()) or 1.0
    for added in (0.0, *(diagonal * 100.0**k for k in range(-5, 0))):
        if found := attempt(torch.float64, added):
            return found
    raise InputError(
        f"The {kernel.name} kernel's Gram matrix cannot be factored, even with {added:.2g} added to alpha. "
        "A kernel must be finite, symmetric and positive semi-definite."
    )


class HeldGram:
    """Solves (K + diag(ridge)) coef = rhs for a sequence of ridges and right-hand sides, computing K once.

    Large systems use conjugate gradients, warm-started and preconditioned by the last Cholesky factor. K is
    factored again only when CG converges slowly, and so never under a large ridge.
    """

    def __init__(self, kernel: Kernel, z: Tensor, *, single: bool = False) -> None:
        self.kernel, self.z, self.single = kernel, z, single or len(z) > _DOUBLE_UP_TO
        self.panels = gram_panels(kernel, z, torch.float32 if self.single else torch.float64)
        self.size = float(self.panels[0][1].diagonal().abs().mean())
        self.factor: Factor | None = None
        self.found = Exact(z.new_zeros(len(z), 1, dtype=torch.float64), 0.0)
        self.fitted = self.found.coef  # K coef

    def solve(self, problem: Data, alpha: float, intercept: Tensor) -> Fitted:
        """One step of IRLS, on these same rows with new weights and targets."""
        ridge, rhs = alpha / problem.weights(), problem.y - intercept
        usable = bool(self.panels) and float(ridge.median()) > _LEAST_RIDGE * self.size
        if not usable or not ((self.single and self._iterate(ridge, rhs)) or self._refactor(ridge, rhs)):
            self.panels, self.factor = [], None  # `solve_exactly` needs their memory.
            self.found = solve_exactly(self.kernel, self.z, ridge, rhs, torch.ones_like(rhs), 1e-6)
            self.fitted = rhs - (ridge + self.found.added_ridge)[:, None] * self.found.coef
        expansion = KernelExpansion(intercept, self.kernel, problem.x, self.found.coef)
        return self.found.solution(expansion), intercept + self.fitted

    def _refactor(self, ridge: Tensor, rhs: Tensor) -> bool:
        self.factor = None  # Two are never held at once.
        self.factor = Factor.of(((columns, panel.clone()) for columns, panel in self.panels), ridge)
        return self.factor is not None and self._iterate(ridge, rhs)

    def _iterate(self, ridge: Tensor, rhs: Tensor) -> bool:
        """Run CG from the last solution, with the ridge scaled to I, and return whether it converged."""
        root, factor = ridge.sqrt()[:, None], self.factor
        left = (rhs - self.fitted) / root - root * self.found.coef
        try:
            change, residual, count = conjugate_gradients(
                lambda v: times(self.panels, v / root) / root + v,
                lambda v: v if factor is None else factor.solve(v * root) * root,
                left,
                _STEP_TOL,
                _MOST_PRODUCTS,
            )
        except InputError:  # Rounding made K indefinite, or else `solve_exactly` will report the fault.
            return False
        if residual <= _STEP_TOL:
            self.found = Exact(self.found.coef + change / root, residual, count)
            self.fitted = times(self.panels, self.found.coef).double()
        return residual <= _STEP_TOL
